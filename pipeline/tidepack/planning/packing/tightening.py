"""Lowers a packing's cost: replace up to three nodes by up to two cheaper ones, and let the others absorb the rest."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.layout import Layout
from tidepack.planning.packing.problem import Bin, Problem

_NODES = 20  # the most wasteful nodes take part
_REPLACEABLE = 6
_MAX_KINDS = 220
_MAX_MASKS = 12
# Spare room demanded of a replacement, in small pods a node. Roomy ones are tried first, as they seldom fail.
_MARGINS = (1.0, 0.4, 0.15, 0.0)
_PATIENCE = 6


def tighten(problem: Problem, bins: list[Bin], worth: Floats, effort: int) -> list[Bin]:
    """`effort` counts candidate swaps, not time, so that one input gives one result."""
    while effort > 0:
        chosen, rest = _most_wasteful(problem, bins, worth)
        items = np.flatnonzero(sum(bin.content for bin in chosen))
        search = _Search(problem, items, chosen, worth[items])
        found = search.run(effort)
        effort -= search.effort
        tightened = problem.widen(items, [bin._replace(content=bin.content[:-1]) for bin in found])
        if problem.cost(tightened) >= problem.cost(chosen) - 1e-9:
            break
        bins = rest + tightened
        if not rest:
            break
    return bins


def _most_wasteful(problem: Problem, bins: list[Bin], worth: Floats) -> tuple[list[Bin], list[Bin]]:
    chosen: list[Bin] = []
    rest = []
    for bin in sorted(bins, key=lambda bin: float(bin.content @ worth - problem.price[bin.kind])):
        taken = min(bin.copies, _NODES - len(chosen), 4)
        chosen += [bin._replace(copies=1)] * taken
        if taken < bin.copies:
            rest.append(bin._replace(copies=bin.copies - taken))
    return chosen, rest


class _Search:
    def __init__(self, whole: Problem, items: Ints, bins: list[Bin], worth: Floats) -> None:
        self._bins = [bin._replace(content=np.append(bin.content[items], 0)) for bin in bins]
        count = sum((bin.content[items] for bin in bins), np.zeros(len(items), np.int64))
        self._problem = problem = whole.take(items, count).with_nothing()
        self._worth = np.append(worth, 0)
        load = problem.count @ problem.size
        self._weight = 1 / np.maximum(load, 1)
        self._small = np.quantile(np.repeat(problem.size, problem.count, axis=0), 0.15, axis=0)
        # Items that can only use the kinds of one mask must find their room there.
        masks = problem.allowed[np.union1d(np.unique(problem.mask[:-1])[:_MAX_MASKS], problem.mask[-1:])]
        confined = ~(problem.allowed[problem.mask][:, None] & ~masks).any(axis=2)
        self._need = (confined.T * problem.count) @ problem.size
        self._masks = masks
        supply = (masks.T[:, :, None] * problem.room[:, None]).reshape(len(problem.price), -1)
        self._supply = np.vstack((supply, np.zeros(supply.shape[1])))  # kind -1 is no node
        self._pairs, self._pair_price = self._priced_pairs()
        self._failed: set[tuple[int, ...]] = set()
        self.effort = 50_000

    def _priced_pairs(self) -> tuple[Ints, Floats]:
        problem = self._problem
        price = np.append(problem.price, 0)
        dearest = np.sort(problem.price[[bin.kind for bin in self._bins]])[-3:].sum()
        kinds = np.flatnonzero((problem.price < dearest) & problem.eligible[:-1].any(axis=0))
        if len(kinds) > _MAX_KINDS:
            rate = self._worth @ problem.count * self._weight
            kinds = kinds[
                np.argsort(-(problem.room * rate).min(axis=1)[kinds] / price[kinds], kind="stable")[:_MAX_KINDS]
            ]
        kinds = np.append(kinds, -1)
        pairs = kinds[np.column_stack(np.triu_indices(len(kinds)))]
        total = price[pairs].sum(axis=1)
        order = np.argsort(total, kind="stable")
        return pairs[order], total[order]

    def run(self, effort: int) -> list[Bin]:
        improved = True
        while improved and self.effort < effort:
            improved = False
            for nodes, kinds in self._candidates():
                improved = self._attempt(nodes, kinds)
                if improved or self.effort >= effort:
                    break
        return self._bins

    def _candidates(self) -> Iterator[tuple[tuple[int, ...], list[int]]]:
        """Replacements that leave enough room in total, the largest saving first within each margin."""
        problem = self._problem
        kinds = np.array([bin.kind for bin in self._bins])
        price = problem.price[kinds]
        waste = price - np.array([bin.content @ self._worth for bin in self._bins])
        worst = np.argsort(-waste / np.sqrt(price), kind="stable")[:_REPLACEABLE].tolist()
        spare = self._supply[kinds].sum(axis=0) - self._need.ravel()
        margin = (self._masks[:, kinds].sum(axis=1)[:, None] * self._small).ravel()
        found = []
        for nodes in (*combinations(worst, 1), *combinations(worst, 2), *combinations(worst[:4], 3)):
            old = price[list(nodes)].sum()
            start, end = np.searchsorted(self._pair_price, (old - max(waste.sum(), 0) - 1e-9, old - 1e-7))
            fitting = np.arange(start, end)
            short = self._supply[kinds[list(nodes)]].sum(axis=0) - spare
            self.effort += 1500 + len(fitting) // 3
            for row in np.flatnonzero(short > 0)[::-1]:
                supply = self._supply[:, row]
                fitting = fitting[supply[self._pairs[fitting, 0]] + supply[self._pairs[fitting, 1]] >= short[row]]
            if not len(fitting):
                continue
            slack = self._supply[self._pairs[fitting]].sum(axis=1) - short
            roominess = np.where(margin > 0, slack / np.maximum(margin, 1e-9), np.inf).min(axis=1)
            for rank, least in enumerate(_MARGINS):
                for place, pair in enumerate(fitting[roominess >= least][:2].tolist()):
                    found.append((rank + 2 * place, self._pair_price[pair] - old, nodes, pair))
        for _, _, nodes, pair in sorted(found):
            yield nodes, [kind for kind in self._pairs[pair].tolist() if kind >= 0]

    def _attempt(self, nodes: tuple[int, ...], new_kinds: list[int]) -> bool:
        kept = [bin for node, bin in enumerate(self._bins) if node not in nodes]
        kinds = [bin.kind for bin in kept] + new_kinds
        if not kinds or (key := tuple(sorted(kinds))) in self._failed:
            return False
        content = np.zeros((len(kinds), len(self._worth)), np.int64)
        for row, bin in zip(content, kept, strict=False):
            row[:] = bin.content
        layout = Layout(self._problem, self._weight, np.array(kinds), content)
        done = layout.insert(self._problem.count - content.sum(axis=0)) and layout.repair(_PATIENCE)
        self.effort += layout.effort
        if done:
            self._bins = layout.bins()
        else:
            self._failed.add(key)
        return done
