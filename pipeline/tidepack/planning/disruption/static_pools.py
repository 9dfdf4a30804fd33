"""The nodes of static pools: which go in a scale-in, and what replaces one that has drifted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.resources import NODES
from tidepack.planning.disruption.candidates import Candidate, PodGuards
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.static_pools import drop_stand_ins, opened, stand_ins, with_pools
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import gang_blocker
from tidepack.state.nodes import StateNode


def replacement(context: SchedulingContext, source: Candidate, size: int, closed: frozenset[str]) -> Proposal:
    """Plans exactly one new node in the source's pool, which has `size` nodes, and room for the source's pods."""
    pool, own = source.pool, opened(source.pool, size + 1)
    others = [other for other in context.snapshot.pools if other.name != pool.name]
    if source.pods:
        # If the new node holds them all, it is in the zone of their volumes, and no other node's room is needed.
        alone = with_pools(context, [own, *(replace(other, limits={NODES: 0}) for other in others)])
        every_node = frozenset(node.name for node in context.snapshot.state_nodes)
        proposal = simulate_removal(alone, [source], launch=True, closed=every_node, thorough=True, forced=True)
        if not proposal.plan.refused:
            return proposal
    padded = with_fields(source, pods=[*stand_ins(pool, 1), *source.pods])
    anywhere = with_pools(context, [own, *others])
    planned = simulate_removal(anywhere, [padded], launch=True, closed=closed, thorough=True, forced=True).plan
    drop_stand_ins(planned)
    return Proposal((source,), planned)


def scale_in_blocker(state: ClusterState, node: StateNode, guards: PodGuards) -> str:
    """Why the node may not be chosen now, or "" if it may. No pod is forced out, even under terminationGracePeriod."""
    if any(node.name in (*move.sources, *move.destinations) for move in state.commands.values()):
        return "it is part of a move"
    if node.node and node.node.protected:
        return "it has do-not-disrupt"
    return gang_blocker(state, node) or guards.blocker(state.node_pods(node).all)


def cheapest_to_lose(state: ClusterState, nodes: Sequence[StateNode], drifted: frozenset[str]) -> list[StateNode]:
    """First those that do not serve, then the empty ones, then the drifted ones, then by the cost of their evictions.

    Among equals, the fullest zone loses a node, and there the dearest goes.
    """

    def loss(node: StateNode) -> tuple[bool, bool, bool, float]:
        serves = bool(node.is_open and node.node and node.node.ready)
        cost = state.node_pods(node).disruption_cost + sum(1 for _ in state.reserved_on(node.name))
        return serves, cost > 0, node.name not in drifted, cost

    losses = {node.name: loss(node) for node in nodes}
    left, crowding = Counter(node.labels.get(keys.ZONE) for node in nodes), {}
    ordered = sorted(nodes, key=lambda node: (losses[node.name], -node.price, node.name))
    for node in ordered:
        crowding[node.name] = left[zone := node.labels.get(keys.ZONE)]
        left[zone] -= 1
    return sorted(ordered, key=lambda node: (losses[node.name], -crowding[node.name]))
