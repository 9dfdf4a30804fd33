"""A few nodes that may be overfull, and a tabu search that moves and swaps pods until none is."""

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.packing.problem import NO_CAP, Bin, Problem

_STEP_OVERHEAD = 3000  # NumPy's fixed cost for one step, in the unit of effort: one candidate swap


class Layout:
    """The problem comes from `with_nothing`: a swap with its last item is a plain move."""

    def __init__(self, problem: Problem, weight: Floats, kinds: Ints, content: Ints) -> None:
        self._problem, self._kinds, self._content = problem, kinds, content
        self._size = problem.size * weight
        self._weight = weight
        self._excess = content @ problem.size - problem.room[kinds]  # whole numbers, so that "fits" is exact
        self._eligible = problem.eligible[:, kinds]
        self._total = np.zeros((len(kinds), problem.rules.groups), np.int64)
        self._cap = np.full_like(self._total, NO_CAP)
        if problem.rules.groups > 1:
            for node in range(len(kinds)):
                self._total[node], self._cap[node] = problem.rules.state(content[node])
        self.effort = _STEP_OVERHEAD

    def bins(self) -> list[Bin]:
        return [Bin(self._problem.cheapest(row), row) for row in self._content if row.any()]

    def insert(self, pods: Ints) -> bool:
        """Seats the pods where they overflow least. False if the rules leave one of them no node."""
        present = np.flatnonzero(pods)
        reach = self._eligible[present].sum(axis=1)
        for item in present[np.lexsort((-self._size[present].sum(axis=1), reach))].tolist():
            size, left = self._problem.size[item], int(pods[item])
            while left:
                self.effort += _STEP_OVERHEAD // 5
                allows = self._allowance(item)
                added = (np.maximum(self._excess + size, 0) - np.maximum(self._excess, 0)) @ self._weight
                fit = np.floor((-self._excess / np.maximum(size, 1e-9))[:, size > 0].min(axis=1, initial=left))
                node = int(np.where(allows > 0, added - 1e-9 * fit, np.inf).argmin())
                if allows[node] <= 0:
                    return False
                count = int(min(max(fit[node], 1), allows[node], left))
                self._change(node, item, count)
                left -= count
        return True

    def _allowance(self, item: int) -> Ints:
        allows = self._eligible[item] * NO_CAP
        for group, uses, cap in self._problem.rules.listed[item]:
            slack = np.minimum(self._cap[:, group], cap) - self._total[:, group]
            allows = np.minimum(allows, slack // uses if uses else (slack >= 0) * NO_CAP)
        return np.asarray(allows)

    def _change(self, node: int, item: int, count: int) -> None:
        if item == len(self._size) - 1:
            return
        self._content[node, item] += count
        self._excess[node] += count * self._problem.size[item]
        for group, uses, cap in self._problem.rules.listed[item]:
            self._total[node, group] += uses * count
            # A cap stays when its owner leaves. That can only forbid a move, never allow a wrong one.
            self._cap[node, group] = min(self._cap[node, group], cap)

    def repair(self, patience: int) -> bool:
        """True once no node is overfull. Gives up after `patience` steps without a new best."""
        nothing = len(self._size) - 1
        barred_until = np.zeros(self._content.shape, np.int64)
        best, step, last_gain = np.inf, 0, 0
        while (overflow := np.maximum(self._excess, 0) @ self._weight).any():
            step += 1
            if overflow.sum() < 0.98 * best:
                best, last_gain = overflow.sum(), step
            if step - last_gain > patience:
                return False
            overfull = np.flatnonzero(overflow)
            source = int(overfull[step % len(overfull)])
            swap = self._best_swap(source, overflow, barred_until > step)
            if swap is None:
                continue
            leaving, target, arriving = swap
            for node, gone, come in ((source, leaving, arriving), (target, arriving, leaving)):
                self._change(node, gone, -1)
                self._change(node, come, 1)
                if gone != nothing:
                    barred_until[node, gone] = step + 3 + step % 3
        return True

    def _best_swap(self, source: int, overflow: Floats, barred: Bits) -> tuple[int, int, int] | None:
        leaving = np.flatnonzero(self._content[source])
        offers = (self._content > 0) & (self._eligible[:, source] & ~barred[source])
        offers[:, -1], offers[source] = True, False
        target, arriving = np.nonzero(offers)
        if not len(target):
            return None
        self.effort += _STEP_OVERHEAD + len(leaving) * len(target) // 4
        excess = self._excess * self._weight
        after = np.zeros((len(leaving), len(target))) - overflow[target]
        moved = np.zeros(after.shape, bool)
        for resource in range(excess.shape[1]):
            shift = self._size[leaving, resource, None] - self._size[arriving, resource]
            after += np.maximum(excess[source, resource] - shift, 0) + np.maximum(excess[target, resource] + shift, 0)
            moved |= shift != 0
        legal = moved & (self._eligible[leaving] & ~barred[:, leaving].T)[:, target]
        rules = self._problem.rules
        for slot in range(rules.group.shape[1]):
            group = rules.group[arriving, slot]
            slack = np.minimum(self._cap[source, group], rules.cap[arriving, slot]) - self._total[source, group]
            legal &= rules.relief(leaving, arriving, slot) + slack >= rules.uses[arriving, slot]
            group = rules.group[leaving, slot]
            slack = np.minimum(self._cap[:, group], rules.cap[leaving, slot]) - self._total[:, group]
            legal &= (rules.relief(arriving, leaving, slot) + slack[target] >= rules.uses[leaving, slot]).T
        row, column = divmod(int(np.where(legal, after, np.inf).argmin()), len(target))
        return (int(leaving[row]), int(target[column]), int(arriving[column])) if legal[row, column] else None
