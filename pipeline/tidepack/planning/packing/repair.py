"""A tabu search that moves and swaps pods among a few nodes until none is overfull."""

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.packing.problem import NO_CAP, Bin, Problem

_PATIENCE = 6  # steps without a new best


class Repair:
    def __init__(self, problem: Problem, kinds: Ints, content: Ints) -> None:
        """`content` is [node, item]. Its nodes may be overfull, but must break no other rule."""
        weight = 1 / np.maximum(problem.count @ problem.size, 1)
        self._problem = problem = problem.with_empty_item()  # a swap with the last item is a plain move
        self._content = content = np.column_stack((content, np.zeros(len(kinds), np.int64)))
        self._size = problem.size * weight
        self._weight = weight
        self._excess = content @ problem.size - problem.room[kinds]  # whole numbers, so that "fits" is exact
        self._eligible = problem.eligible[:, kinds]
        self._total = np.zeros((len(kinds), problem.rules.groups), np.int64)
        self._cap = np.full_like(self._total, NO_CAP)
        if problem.rules.groups > 1:
            for node in range(len(kinds)):
                self._total[node], self._cap[node] = problem.rules.state(content[node])

    def _change(self, node: int, item: int, count: int) -> None:
        if item == len(self._size) - 1:
            return
        self._content[node, item] += count
        self._excess[node] += count * self._problem.size[item]
        for group, uses, cap in self._problem.rules.listed[item]:
            self._total[node, group] += uses * count
            # A cap stays when the pod that set it leaves. That can only forbid a move, never allow a wrong one.
            self._cap[node, group] = min(self._cap[node, group], cap)

    def run(self) -> list[Bin]:
        """Returns the repaired nodes, each on its cheapest kind. The list is empty if the search gives up."""
        empty_item = len(self._size) - 1
        barred_until = np.zeros(self._content.shape, np.int64)
        best, step, last_gain = np.inf, 0, 0
        while (overflow := np.maximum(self._excess, 0) @ self._weight).any():
            step += 1
            if overflow.sum() < 0.98 * best:
                best, last_gain = overflow.sum(), step
            if step - last_gain > _PATIENCE:
                return []
            overfull = np.flatnonzero(overflow)
            source = int(overfull[step % len(overfull)])
            swap = self._best_swap(source, overflow, barred_until > step)
            if swap is None:
                continue
            leaving, target, arriving = swap
            for node, gone, come in ((source, leaving, arriving), (target, arriving, leaving)):
                self._change(node, gone, -1)
                self._change(node, come, 1)
                if gone != empty_item:
                    barred_until[node, gone] = step + 3 + step % 3
        return [Bin(self._problem.cheapest(row), row[:-1]) for row in self._content if row.any()]

    def _best_swap(self, source: int, overflow: Floats, barred: Bits) -> tuple[int, int, int] | None:
        """Returns the item that leaves `source`, the node that takes it, and the item that comes back."""
        leaving = np.flatnonzero(self._content[source])
        offers = (self._content > 0) & (self._eligible[:, source] & ~barred[source])
        offers[:, -1], offers[source] = True, False
        target, arriving = np.nonzero(offers)
        if not len(target):
            return None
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
            legal &= rules.freed_by(leaving, arriving, slot) + slack >= rules.uses[arriving, slot]
            group = rules.group[leaving, slot]
            slack = np.minimum(self._cap[:, group], rules.cap[leaving, slot]) - self._total[:, group]
            legal &= (rules.freed_by(arriving, leaving, slot) + slack[target] >= rules.uses[leaving, slot]).T
        row, column = divmod(int(np.where(legal, after, np.inf).argmin()), len(target))
        return (int(leaving[row]), int(target[column]), int(arriving[column])) if legal[row, column] else None
