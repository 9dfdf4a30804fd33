"""The report of `tidepack explain`: what has happened to one pod or node, from the records that the stages left."""

from collections.abc import Iterable, Iterator

from msgspec import field

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase, Confirmation, PodAssignment
from tidepack.model.base import InputError, counted
from tidepack.model.disruption import DisruptionStatus
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.overlays import describe_fault
from tidepack.model.pods import Pod
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.bill_shares import offering_of
from tidepack.planning.capacity.limits import launchable, limits
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.capacity.supply import RoundSupply
from tidepack.planning.disruption.candidates import pods_on
from tidepack.planning.planner import Planner
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse
from tidepack.planning.scheduling.reasons import pool_refusal
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.gangs import why_gang_waits
from tidepack.reports.status_target import NodeInTarget, node_in_target
from tidepack.stages.nodeclaim.register import initialization_blocker
from tidepack.stages.scope import in_scope
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


class PoolFit(Report):
    """Whether a pool could launch a node for the pod, and if not, why."""

    pool: str
    outcome: str = field(name="verdict")


class PodExplanation(Report):
    format: int
    pod: str
    stage: str
    summary: str
    batch: str | None
    pools: list[PoolFit]
    relaxed: list[str]
    node: str | None
    claim: str | None
    instance_type: str | None
    launched_because: str | None
    seconds: dict[str, float]


class _NodeExplanation(Report):
    format: int
    node: str | None
    instance_type: str | None
    pods: int
    seconds: dict[str, float]


class UnmanagedNodeExplanation(_NodeExplanation):
    claim: None
    summary: str
    kept_because: str


class ManagedNodeExplanation(_NodeExplanation):
    claim: str
    phase: str
    hourly_price: float
    summary: str
    batch: str | None
    launched_because: str
    alternatives: list[str]
    kept_because: str
    target: NodeInTarget


Explanation = PodExplanation | ManagedNodeExplanation | UnmanagedNodeExplanation


def explain_pod(
    state: ClusterState,
    settings: PipelineSettings,
    planner: Planner,
    key: str,
    confirmations: Iterable[Confirmation],
    now: float,
) -> PodExplanation:
    pod = next((pod for pod in state.pods.values() if pod.key == key), None)
    if pod is None:
        raise InputError(f"there is no pod {key} that is waiting or running")
    batch, relaxed, level, seconds = "", list[str](), 0, dict[str, float]()
    if pod.node:
        node = state.nodes.get(pod.node)
        claim = state.claim_of(node) if node else None
        stage, summary = "bound", f"runs on {pod.node}; tidepack has no record of planning it"
        if bind := next((confirmation for confirmation in confirmations if confirmation.id == pod.uid), None):
            summary = f"runs on {pod.node}, bound by {bind.bound_by} {bind.latency_seconds:.1f} s after it was seen"
            batch, relaxed, seconds = bind.batch, list(bind.relaxed), bind.stage_seconds
    else:
        assignment = state.assignments.get(pod.uid)
        claim = state.claims.get(assignment.node) if assignment else None
        stage, summary = "unseen", _why_pending(state, settings, pod, assignment, claim)
        if assignment:
            stage, batch, relaxed = assignment.phase.value, assignment.batch, list(assignment.dropped)
            level, seconds = assignment.level, {"waiting": round(now - assignment.seen, 3)}
    return PodExplanation(
        format=FORMAT,
        pod=key,
        stage=stage,
        summary=f"{key} {summary.removesuffix('.')}.",
        batch=batch or None,
        pools=_pool_fits(state, planner, pod, len(relaxed) or level, claim, now) if pod.movable else [],
        relaxed=relaxed,
        node=pod.node or None,
        claim=claim.name if claim else None,
        instance_type=(claim.instance_type or claim.options[0]) if claim else None,
        launched_because=claim.reason if claim else None,
        seconds=seconds,
    )


def _why_pending(
    state: ClusterState, settings: PipelineSettings, pod: Pod, assignment: PodAssignment | None, claim: NodeClaim | None
) -> str:
    if pod.gated:
        return "waits for its scheduling gates"
    if pod.nominated:
        return f"is preempting pods on {pod.nominated}"
    if not pod.movable:
        return "needs no new node: it belongs to one node, or is being deleted"
    if in_scope(state, settings, pod.shape) and (gang := why_gang_waits(state, pod)):
        return gang
    if assignment is None:
        if in_scope(state, settings, pod.shape):
            return "waits for kube-scheduler to place it or mark it Unschedulable"
        return "is outside namespaceSelector or podSelector"
    match assignment.phase:
        case AssignmentPhase.WINDOW:
            return f"waits in the window of {assignment.pool}"
        case AssignmentPhase.BATCH:
            return f"is in batch {assignment.batch}, which waits for a pack worker"
        case AssignmentPhase.REFUSED:
            faults = (f for f in state.overlay_faults.values() if f.resource in pod.shape.requests and not f.lapsed)
            notes = "".join(f" A NodeOverlay is held back: {describe_fault(fault)}" for fault in faults)
            return f"has no node. {assignment.reason}{notes}"
    if claim and not claim.initialized:
        return f"is planned on {claim.name}, which {_startup_progress(state, claim)}"
    return f"has room kept on {claim.node if claim else assignment.node}, and is about to be bound"


