"""The `pod-deletion-cost` of each pod, so that a ReplicaSet's scale-in empties whole nodes.

A ReplicaSet deletes its pods of the lowest cost first. A pod that has none yet counts as 0, and goes before the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from tidepack.model import labels as keys
from tidepack.model.pods import Pod, PodShape, Spread
from tidepack.planning.scheduling.rules import SelectorIndex
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import lookups

_HIGHEST = 2**31 - 1
_SURPLUS_DISCOUNT = 2**30
_SECONDS_A_STEP = 4  # so that a node's creation time fits in the range until the year 2106
_LAST_NODES = 2  # a service keeps a pod on so many nodes to the end

CostChange = tuple[Pod, int]  # a cost of 0 removes ours


def cost_changes(state: ClusterState, in_scope: Callable[[PodShape], bool]) -> Iterator[CostChange]:
    """The pods whose cost should change, one owner after another, in an order that is safe to stop at any point."""
    shapes = {pod.shape.id: pod.shape for pod in state.pods.values()}
    required = {spread: None for shape in shapes.values() for spread in shape.spreads if not spread.soft}
    spreads = SelectorIndex.of(required, lambda spread: lookups(spread.selector))
    for _, pods in sorted(state.pods_of.items()):
        living = [pod for pod in pods.values() if pod.movable]
        if _is_steerable(living) and all(in_scope(shapes[own]) for own in {pod.shape.id for pod in living}):
            yield from _changes(state, living, _spreads_over(state, living, spreads))
        else:
            yield from cost_removals(living)
    yield from cost_removals([pod for pod in state.pods.values() if not pod.shape.owner])  # as a relabelled pod is


def cost_removals(pods: Collection[Pod]) -> list[CostChange]:
    """Lowest first: a pod without a cost goes first, so the order among the rest holds meanwhile."""
    marked = (pod for pod in pods if pod.our_deletion_cost and not pod.deleted)
    return [(pod, 0) for pod in sorted(marked, key=lambda pod: (pod.shape.workload, pod.our_deletion_cost, pod.uid))]


def _is_steerable(living: Sequence[Pod]) -> bool:
    """A user's cost means something only beside its siblings', so one of them leaves the ReplicaSet to the user."""
    replicated = len(living) > 1 and living[0].shape.owner.startswith("ReplicaSet/")
    return replicated and not any(pod.has_users_deletion_cost for pod in living)


def _spreads_over(state: ClusterState, pods: Sequence[Pod], index: SelectorIndex[Spread]) -> set[Spread]:
    """The required spreads that count these pods. Another workload may be the one that states them."""
    shapes = {pod.shape.id: pod.shape for pod in pods}.values()
    return {s for shape in shapes for s in index.candidates(shape) if s.selector.selects(shape, state.namespaces)}


def _changes(state: ClusterState, living: Sequence[Pod], spreads: Collection[Spread]) -> list[CostChange]:
    topology_keys, owner = {spread.key for spread in spreads}, living[0].shape.owner
    shared = any(state.owners_selected_by(spread.selector) - {owner} for spread in spreads)
    # Kubernetes' own order is the best for a spread over hosts, and no order of one ReplicaSet can serve the others.
    if shared or len(topology_keys) > 1 or keys.HOSTNAME in topology_keys:
        return cost_removals(living)
    worth = dict(_node_worths(state, {pod.node for pod in living}))
    kept_first = sorted(
        (pod for pod in living if pod.node in worth), key=lambda p: (-worth[p.node], p.node, p.created, p.uid)
    )
    domains = {name: state.nodes[name].labels.get(key, "") for key in topology_keys for name in worth}
    if len(set(domains.values())) > 1:
        return _in_chains(_differing(kept_first, _by_domain(kept_first, domains, worth)), kept_first, domains)
    return _differing(kept_first, {pod.uid: worth[pod.node] for pod in kept_first} | _last_to_go(kept_first))


def _differing(pods: Sequence[Pod], costs: Mapping[str, int]) -> list[CostChange]:
    """Highest first, so that the pods which have no cost yet are those that should go first anyway."""
    changes = [(pod, costs[pod.uid]) for pod in pods if pod.our_deletion_cost != costs[pod.uid]]
    return sorted(changes, key=lambda change: -change[1])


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


def _by_domain(kept_first: Sequence[Pod], domains: Mapping[str, str], worth: Mapping[str, int]) -> dict[str, int]:
    """A ReplicaSet ignores zones. A pod's cost falls with its place in its domain, so the fullest one loses first."""
    pods_on, filled, costs = defaultdict[str, list[Pod]](list), Counter[str](), dict[str, int]()
    for pod in kept_first:
        pods_on[pod.node].append(pod)
    for node, pods in pods_on.items():
        free = {filled[domains[node]] + number + 1 for number in range(len(pods))}
        filled[domains[node]] += len(pods)
        # The pods of one node are interchangeable, so each keeps its place if that is still among the node's.
        holders = {_place(pod.our_deletion_cost): pod for pod in pods}
        places = {pod.uid: place for place, pod in holders.items() if place in free}
        left = [pod.uid for pod in pods if pod.uid not in places]
        places |= zip(left, sorted(free - holders.keys()), strict=True)
        costs |= {uid: _HIGHEST - 2 * place - (worth[node] < _SURPLUS_DISCOUNT) for uid, place in places.items()}
    return costs


def _place(cost: int) -> int:
    return (_HIGHEST - cost) // 2


def _in_chains(changes: Sequence[CostChange], pods: Sequence[Pod], domains: Mapping[str, str]) -> list[CostChange]:
    """A pod that takes another's place is followed by that one. Half a reshuffle would otherwise empty a domain."""

    def held(pod: Pod) -> tuple[str, int]:
        return domains[pod.node], _place(pod.our_deletion_cost)

    holders, waiting = Counter(map(held, pods)), {change[0].uid: change for change in changes}
    displaced = {held(pod): pod.uid for pod, _ in changes}
    wanted = {(domains[pod.node], _place(cost)) for pod, cost in changes}
    ordered = []

    def priority(change: CostChange) -> tuple[bool, bool]:
        """A chain that was cut short has left two pods in one place. Next come the pods whose place none needs."""
        pod = change[0]
        return not (pod.our_deletion_cost and holders[held(pod)] > 1), held(pod) in wanted

    for pod, _ in sorted(changes, key=priority):
        uid = pod.uid
        while change := waiting.pop(uid, None):
            ordered.append(change)
            uid = displaced.get((domains[pod.node], _place(change[1])), "")
    return ordered
