"""Repair: which nodes have been NotReady for too long, and whether it is safe to replace them.

It is not among the registered methods, because it needs no plan and no budget: the node's pods are down already.
`stages/nodeclaim/termination.py` applies these rules.
"""

from collections import Counter

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.safeguards import TimedCondition
from tidepack.state.cluster import ClusterState

_MAX_NOT_READY_SHARE = 0.2  # a larger share points to a fault that new nodes would have too


def not_ready_period(node: Node) -> str:
    """Tells one period of NotReady from the next. The kubelet's clock wrote it, so it is never read as a time."""
    return str(node.ready_changed)


def is_long_not_ready(
    state: ClusterState, repair_after_seconds: float, claim: NodeClaim, node: Node, now: float
) -> bool:
    """Whether the node has been NotReady without a break for longer than that, by tidepack's own clock."""
    timer = state.timer(TimedCondition.NOT_READY, claim.name)
    if node.ready or timer is None or timer.detail != not_ready_period(node):
        return False
    return now > timer.since + repair_after_seconds


class RepairGuard:
    """Stops repairs while many nodes are NotReady. It counts the initialized nodes once, when it is made."""

    def __init__(self, state: ClusterState) -> None:
        self._nodes, self._not_ready = Counter[str](), Counter[str]()  # by pool
        for claim in state.claims.values():
            if claim.initialized and (node := state.node_at(claim.provider_id)):
                self._nodes[claim.pool] += 1
                if not node.ready:
                    self._not_ready[claim.pool] += 1

    def blocker(self, pool: str) -> str:
        """Why no node of the pool may be repaired now, or "" if one may. A single NotReady node never blocks."""
        for scope, not_ready, total in (
            ("pool", self._not_ready[pool], self._nodes[pool]),
            ("cluster", self._not_ready.total(), self._nodes.total()),
        ):
            if not_ready > max(_MAX_NOT_READY_SHARE * total, 1):
                return f"{not_ready} of the {scope}'s {total} nodes are NotReady, so new nodes may fail too"
        return ""
