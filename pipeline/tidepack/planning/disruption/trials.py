"""Keeps the trial plans of one consolidation scan for the next, for as long as the cluster stays the same."""

from collections.abc import Hashable

from tidepack.planning.plan import Plan

Trials = dict[Hashable, Plan]
_MAX_TRIALS = 20_000


class TrialCache:
    """Most scans see an unchanged cluster, and would spend nearly all of their time on the same simulations again."""

    def __init__(self) -> None:
        self._inputs: object = None
        self._trials: Trials = {}

    def valid_for(self, inputs: object) -> Trials:
        """Returns the plans that were made from equal inputs. The caller adds its own to the returned map."""
        if inputs != self._inputs or len(self._trials) > _MAX_TRIALS:
            self._inputs, self._trials = inputs, {}
        return self._trials

    def clear(self) -> None:
        self._trials = {}
