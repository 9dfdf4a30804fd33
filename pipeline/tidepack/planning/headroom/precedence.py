"""Under a limit, pods that wait for a node come before buffers. A gang does if all of it can then have nodes."""

from collections.abc import Sequence
from itertools import islice

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.pods import Pod
from tidepack.model.requirements import Requirement
from tidepack.planning.gangs import confined, zones_of
from tidepack.planning.headroom.purchase import without_pods
from tidepack.planning.headroom.room import held_for_gangs
from tidepack.planning.plan import Plan
from tidepack.planning.planner import context_after, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.assignments import QUARANTINE, is_quarantined
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import Gang, gang_of

_MOST_PODS, _MOST_GANGS = 1000, 5  # planning more would hold the disruption scans up


def waiting_pods(state: ClusterState) -> list[Pod]:
    """The pods that have asked for room and have none yet, other than those of gangs."""
    return _pods_in(state, AssignmentPhase.BATCH, AssignmentPhase.WINDOW, AssignmentPhase.REFUSED)


def refused_gangs(state: ClusterState) -> list[list[Pod]]:
    """For each of the oldest, the pods that it cannot do without and has no room for."""
    safe = ((key, status) for key, status in state.gangs.items() if not status.starts)  # others may crash the planner
    refused, found = sorted((status.since, key) for key, status in safe if status.retry), []
    for gang in (Gang(state, key) for _, key in refused[:_MOST_GANGS]):
        pods = gang.waiting if gang.pods else gang.placeholders
        lacking = [pod for pod in pods if not ((own := state.assignments.get(pod.uid)) and own.node)]
        needed = gang.size - len(gang.bound) - (len(pods) - len(lacking))
        if lacking and needed > 0:
            found.append(lacking[:needed])
    return found


def nodes_to_give_up(state: ClusterState, context: SchedulingContext) -> frozenset[str]:
    """The empty nodes that use up a limit which a refused pod or gang needs. No chunk keeps them."""
    refused = {pod.shape.id: pod for pod in _pods_in(state, AssignmentPhase.REFUSED)}
    gangs = refused_gangs(state)
    if not (refused or gangs) or not (empty := _empty_nodes(state)):
        return frozenset()
    stuck = [refusal.pod for refusal in _trial(context, list(refused.values())).refused] if refused else []
    pools = {node.target.pool.name for node in _trial(context, stuck, frozenset(empty)).nodes} if stuck else set()
    for gang in gangs:
        if not _whole(context, gang) and (whole := _whole(context, gang, frozenset(empty))):
            pools.update(node.target.pool.name for node in whole.nodes)
    # If those pools have no such node, the limit is one that all pools share.
    return frozenset([name for name, pool in empty.items() if pool in pools] or (empty if pools else ()))


def displaces_pods(context: SchedulingContext, purchase: Plan, pods: Sequence[Pod], given_up: frozenset[str]) -> bool:
    """Whether the purchase would leave one of these pods without the node that it could get otherwise."""
    if not pods or not (refused := _trial(context_after(context, without_pods(purchase)), pods, given_up).refused):
        return False
    return len(refused) > len(_trial(context, pods, given_up).refused)


def displaces_gangs(
    context: SchedulingContext, purchase: Plan, gangs: Sequence[Sequence[Pod]], given_up: frozenset[str]
) -> bool:
    possible = [gang for gang in gangs if _whole(context, gang, given_up)]
    after = context_after(context, without_pods(purchase)) if possible else context
    return not all(_whole(after, gang, given_up) for gang in possible)


def _whole(context: SchedulingContext, gang: Sequence[Pod], gone: frozenset[str] = frozenset()) -> Plan | None:
    """A plan with all of its pods in one zone."""
    in_zones = (confined(gang, Requirement.of(keys.ZONE, "In", [zone])) for zone in sorted(zones_of(context)))
    return next((found for pods in in_zones if not (found := _trial(context, pods, gone)).refused), None)


def _pods_in(state: ClusterState, *phases: AssignmentPhase) -> list[Pod]:
    groups = (assignments for phase in phases for assignments in state.assignments_by[phase].values())
    uids = (uid for group in groups for uid, assignment in group.items() if not _may_crash(state, assignment))
    pending = (pod for uid in uids if (pod := state.pods.get(uid)) and pod.pending)
    return list(islice((pod for pod in pending if not gang_of(state, pod.shape)), _MOST_PODS))


def _may_crash(state: ClusterState, assignment: PodAssignment) -> bool:
    """Only a pack worker can find and set aside a pod that crashes the planner. A batch in hand may hold one."""
    if assignment.phase is AssignmentPhase.BATCH and (batch := state.batches.get(assignment.group)):
        return batch.starts > 0 or batch.pool == QUARANTINE
    return assignment.group == QUARANTINE or is_quarantined(assignment)


def _empty_nodes(state: ClusterState) -> dict[str, str]:
    """The pool of each node that emptiness would remove if no buffer kept it."""
    return {
        name: pool.name
        for name, node in state.state_nodes.items()
        if (pool := state.pools.get(node.pool)) and pool.consolidate_after is not None and not node.leaving
        if not state.node_pods(node).movable and not any(state.reserved_on(name))
    }


def _trial(context: SchedulingContext, pods: Sequence[Pod], gone: frozenset[str] = frozenset()) -> Plan:
    """As it will be once these nodes have gone, and those that are leaving too."""
    without = gone | {node.name for node in context.snapshot.state_nodes if node.leaving}
    request = PlanRequest(pods, closed=held_for_gangs(context), without=without, replacing=True, thorough=False)
    return plan(context, request, relax=True)
