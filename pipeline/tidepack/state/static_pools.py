"""Which nodes count towards a static pool's replicas."""

from collections.abc import Iterable

from tidepack.model.disruption import DisruptionCommand
from tidepack.model.nodepools import NodePool
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


def nodes_by_static_pool(state: ClusterState) -> dict[str, list[StateNode]]:
    """All that count against `limits.nodes`: those that are planned, and those that are leaving, too."""
    found: dict[str, list[StateNode]] = {pool.name: [] for pool in state.pools.values() if pool.static}
    for node in state.state_nodes.values() if found else ():
        if node.pool in found:
            found[node.pool].append(node)
    return found


def replica_count(state: ClusterState, nodes: Iterable[StateNode]) -> int:
    """A move's taint does not take a node out of the count, since the move may yet be called off."""
    staying = (node.name for node in nodes if not (node.claim.leaving if node.claim else node.leaving))
    return count_once(staying, state.commands.values())


def missing_nodes(state: ClusterState, pool: NodePool, nodes: Iterable[StateNode]) -> int:
    """It is negative if the pool has too many. The nodes of a deleted pool are left to the garbage collector."""
    return pool.static.replicas - replica_count(state, nodes) if pool.static and not pool.deleting else 0


def count_once(names: Iterable[str], moves: Iterable[DisruptionCommand]) -> int:
    """Counts NodeClaims of one pool. A node and the replacement that a move has launched for it are one replica."""
    own = set(names)
    return len(own) - sum(min(len(own.intersection(m.sources)), len(own.intersection(m.replacements))) for m in moves)
