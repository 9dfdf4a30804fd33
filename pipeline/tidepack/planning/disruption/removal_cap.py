"""The cap on removals: how much of the cluster tidepack may remove on its own within removalWindowSeconds."""

import math
from collections.abc import Collection
from functools import cached_property

from tidepack.model.nodepools import UNDERUTILIZED
from tidepack.model.resources import Resources, summed
from tidepack.model.safeguards import Removal
from tidepack.state.cluster import ClusterState

_SMALLEST_CAP = 3  # nodes; with fewer, a small cluster could not merge its nodes
# Consolidation has found room for every pod, and waits until the successors serve. No other removal has both checks.
_CONSOLIDATION_WEIGHT = 0.5


class RemovalCap:
    """Counts the removed nodes of all pools that ran workload pods. Removing an empty node causes no outage."""

    def __init__(self, state: ClusterState, share: float, window: float, now: float) -> None:
        self._state, self._now = state, now
        self.stored: dict[str, Removal] | None = state.removals
        self.recent = {name: past for name, past in (self.stored or {}).items() if now < past.time + window}
        moves = state.commands.values()
        surge = {name for move in moves for name in move.replacements}
        self._consolidating = {name for move in moves if move.reason == UNDERUTILIZED for name in move.sources}
        self._staying = [n for n, c in state.claims.items() if c.initialized and not c.leaving and n not in surge]
        # The cluster's size at the start of the window, so that neither removals nor their replacements change it.
        first = min(self.recent.values(), key=lambda removal: removal.time, default=None)
        self._limit = max(math.ceil(share * (first.cluster_size if first else len(self._staying))), _SMALLEST_CAP)
        self._unlimited = share >= 1
        self.reason = f"at most {self._limit} nodes with pods may go within {window:g} s (maxRemovedShare)"

    def load(self, name: str) -> float:
        """What consolidating the node counts as. A node with less than the average requests counts in proportion.

        When the load falls, most nodes are left half empty. Counted whole, they would use the cap up with few pods.
        """
        node, total = self._state.state_nodes.get(name), self._total_requests
        requests = self._state.node_pods(node).requests if node else {}
        shares = (amount * len(self._staying) / (total.get(r) or amount) for r, amount in requests.items() if amount)
        return _CONSOLIDATION_WEIGHT * min(max(shares, default=0), 1)

    @cached_property
    def _total_requests(self) -> Resources:
        nodes = self._state.state_nodes
        return summed(self._state.node_pods(nodes[name]).requests for name in self._staying if name in nodes)

    def remaining(self, leaving: Collection[str] = ()) -> float:
        """How many more nodes may go, once those in `leaving` have gone too."""
        if self._unlimited:
            return math.inf
        return round(self._limit - sum(removal.weight for removal in self.record_with(leaving).values()), 6)

    def allows(self, names: Collection[str]) -> bool:
        # A move that was planned when the cluster was larger may exceed the cap by itself. It must not wait for
        # ever, so it may go once no other removal is in the window.
        return self.remaining(names) >= 0 or self.recent.keys() <= set(names)

    def record_with(self, names: Collection[str]) -> dict[str, Removal]:
        """The record to store once these nodes are removed too."""
        return self.recent | {name: Removal(self._now, len(self._staying), self._weight(name)) for name in names}

    def _weight(self, name: str) -> float:
        if name not in self._consolidating:
            return 1
        return self.recent[name].weight if name in self.recent else self.load(name)  # it loses pods as it drains
