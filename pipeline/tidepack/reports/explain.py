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
    tuning: PipelineSettings,
    planner: Planner,
    key: str,
    confirmations: Iterable[Confirmation],
    now: float,
) -> Json:
    pod = next((pod for pod in state.pods.values() if pod.key == key), None)
    if pod is None:
        raise InputError(f"there is no pod {key} that is waiting or running")
    ticket = None if pod.node else state.tickets.get(pod.uid)
    confirmed = next((found for found in confirmations if found.id == pod.uid), None) if pod.node else None
    node = state.nodes.get(pod.node)
    claim = state.claim_of(node) if node else state.claims.get(ticket.holder) if ticket else None
    relaxed = confirmed.relaxed if confirmed else ticket.dropped if ticket else ()
    if confirmed:
        summary = (
            f"runs on {pod.node}, bound by {confirmed.bound_by} {confirmed.latency_seconds:.1f} s after it was seen"
        )
    else:
        summary = (
            f"runs on {pod.node}; tidepack has no record of planning it"
            if pod.node
            else _waiting(state, tuning, pod, ticket, claim)
        )
    level = len(relaxed) or (ticket.level if ticket else 0)
    return {
        "format": FORMAT,
        "pod": key,
        "stage": "bound" if pod.node else ticket.phase.value if ticket else "unseen",
        "summary": f"{key} {summary.removesuffix('.')}.",
        "batch": (confirmed.batch if confirmed else ticket.batch if ticket else "") or None,
        "pools": _pools(state, planner, pod, level, claim, now) if pod.movable else [],
        "relaxed": list(relaxed),
        "node": pod.node or None,
        "claim": claim and claim.name,
        "instanceType": claim and (claim.instance_type or claim.options[0]),
        "launchedBecause": claim and claim.reason,
        "seconds": confirmed.stage_seconds if confirmed else {"waiting": round(now - ticket.seen, 3)} if ticket else {},
    }


def _waiting(
    state: ClusterState, tuning: PipelineSettings, pod: Pod, ticket: PodAssignment | None, claim: NodeClaim | None
) -> str:
    if pod.gated or pod.nominated:
        return "waits for its scheduling gates" if pod.gated else f"is preempting pods on {pod.nominated}"
    if not pod.movable:
        return "needs no new node: it belongs to one node, or is being deleted"
    if ticket is None:
        scoped = in_scope(state, tuning, pod.shape)
        return "waits for the scheduler's verdict" if scoped else "is outside namespaceSelector or podSelector"
    match ticket.phase:
        case AssignmentPhase.WINDOW:
            return f"waits in the window of {ticket.holder}"
        case AssignmentPhase.BATCH:
            return f"is in batch {ticket.batch}, which waits for a pack worker"
        case AssignmentPhase.REFUSED:
            return f"has no node. {ticket.reason}"
    if claim and not claim.initialized:
        return f"is planned on {claim.name}, which {_starting(claim, state.node_at(claim.provider_id))}"
    return f"has room kept on {claim.node if claim else ticket.holder}, and is about to be bound"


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
    setup = planner.prepare(state.snapshot(now), [pod])
    in_force = list(limits(setup))
    market = OfferingSelector(setup.offerings, affordable(setup, in_force), setup.policy.min_spot_types)
    found = []
    for demand in collapse(setup, PlanRequest([pod], {pod.uid: level}))[0]:
        for pool in setup.snapshot.pools:
            own = setup.offerings.choice(demand.rules.offerings.bits & setup.offerings.in_pool(pool.name))
            if claim and claim.pool == pool.name:
                text = "chosen"
            elif market.purchase(own, demand.shape.requests):
                text = "has a type that holds it"
            else:
                text = verdict(setup, market, in_force, demand, pool, None)[1]
            found.append({"pool": pool.name, "verdict": text})
    return found


def explain_node(state: ClusterState, name: str) -> Json:
    host = next((host for host in state.hosts.values() if name in (host.name, host.node and host.node.name)), None)
    if host is None:
        raise InputError(f"there is no node or claim {name}")
    claim, pods = host.claim, sum(pod.movable for pod in pods_on(state, host))
    kind = host.labels.get(keys.INSTANCE_TYPE)
    report: Json = {
        "format": FORMAT,
        "node": host.node and host.node.name,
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
    what = f"a {claim.capacity_type} {kind} of pool {claim.pool} in {claim.zone} at ${host.price:g}/h"
    return report | {
        "claim": claim.name,
        "phase": claim.phase.value,
        "hourlyPrice": host.price,
        "summary": f"{name} is {what}, with {counted(pods, 'pod')}.",
        "batch": claim.batch or None,
        "launchedBecause": claim.reason,
        "alternatives": [option for option in claim.options if option != kind],
        "keptBecause": _kept(state, claim, host.node),
        "seconds": {
            stage: round(end - start, 3) for (stage, end), start in zip(marks.items(), starts, strict=False) if end
        },
    }


def _kept(state: ClusterState, claim: NodeClaim, node: Node | None) -> str:
    blocked = state.timer(TimedCondition.BLOCKED, claim.name)
    note = f". {blocked.detail.removesuffix('.')}" if blocked else ""
    if claim.leaving:
        return f"it is not: {claim.removal or 'its NodeClaim was deleted'}{note}"
    if move := next((move for move in state.moves.values() if claim.name in move.sources), None):
        return f"it is not: move {move.id} is {move.step}, to {move.summary}{note}"
    if blocked:
        return blocked.detail.removesuffix(".")
    if claim.phase is not Phase.READY:
        return f"it {_starting(claim, node)}"
    found = state.records[Kind.DISRUPTION_STATUS].get(claim.name)
    return str(found.kept or "it could go, but better moves come first") if found else "no scan has looked at it yet"
