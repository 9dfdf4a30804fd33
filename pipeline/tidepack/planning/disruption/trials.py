"""Keeps the trial plans of one consolidation scan for the next, for as long as the cluster stays the same."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tidepack.planning.plan import Plan

_MAX_TRIALS = 20_000


class SearchWidth(NamedTuple):
    """How many trials of each sort one scan makes. The largest move that the budgets allow is always tried.

    Planning new nodes takes a hundred times longer than looking for room, so a scan does it only for a few nodes.
    """

    singles: int = 6  # nodes to replace on their own
    paired: int = 8  # nodes of which every pair is tried
    groups: tuple[int, ...] = (4, 16, 64)
    deletions: int = 10  # surplus nodes to delete on their own
    retries: int = 4  # unchanged nodes of a large cluster that may have become surplus
    explaining: bool = True  # a single node is planned even if a bound rules it out, to say why it stays
    thorough: bool = False  # each trial is packed thoroughly at once, which is quicker if there is only one


@dataclass
class Trials:
    plans: dict[Hashable, Plan] = field(default_factory=dict)
    surplus: dict[Hashable, list[str]] = field(default_factory=dict)  # by the order in which nodes were tried
    waste: dict[str, float] = field(default_factory=dict)  # by node
    may_succeed: dict[Hashable, bool] = field(default_factory=dict)  # what the bounds said


class Rest(NamedTuple):
    """While a cluster stays as a scan left it, only the time can bring something new. So a large one is let rest."""

    inputs: object
    until: float


class TrialCache:
    """Most scans see an unchanged cluster, and would spend nearly all of their time on the same simulations again."""

    def __init__(self) -> None:
        self._inputs: object = None
        self.chunks_on: object = {}  # where the buffers' chunks had room when the trials were made
        self._trials = Trials()
        self.rest: Rest | None = None

    def valid_for(self, inputs: object) -> Trials:
        """Returns the trials that were made from equal inputs. The caller adds its own to them."""
        if inputs != self._inputs or max(len(self._trials.plans), len(self._trials.may_succeed)) > _MAX_TRIALS:
            self._inputs, self._trials = inputs, Trials()
        return self._trials

    def clear(self) -> None:
        self._trials = Trials()
