"""The optimum of a small problem with a cover, where what a node costs depends on which others are bought.

It is a branch and bound over the nodes that can be covered. Renting the cover makes every price fixed again, so the
exact search at those prices bounds what the remaining pods must cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import default_rng

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.cover import Cover
from tidepack.planning.packing.exact import Optimum, Subsets
from tidepack.planning.packing.problem import LEAST_PRICE, Bin, Problem

_BETTER = 1e-7  # $/h; less is a rounding error, or `LEAST_PRICE`
_MAX_WIDTH = 1500  # sets of nodes that are carried on to the next step


class Found(NamedTuple):
    bins: list[Bin]
    cost: float
    proven: bool  # False if the search ran out of steps


class _Sets(NamedTuple):
    """Sets of new nodes. Each array has a row for each set."""

    states: Ints  # the pods that are left at the start, and after each node
    kinds: Ints  # in ascending order, so that no set is tried twice


def search(problem: Problem, cover: Cover, rents: Floats, steps: int) -> Found | None:
    """None if the problem is too large. The better the rents, the fewer steps it needs."""
    found = _Search(problem, cover)
    if not found.rent_at(rents):
        return None
    if not found.is_tight():
        # At no rent all that can be covered is free, and at the highest nothing is.
        highest = np.divide(cover.value, cover.rate, np.zeros_like(cover.rate), where=cover.rate > 0).max(axis=1)
        for other in (highest, np.zeros_like(rents), rents / 2, (rents + highest) / 2):
            if not found.rent_at(other):
                return Found(found.bins, found.cost, proven=False)
        return found.run(steps)
    return Found(found.bins, found.cost, proven=True)


def billed(problem: Problem, cover: Cover, kinds: Sequence[int], copies: Sequence[int] | None = None) -> float:
    """What nodes of these kinds add to the bill."""
    counts = np.bincount(np.array(kinds, np.int64), copies, len(problem.price)).astype(float)
    return float(counts @ problem.price - cover.saving(counts[None])[0])


class _Search:
    def __init__(self, problem: Problem, cover: Cover) -> None:
        self._problem, self._cover, self._subsets = problem, cover, Subsets(problem)
        self._relaxations: list[tuple[Floats, Floats]] = []  # each kind's price, and each state's bound
        self.bins, self.cost = list[Bin](), np.inf

    def rent_at(self, rents: Floats) -> bool:
        """Adds a bound, and tries the packing that gives it. Returns False if it could not be worked out."""
        saving, refund = self._cover.relaxed(rents)
        price = np.maximum(self._problem.price - saving, LEAST_PRICE)
        if (optimum := self._subsets.solve(price)) is None:
            return False
        self._relaxations.append((price, optimum.cost - refund))
        self._offer(optimum.bins)
        return True

    def is_tight(self) -> bool:
        return any(bound[-1] >= self.cost - _BETTER for _, bound in self._relaxations)

    def _offer(self, bins: list[Bin]) -> None:
        if (cost := billed(self._problem, self._cover, [bin.kind for bin in bins])) < self.cost:
            self.bins, self.cost = bins, cost

    def _at_list_prices(self, state: int) -> Optimum | None:
        return self._subsets.solve(self._problem.price, state)

    def run(self, steps: int) -> Found:
        """Adds one node at a time to every set that may still win. Nodes at their full price complete each set."""
        problem, cover, subsets = self._problem, self._cover, self._subsets
        floor = problem.price - cover.relaxed(np.zeros_like(cover.amount))[0]
        listed, free = self._at_list_prices(0), subsets.solve(np.maximum(floor, LEAST_PRICE), 0)
        if listed is None or free is None:
            return Found(self.bins, self.cost, proven=False)
        pattern, column = np.nonzero(subsets.fullest(np.where(subsets.holds[:, cover.covers], 0, np.inf)))
        kind, proven = cover.covers[column], True
        sets = _Sets(np.array([[len(subsets.states) - 1]]), np.zeros((1, 0), np.int64))
        # Any node of a set could be its first, so one that cannot start a winning set is in none.
        useful = self._bounds(sets, subsets.after(sets.states[:, -1], pattern), kind)[0] < self.cost - _BETTER
        pattern, kind = pattern[useful], kind[useful]
        while len(sets.states) and len(kind):
            if (steps := steps - len(sets.states) * len(kind)) < 0:
                return Found(self.bins, self.cost, proven=False)
            sets, whole = self._extend(sets, pattern, kind)
            proven &= whole
            counts = np.zeros((len(sets.kinds), cover.kinds))
            np.add.at(counts, (np.arange(len(counts))[:, None], sets.kinds), 1)
            spent, left = counts @ problem.price - cover.saving(counts), sets.states[:, -1]
            if (totals := spent + listed.cost[left]).min(initial=np.inf) < self.cost - _BETTER:
                self._complete(sets.states[totals.argmin()], sets.kinds[totals.argmin()])
            # No further node lowers the bill.
            hopeful = (left > 0) & (spent + free.cost[left] < self.cost - _BETTER)
            sets = _Sets(sets.states[hopeful], sets.kinds[hopeful])
        return Found(self.bins, self.cost, proven)

    def _bounds(self, sets: _Sets, after: Ints, kind: Ints) -> Floats:
        """[set, node] is the least that all pods can cost if that node is added to that set."""
        each = (price[sets.kinds].sum(axis=1)[:, None] + price[kind] + rest[after] for price, rest in self._relaxations)
        bounds: Floats = np.maximum.reduce(list(each))
        return bounds

    def _extend(self, sets: _Sets, pattern: Ints, kind: Ints) -> tuple[_Sets, bool]:
        """Returns the sets with one more node that may win, and whether those are all of them."""
        before = sets.states[:, -1]
        after = self._subsets.after(before, pattern)
        bounds = self._bounds(sets, after, kind)
        in_order = kind >= sets.kinds.max(axis=1, initial=0)[:, None]
        parent, node = np.nonzero(in_order & (after != before[:, None]) & (bounds < self.cost - _BETTER))
        # Sets of the same kinds that leave the same pods are equal, and get the same sum of random numbers.
        marks = default_rng(0).integers(1 << 52, size=self._cover.kinds)
        distinct = np.unique(marks[sets.kinds].sum(axis=1)[parent] + marks[kind[node]] + after[parent, node], True)[1]
        kept = distinct[np.argsort(bounds[parent, node][distinct], kind="stable")[:_MAX_WIDTH]]
        parent, node = parent[kept], node[kept]
        states = np.column_stack((sets.states[parent], after[parent, node]))
        return _Sets(states, np.column_stack((sets.kinds[parent], kind[node]))), len(distinct) <= _MAX_WIDTH

    def _complete(self, states: Ints, kinds: Ints) -> None:
        rest = self._at_list_prices(int(states[-1]))
        assert rest is not None
        contents = self._subsets.states[states[:-1] - states[1:]]
        self._offer([*map(Bin, kinds.tolist(), contents), *rest.bins])
