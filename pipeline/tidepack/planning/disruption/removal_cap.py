"""The last guard: how much of the cluster may be removed within some minutes when no person asked for it."""

import math
from collections.abc import Collection

from tidepack.model.records import ONLY, Kind
from tidepack.model.safeguards import Removal
from tidepack.state.cluster import ClusterState

_SMALLEST_CAP = 3  # nodes; with fewer, a small cluster could not merge its nodes


class RemovalCap:
    """It counts the nodes of all pools that run workload pods. An empty node's removal takes nothing down."""

    def __init__(self, state: ClusterState, share: float, window: float, now: float) -> None:
        self.stored: dict[str, Removal] | None = state.records[Kind.REMOVALS].get(ONLY)
        self.recent = {name: found for name, found in (self.stored or {}).items() if now < found.time + window}
        surge = {name for move in state.commands.values() for name in move.replacements}
        staying = (claim for claim in state.claims.values() if claim.initialized and not claim.leaving)
        self._removal = Removal(now, sum(claim.name not in surge for claim in staying))
        # The cluster's size at the start of the window, so that neither removals nor their replacements change it.
        size = min(self.recent.values(), key=lambda found: found.time, default=self._removal).cluster_size
        self._limit = max(math.ceil(share * size), _SMALLEST_CAP)
        self._unlimited = share >= 1
        self.reason = f"at most {self._limit} nodes with pods may go within {window:g} s (maxRemovedShare)"

    def room(self, promised: Collection[str] = ()) -> float:
        """How many more nodes may go, once those that are `promised` have gone too."""
        return math.inf if self._unlimited else self._limit - len(self.recent.keys() | set(promised))

    def allows(self, names: Collection[str]) -> bool:
        # A move that was planned when the cluster was larger may exceed the cap, and must not wait for ever.
        return self.room(names) >= 0 or not self.recent.keys() - set(names)

    def counting(self, names: Collection[str]) -> dict[str, Removal]:
        return self.recent | dict.fromkeys(names, self._removal)
