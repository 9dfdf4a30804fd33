"""The nodes that a migration drains, and the order in which it does."""

from collections.abc import Collection, Iterable

from tidepack.model import labels as keys
from tidepack.model.migration import MIGRATED, MigrationRequest, Origin, tainted_by
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import Pod
from tidepack.model.requirements import Term, matches, satisfies
from tidepack.model.resources import Resources, add, available
from tidepack.model.taints import DISRUPTED, TO_BE_DELETED, untolerated
from tidepack.planning.disruption.candidates import Candidate, PodGuards
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import gang_blocker
from tidepack.state.node_pods import NodePods
from tidepack.state.nodes import StateNode

_NODE_GROUP, _NODE_GROUP_CAPACITY = "eks.amazonaws.com/nodegroup", "eks.amazonaws.com/capacityType"
_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_KARPENTER_DISRUPTED = "karpenter.sh/disrupted"


def foreign_nodes(state: ClusterState, selector: Term) -> list[StateNode]:
    """Those that match and have no part in tidepack. A Fargate node is one pod, and is not drained."""
    return [
        found
        for _, found in sorted(state.state_nodes.items())
        if found.claim is None
        and keys.CLAIM not in found.labels
        and found.labels.get(_COMPUTE_TYPE) != "fargate"
        and matches(selector, found.labels)
    ]


def is_spent(state_node: StateNode) -> bool:
    """Whether another autoscaler's node is drained already, or its owner is removing it."""
    node = state_node.node
    if node is None or node.deleting or tainted_by(node, MIGRATED):
        return True
    taints = {taint.key for taint in node.taints}
    return _KARPENTER_DISRUPTED in taints or (TO_BE_DELETED in taints and DISRUPTED.key not in taints)


def with_uids(state: ClusterState, uids: Collection[str]) -> list[StateNode]:
    wanted = set(uids)
    return [found for _, found in sorted(state.state_nodes.items()) if found.node and found.node.uid in wanted]


def remaining(state: ClusterState, request: MigrationRequest) -> list[StateNode]:
    """The confirmed nodes that are still to be drained. One of ours counts until it is gone."""
    nodes = with_uids(state, request.nodes)
    if request.back:
        return [found for found in nodes if found.claim]
    return [found for found in nodes if found.claim is None and not is_spent(found)]


def origin_of(nodes: Collection[StateNode]) -> Origin:
    if any(keys.POOL in found.labels for found in nodes):
        return Origin.KARPENTER
    managed = any(_NODE_GROUP in found.labels for found in nodes)
    return Origin.MANAGED_NODE_GROUP if managed else Origin.CLUSTER_AUTOSCALER


def price_of(state: ClusterState, state_node: StateNode) -> float:
    """A managed node group has its own label for spot capacity."""
    labels = state_node.labels
    kind = state.types.get(labels.get(keys.INSTANCE_TYPE, ""))
    spot = kind and labels.get(_NODE_GROUP_CAPACITY) == "SPOT" and kind.offering(labels.get(keys.ZONE, ""), keys.SPOT)
    return spot.price if spot else state_node.list_price


def as_candidate(state_node: StateNode, pool: NodePool, pods: Iterable[Pod]) -> Candidate:
    own = NodePods(pods)
    return Candidate(state_node, pool, own.movable, own.disruption_cost, own.requests)


def guard_blocker(state: ClusterState, state_node: StateNode, guards: PodGuards) -> str:
    """Why the node may not be drained now, by its own state and its pods', or "" if it may."""
    node, claim = state_node.node, state_node.claim
    if node is None or node.held or (claim and not claim.initialized):
        return "it is still starting"
    if shift := state.zonal_shifts.get(node.labels.get(keys.ZONE, "")):
        return shift.cause
    if not node.ready:
        return "it is not Ready"
    if node.protected:
        return "it has do-not-disrupt"
    return gang_blocker(state, state_node) or guards.blocker(state.node_pods(state_node).all)


def in_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The most expensive first, as the other side is paid for until it is drained."""
    return sorted(candidates, key=lambda candidate: (-candidate.state_node.price, candidate.name))


class Room:
    """Fits pods by requests, taints and node affinity. It leaves out the rules between pods."""

    def __init__(self) -> None:
        self._used: dict[str, Resources] = {}

    def take(self, state_node: StateNode, pod: Pod) -> bool:
        shape, used = pod.shape, self._used.setdefault(state_node.name, dict(state_node.used))
        fits = (
            state_node.usable
            and all(used.get(r, 0) + n <= available(state_node.allocatable, r) for r, n in shape.requests.items())
            and not untolerated(state_node.taints, shape.tolerations)
            and satisfies(shape.node_affinity, state_node.labels)
        )
        if fits:
            add(used, shape.requests)
        return fits
