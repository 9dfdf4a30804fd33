"""The cap on removals: how much of the cluster tidepack may remove on its own within removalWindowSeconds."""

import math
from collections.abc import Collection

from tidepack.model.safeguards import Removal
from tidepack.state.cluster import ClusterState

_SMALLEST_CAP = 3  # nodes; with fewer, a small cluster could not merge its nodes


class RemovalCap:
    """Counts the removed nodes of all pools that ran workload pods. Removing an empty node causes no outage."""

    def __init__(self, state: ClusterState, share: float, window: float, now: float) -> None:
        self.stored: dict[str, Removal] | None = state.removals
        self.recent = {name: past for name, past in (self.stored or {}).items() if now < past.time + window}
        surge = {name for command in state.commands.values() for name in command.replacements}
        staying = (claim for claim in state.claims.values() if claim.initialized and not claim.leaving)
        self._removal = Removal(now, sum(claim.name not in surge for claim in staying))
        # The cluster's size at the start of the window, so that neither removals nor their replacements change it.
        size = min(self.recent.values(), key=lambda removal: removal.time, default=self._removal).cluster_size
        self._limit = max(math.ceil(share * size), _SMALLEST_CAP)
        self._unlimited = share >= 1
        self.reason = f"at most {self._limit} nodes with pods may go within {window:g} s (maxRemovedShare)"

    def remaining(self, leaving: Collection[str] = ()) -> float:
        """How many more nodes may go, once those in `leaving` have gone too."""
        return math.inf if self._unlimited else self._limit - len(self.recent.keys() | set(leaving))

    def allows(self, names: Collection[str]) -> bool:
        # A move that was planned when the cluster was larger may exceed the cap by itself. It must not wait for
        # ever, so it may go once no other removal is in the window.
        return self.remaining(names) >= 0 or self.recent.keys() <= set(names)

    def record_with(self, names: Collection[str]) -> dict[str, Removal]:
        """The record to store once these nodes are removed too."""
        return self.recent | dict.fromkeys(names, self._removal)
