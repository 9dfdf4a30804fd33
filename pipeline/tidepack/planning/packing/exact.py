"""The optimum of a small problem, by dynamic programming over how many of each item are left."""

import math
from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints, covers
from tidepack.planning.packing.problem import NO_CAP, Bin, Problem

MAX_PODS = 200
_MAX_STATES = 4096
_MAX_STEPS = 600_000  # states times patterns: a few milliseconds


def solve_exactly(problem: Problem) -> list[Bin] | None:
    """None if the problem is too large."""
    found = Subsets(problem).solve(problem.price) if has_few_subsets(problem.count) else None
    return found.bins if found else None


def has_few_subsets(count: Ints) -> bool:
    return bool(count.sum() <= MAX_PODS and math.prod((count + 1).tolist()) <= _MAX_STATES)


class Optimum(NamedTuple):
    bins: list[Bin]
    cost: Floats  # the least of each state


class Subsets:
    """A state is a count for each item. The first has no pod, and the last has all."""

    def __init__(self, problem: Problem) -> None:
        self._shape = shape = tuple((problem.count + 1).tolist())
        self.states: Ints = np.indices(shape).reshape(len(shape), -1).T
        self._strides = np.array([math.prod(shape[item + 1 :]) for item in range(len(shape))])
        barred = (self.states > 0).astype(np.float32) @ (~problem.eligible).astype(np.float32)
        # [state, kind] says whether one node takes those pods.
        self.holds = covers(problem.room, self.states @ problem.size) & (barred == 0)
        self.holds &= _obeys_rules(problem, self.states)[:, None]

    def fullest(self, price: Floats) -> Bits:
        """`price` has a row for each state. A pattern that could take one more pod at no cost is never needed."""
        useful = np.isfinite(price)
        for item, stride in enumerate(self._strides):
            growable = np.flatnonzero(self.states[:, item] < self._shape[item] - 1)
            useful[growable] &= price[growable + stride] > price[growable]
        useful[0] = False
        return useful

    def after(self, states: Ints | slice, patterns: Ints) -> Ints:
        """[s, p] is the state that is left of `states[s]` once a node has taken what it can of `patterns[p]`."""
        counts = self.states[states]
        after = np.zeros((len(counts), len(patterns)), np.int32)
        for item, stride in enumerate(self._strides):
            rest = np.maximum(np.arange(self._shape[item])[:, None] - self.states[patterns, item], 0) * stride
            after += rest.astype(np.int32)[counts[:, item]]
        return after  # type: ignore[return-value]

    def solve(self, price_of_kind: Floats, start: int = -1) -> Optimum | None:
        """The bins are those of the state `start`. None if there are too many ways to fill one node."""
        states, by_price = self.states, np.argsort(price_of_kind, kind="stable")
        kind = by_price[self.holds.take(by_price, axis=1).argmax(axis=1)]
        price = np.where(self.holds.any(axis=1), price_of_kind[kind], np.inf)
        patterns = np.flatnonzero(self.fullest(price))
        if len(patterns) * len(states) > _MAX_STEPS:
            return None
        after = self.after(slice(None), patterns)
        best, best_pattern = np.full(len(states), np.inf), np.zeros(len(states), np.int64)
        best[0] = 0
        pods = states.sum(axis=1)
        for level in range(1, int(pods[-1]) + 1):
            rows = np.flatnonzero(pods == level)
            totals = best[after[rows]] + price[patterns]
            best_pattern[rows], best[rows] = totals.argmin(axis=1), totals.min(axis=1)
        bins, state = [], start % len(states)
        while state:
            taken = state - after[state, best_pattern[state]]
            bins.append(Bin(int(kind[taken]), states[taken]))
            state -= taken
        return Optimum(bins, best)


def _obeys_rules(problem: Problem, states: Ints) -> Bits:
    rules, obeys = problem.rules, np.ones(len(states), bool)
    for item, rule_usage in enumerate(rules.listed):
        for group, _, cap in rule_usage:
            if cap < NO_CAP:
                total = states @ (rules.uses * (rules.group == group)).sum(axis=1)
                obeys &= (states[:, item] == 0) | (total <= cap)
    return obeys