def _startup_progress(state: ClusterState, claim: NodeClaim) -> str:
    node = state.node_at(claim.provider_id)
    if claim.unlaunched:
        return "has no instance yet"
    if node is None:
        return f"waits for instance {claim.instance_id} to register"
    return f"is not initialized: {initialization_blocker(claim, node, state) or 'a worker has yet to look at it'}"


def _price_notes(state: ClusterState, node: StateNode, now: float) -> Iterator[str]:
    if node.price and (overlay := state.overlays.priced_by(node.pool, node.labels)):
        yield f" NodeOverlay {overlay.name} makes it count as ${node.price:g}/h."
    offering = offering_of(node)
    kind = state.types.get(offering.instance_type) if offering.capacity_type == keys.ON_DEMAND else None
    if names := [found.name for found in state.commitments_at(now) if kind and found.rate(kind, offering.zone)]:
        yield f" These commitments cover it as far as they reach: {', '.join(names)}."


def _pool_fits(
    state: ClusterState, planner: Planner, pod: Pod, level: int, claim: NodeClaim | None, now: float
) -> list[PoolFit]:
    """Judges each pool as things stand now, with `level` of the pod's preferences dropped."""
    parts = planner.prepare(state.snapshot(now), [pod]).in_parts()
    return [fit for scheduling in parts for fit in _fits_in(scheduling, pod, level, claim)]


def _fits_in(scheduling: SchedulingContext, pod: Pod, level: int, claim: NodeClaim | None) -> list[PoolFit]:
    request = PlanRequest([pod], {pod.uid: level}, short_of_vcpus=True, short_of_addresses=True)
    pod_classes = collapse(scheduling, request).classes
    in_force = [*limits(scheduling), *RoundSupply(scheduling, request, pod_classes).limits]
    offering_selector = OfferingSelector(
        scheduling.offerings, launchable(scheduling, in_force), scheduling.policy.min_spot_types
    )
    fits = []
    for pod_class in pod_classes:
        for pool in scheduling.snapshot.pools:
            own = scheduling.offerings.offering_set(
                pod_class.rules.offerings.bits & scheduling.offerings.in_pool(pool.name)
            )
            if claim and claim.pool == pool.name:
                text = "chosen"
            elif offering_selector.purchase(own, pod_class.shape.requests):
                text = "has a type that holds it"
            else:
                text = pool_refusal(scheduling, offering_selector, in_force, pod_class, pool, None)[1]
            fits.append(PoolFit(pool.name, text))
    return fits


def explain_node(state: ClusterState, name: str, now: float = 0) -> ManagedNodeExplanation | UnmanagedNodeExplanation:
    """`name` is that of a Node or of its NodeClaim."""
    state_node = _find_node(state, name)
    claim, node_name = state_node.claim, state_node.node.name if state_node.node else None
    pods = sum(pod.movable for pod in pods_on(state, state_node))
    instance_type = state_node.labels.get(keys.INSTANCE_TYPE)
    if claim is None:
        return UnmanagedNodeExplanation(
            format=FORMAT,
            node=node_name,
            instance_type=instance_type,
            pods=pods,
            seconds={},
            claim=None,
            summary=f"{name} is not tidepack's.",
            kept_because="tidepack removes only its own nodes",
        )
    what = (
        f"a {claim.capacity_type} {instance_type} of pool {claim.pool} in {claim.zone} at ${state_node.list_price:g}/h"
    )
    if reservation := claim.labels.get(keys.RESERVATION_ID):
        what += f" on top of its capacity reservation {reservation}"
    return ManagedNodeExplanation(
        format=FORMAT,
        node=node_name,
        instance_type=instance_type,
        pods=pods,
        seconds=_startup_seconds(claim),
        claim=claim.name,
        phase=claim.phase.value,
        hourly_price=state_node.list_price,
        summary=f"{name} is {what}, with {counted(pods, 'pod')}.{''.join(_price_notes(state, state_node, now))}",
        batch=claim.batch or None,
        launched_because=claim.reason,
        alternatives=[option for option in claim.options if option != instance_type],
        kept_because=why_kept(state, claim),
        target=node_in_target(state, state_node),
    )


def _find_node(state: ClusterState, name: str) -> StateNode:
    for state_node in state.state_nodes.values():
        if state_node.name == name or (state_node.node and state_node.node.name == name):
            return state_node
    raise InputError(f"there is no node or NodeClaim {name}")


def _startup_seconds(claim: NodeClaim) -> dict[str, float]:
    """How long each finished step took."""
    steps = {
        "launch": (claim.created, claim.launched),
        "register": (claim.launched, claim.registered),
        "initialize": (claim.registered, claim.initialized),
    }
    return {step: round(end - start, 3) for step, (start, end) in steps.items() if end}


def why_kept(state: ClusterState, claim: NodeClaim) -> str:
    blocked = state.timer(TimedCondition.BLOCKED, claim.name)
    note = f". {blocked.detail.removesuffix('.')}" if blocked else ""
    if claim.leaving:
        return f"it is not: {claim.removal or 'its NodeClaim was deleted'}{note}"
    if move := next((move for move in state.commands.values() if claim.name in move.sources), None):
        return f"it is not: move {move.id} is {move.step}, to {move.summary}{note}"
    if blocked:
        return blocked.detail.removesuffix(".")
    if claim.phase is not Phase.READY:
        return f"it {_startup_progress(state, claim)}"
    status: DisruptionStatus | None = state.disruption_statuses.get(claim.name)
    if status is None:
        return "no scan has looked at it yet"
    return status.kept or "it could go, but better moves come first"
