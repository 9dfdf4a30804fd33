"""Keeps the trial plans of one consolidation scan for the next, for as long as the cluster stays the same."""

from collections.abc import Hashable

from tidepack.planning.plan import Plan

Trials = dict[Hashable, Plan]
_MOST_KEPT = 20_000


class TrialCache:
    """Most scans see the cluster of the last one, and planning the same removals again is nearly all of their time."""

    def __init__(self) -> None:
        self._inputs: object = None
        self._trials: Trials = {}

    def valid_for(self, inputs: object) -> Trials:
        """The plans that were made from equal inputs. The caller adds its own."""
        if inputs != self._inputs or len(self._trials) > _MOST_KEPT:
            self._inputs, self._trials = inputs, {}
        return self._trials

    def clear(self) -> None:
        self._trials = {}
