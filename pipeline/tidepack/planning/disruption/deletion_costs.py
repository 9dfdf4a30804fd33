"""The `pod-deletion-cost` of each pod, so that a ReplicaSet's scale-in empties whole nodes.

A ReplicaSet deletes its pods of the lowest cost first. A pod that has none yet counts as 0, and goes before the rest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from tidepack.model import labels as keys
from tidepack.model.pods import Pod
from tidepack.state.cluster import ClusterState

_HIGHEST = 2**31 - 1
_SURPLUS_DISCOUNT = 2**30
_SECONDS_A_STEP = 4  # so that a node's creation time fits in the range until the year 2106
_LAST_NODES = 2  # a service keeps a pod on so many nodes to the end


def deletion_costs(state: ClusterState, pods: Collection[Pod]) -> dict[str, int]:
    """The costs, by UID, for the pods of one owner. Pods that are left out should have none of ours."""
    living = [pod for pod in pods if pod.movable]
    if len(living) < 2 or not living[0].shape.owner.startswith("ReplicaSet/"):
        return {}
    # A user's value means something only beside its siblings', so the whole ReplicaSet is left to the user.
    if any(pod.has_users_deletion_cost for pod in living):
        return {}
    worth = dict(_node_worths(state, {pod.node for pod in living}))
    kept_first = sorted((pod for pod in living if pod.node in worth), key=lambda p: (-worth[p.node], p.created, p.uid))
    spreads = {spread for pod in living for spread in pod.shape.spreads if not spread.soft}
    if not spreads:
        return {pod.uid: worth[pod.node] for pod in kept_first} | _last_to_go(kept_first)
    # Kubernetes' own order is the best for a spread over hosts, and no order of one ReplicaSet can serve the others.
    spread = spreads.pop()
    if spreads or spread.key == keys.HOSTNAME or state.owners_selected_by(spread.selector) != {living[0].shape.owner}:
        return {}
    return _by_domain(state, kept_first, spread.key, worth)


def _node_worths(state: ClusterState, names: Collection[str]) -> Iterator[tuple[str, int]]:
    """Surplus nodes go first, and then the newest. That order seldom changes, so most pods are written once."""
    for name in names:
        if node := state.nodes.get(name):
            claim = state.claim_of(node)
            target = claim and state.node_targets.get(claim.name)
            # Emptying a node that is not ours saves nothing.
            created = int(node.created) // _SECONDS_A_STEP if claim else 1
            yield name, _HIGHEST - created - (_SURPLUS_DISCOUNT if target and target.surplus else 0)


def _last_to_go(kept_first: Sequence[Pod]) -> dict[str, int]:
    """One pod on each of the best nodes, or a deep scale-in would leave all replicas on one."""
    first_on: dict[str, str] = {}
    for pod in kept_first:
        first_on.setdefault(pod.node, pod.uid)
    return dict.fromkeys(list(first_on.values())[:_LAST_NODES], _HIGHEST)


def _by_domain(state: ClusterState, kept_first: Sequence[Pod], key: str, worth: Mapping[str, int]) -> dict[str, int]:
    """A ReplicaSet ignores zones. A pod's cost falls with its place in its domain, so the fullest one loses first."""
    places, costs = defaultdict[str, int](int), {}
    for pod in kept_first:
        domain = state.nodes[pod.node].labels.get(key, "")
        places[domain] += 1
        costs[pod.uid] = _HIGHEST - 2 * places[domain] - (worth[pod.node] < _SURPLUS_DISCOUNT)
    return costs
