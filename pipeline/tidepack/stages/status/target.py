"""The target layout as `status` and the gauges show it."""

from typing import NamedTuple

from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


class TargetNodes(NamedTuple):
    staying: list[StateNode]
    surplus: list[StateNode]  # those that a move has begun to remove are included


def target_nodes(state: ClusterState) -> TargetNodes:
    found = TargetNodes([], [])
    for name, node in sorted(state.state_nodes.items()):
        target = state.node_targets.get(name)
        if node.claim and target and target.surplus:
            found.surplus.append(node)
        elif node.claim and not node.leaving:
            found.staying.append(node)
    return found
