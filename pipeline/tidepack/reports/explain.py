"""The story of one pod or node, from the records that the stages left."""

from collections.abc import Iterable

from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.model.records import AssignmentPhase, Confirmation, Kind, PodAssignment
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.limits import affordable, limits
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.disruption.candidates import pods_on
from tidepack.planning.planner import Planner
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse
from tidepack.planning.scheduling.reasons import verdict
from tidepack.reports.plan import FORMAT, Json
from tidepack.stages.nodeclaim.register import initialization_blocker
from tidepack.stages.pause import in_scope
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState


def explain_pod(
    state: ClusterState,
    settings: PipelineSettings,
    planner: Planner,
    key: str,
    confirmations: Iterable[Confirmation],
    now: float,
) -> Json:
    pod = next((pod for pod in state.pods.values() if pod.key == key), None)
    if pod is None:
        raise InputError(f"there is no pod {key} that is waiting or running")
    assignment = None if pod.node else state.assignments.get(pod.uid)
    confirmed = next((found for found in confirmations if found.id == pod.uid), None) if pod.node else None
    node = state.nodes.get(pod.node)
    claim = state.claim_of(node) if node else state.claims.get(assignment.holder) if assignment else None
    relaxed = confirmed.relaxed if confirmed else assignment.dropped if assignment else ()
    if confirmed:
        summary = (
            f"runs on {pod.node}, bound by {confirmed.bound_by} {confirmed.latency_seconds:.1f} s after it was seen"
        )
    else:
        summary = (
            f"runs on {pod.node}; tidepack has no record of planning it"
            if pod.node
            else _waiting(state, settings, pod, assignment, claim)
        )
    level = len(relaxed) or (assignment.level if assignment else 0)
    return {
        "format": FORMAT,
        "pod": key,
        "stage": "bound" if pod.node else assignment.phase.value if assignment else "unseen",
        "summary": f"{key} {summary.removesuffix('.')}.",
        "batch": (confirmed.batch if confirmed else assignment.batch if assignment else "") or None,
        "pools": _pools(state, planner, pod, level, claim, now) if pod.movable else [],
        "relaxed": list(relaxed),
        "node": pod.node or None,
        "claim": claim and claim.name,
        "instanceType": claim and (claim.instance_type or claim.options[0]),
        "launchedBecause": claim and claim.reason,
        "seconds": confirmed.stage_seconds
        if confirmed
        else {"waiting": round(now - assignment.seen, 3)}
        if assignment
        else {},
    }


def _waiting(
    state: ClusterState, settings: PipelineSettings, pod: Pod, assignment: PodAssignment | None, claim: NodeClaim | None
) -> str:
    if pod.gated or pod.nominated:
        return "waits for its scheduling gates" if pod.gated else f"is preempting pods on {pod.nominated}"
    if not pod.movable:
        return "needs no new node: it belongs to one node, or is being deleted"
    if assignment is None:
        scoped = in_scope(state, settings, pod.shape)
        return "waits for the scheduler's verdict" if scoped else "is outside namespaceSelector or podSelector"
    match assignment.phase:
        case AssignmentPhase.WINDOW:
            return f"waits in the window of {assignment.holder}"
        case AssignmentPhase.BATCH:
            return f"is in batch {assignment.batch}, which waits for a pack worker"
        case AssignmentPhase.REFUSED:
            return f"has no node. {assignment.reason}"
    if claim and not claim.initialized:
        return f"is planned on {claim.name}, which {_starting(claim, state.node_at(claim.provider_id))}"
    return f"has room kept on {claim.node if claim else assignment.holder}, and is about to be bound"


def _starting(claim: NodeClaim, node: Node | None) -> str:
    if claim.unlaunched:
        return "has no instance yet"
    if node is None:
        return f"waits for instance {claim.instance_id} to register"
    return f"is not initialized: {initialization_blocker(claim, node) or 'a launch worker has yet to look at it'}"


def _pools(
    state: ClusterState, planner: Planner, pod: Pod, level: int, claim: NodeClaim | None, now: float
) -> list[Json]:
    """Each pool's verdict as things stand now."""
    scheduling = planner.prepare(state.snapshot(now), [pod])
    in_force = list(limits(scheduling))
    offering_selector = OfferingSelector(
        scheduling.offerings, affordable(scheduling, in_force), scheduling.policy.min_spot_types
    )
    found = []
    for pod_class in collapse(scheduling, PlanRequest([pod], {pod.uid: level}))[0]:
        for pool in scheduling.snapshot.pools:
            own = scheduling.offerings.offering_set(
                pod_class.rules.offerings.bits & scheduling.offerings.in_pool(pool.name)
            )
            if claim and claim.pool == pool.name:
                text = "chosen"
            elif offering_selector.purchase(own, pod_class.shape.requests):
                text = "has a type that holds it"
            else:
                text = verdict(scheduling, offering_selector, in_force, pod_class, pool, None)[1]
            found.append({"pool": pool.name, "verdict": text})
    return found


def explain_node(state: ClusterState, name: str) -> Json:
    state_node = next(
        (
            state_node
            for state_node in state.state_nodes.values()
            if name in (state_node.name, state_node.node and state_node.node.name)
        ),
        None,
    )
    if state_node is None:
        raise InputError(f"there is no node or claim {name}")
    claim, pods = state_node.claim, sum(pod.movable for pod in pods_on(state, state_node))
    kind = state_node.labels.get(keys.INSTANCE_TYPE)
    report: Json = {
        "format": FORMAT,
        "node": state_node.node and state_node.node.name,
        "instanceType": kind,
        "pods": pods,
        "seconds": {},
    }
    if claim is None:
        return report | {
            "claim": None,
            "summary": f"{name} is not tidepack's.",
            "keptBecause": "tidepack removes only its own nodes",
        }
    marks = {"launch": claim.launched, "register": claim.registered, "initialize": claim.initialized}
    starts = (claim.created, *marks.values())
    what = f"a {claim.capacity_type} {kind} of pool {claim.pool} in {claim.zone} at ${state_node.price:g}/h"
    return report | {
        "claim": claim.name,
        "phase": claim.phase.value,
        "hourlyPrice": state_node.price,
        "summary": f"{name} is {what}, with {counted(pods, 'pod')}.",
        "batch": claim.batch or None,
        "launchedBecause": claim.reason,
        "alternatives": [option for option in claim.options if option != kind],
        "keptBecause": _kept(state, claim, state_node.node),
        "seconds": {
            stage: round(end - start, 3) for (stage, end), start in zip(marks.items(), starts, strict=False) if end
        },
    }


def _kept(state: ClusterState, claim: NodeClaim, node: Node | None) -> str:
    blocked = state.timer(TimedCondition.BLOCKED, claim.name)
    note = f". {blocked.detail.removesuffix('.')}" if blocked else ""
    if claim.leaving:
        return f"it is not: {claim.removal or 'its NodeClaim was deleted'}{note}"
    if move := next((move for move in state.commands.values() if claim.name in move.sources), None):
        return f"it is not: move {move.id} is {move.step}, to {move.summary}{note}"
    if blocked:
        return blocked.detail.removesuffix(".")
    if claim.phase is not Phase.READY:
        return f"it {_starting(claim, node)}"
    found = state.records[Kind.DISRUPTION_STATUS].get(claim.name)
    return str(found.kept or "it could go, but better moves come first") if found else "no scan has looked at it yet"
