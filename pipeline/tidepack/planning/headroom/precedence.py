"""Under a limit, pods that wait for a node come before buffers."""

from collections.abc import Sequence
from itertools import islice

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.pods import Pod
from tidepack.planning.headroom.purchase import without_pods
from tidepack.planning.plan import Plan
from tidepack.planning.planner import context_after, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState

_MOST_PODS = 1000  # planning more would hold the disruption scans up


def waiting_pods(state: ClusterState) -> list[Pod]:
    """The pods that have asked for room and have none yet."""
    return _pods_in(state, AssignmentPhase.BATCH, AssignmentPhase.WINDOW, AssignmentPhase.REFUSED)


def nodes_to_give_up(state: ClusterState, context: SchedulingContext) -> frozenset[str]:
    """The empty nodes that use up a limit which a refused pod needs. No chunk keeps them."""
    refused = {pod.shape.id: pod for pod in _pods_in(state, AssignmentPhase.REFUSED)}
    if not refused or not (empty := _empty_nodes(state)):
        return frozenset()
    stuck = [refusal.pod for refusal in _trial(context, list(refused.values())).refused]
    pools = {node.target.pool.name for node in _trial(context, stuck, frozenset(empty)).nodes} if stuck else set()
    # If those pools have no such node, the limit is one that all pools share.
    return frozenset([name for name, pool in empty.items() if pool in pools] or (empty if pools else ()))


def displaces_pods(context: SchedulingContext, purchase: Plan, pods: Sequence[Pod], given_up: frozenset[str]) -> bool:
    """Whether the purchase would leave one of these pods without the node that it could get otherwise."""
    if not pods or not (refused := _trial(context_after(context, without_pods(purchase)), pods, given_up).refused):
        return False
    return len(refused) > len(_trial(context, pods, given_up).refused)


def _pods_in(state: ClusterState, *phases: AssignmentPhase) -> list[Pod]:
    uids = (uid for phase in phases for assignments in state.assignments_by[phase].values() for uid in assignments)
    return list(islice((pod for uid in uids if (pod := state.pods.get(uid)) and pod.pending), _MOST_PODS))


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
    return plan(context, PlanRequest(pods, without=without, replacing=True, thorough=False), relax=True)
