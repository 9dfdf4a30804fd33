"""The surplus taints that each node should have, and the patch that sets them."""

from collections.abc import Iterator, Mapping

from tidepack.model.disruption import NodeTarget
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.taints import SURPLUS, SURPLUS_KEYS, Taint
from tidepack.ports.cluster import Cluster
from tidepack.state.cluster import ClusterState

_SHORT_BACKOFF = 30  # seconds; such a move lost a race and is soon tried again, so its node keeps its taints


def surplus_keys(node: Node) -> set[str]:
    return {taint.key for taint in node.taints if taint.key in SURPLUS_KEYS}


def with_surplus_taints(node: Node, rank: int) -> tuple[Taint, ...]:
    """All of the node's taints, with that many of ours."""
    return (*(taint for taint in node.taints if taint.key not in SURPLUS_KEYS), *SURPLUS[:rank])


def wrong_taints(state: ClusterState, targets: Mapping[str, NodeTarget] | None) -> Iterator[tuple[Node, int]]:
    """Each node that has other surplus taints than it should, with how many it should have. None turns them off."""
    for name, state_node in state.state_nodes.items():
        # While a node leaves, its hard taints decide, and a patch would only conflict with those of its drain.
        if (node := state_node.node) and not (targets is not None and state_node.claim and state_node.leaving):
            rank = _rank(state, name, targets) if targets and state_node.claim else 0
            if surplus_keys(node) != {taint.key for taint in SURPLUS[:rank]}:
                yield node, rank


def _rank(state: ClusterState, name: str, targets: Mapping[str, NodeTarget]) -> int:
    if (target := targets.get(name)) is None:
        return 0
    backoff = state.node_backoffs.get(name)
    called_off = backoff and target.lapsed and backoff.until > target.lapsed + _SHORT_BACKOFF
    return 0 if called_off else target.rank


def set_surplus_taints(cluster: Cluster, known: Node, rank: int) -> None:
    """The patch carries the version that was just read, so it never undoes another's change to the taints."""
    node = cluster.node(known.name)
    if node and node.uid == known.uid and set(taints := with_surplus_taints(node, rank)) != set(node.taints):
        cluster.patch_node(node, NodePatch(taints=taints))
