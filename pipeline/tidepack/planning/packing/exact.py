"""The optimum of a small problem, by dynamic programming over how many of each item are left."""

import math

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints, covers
from tidepack.planning.packing.problem import NO_CAP, Bin, Problem

MAX_PODS = 200
_MAX_STATES = 4096
_MAX_STEPS = 600_000  # states times patterns: a few milliseconds


def solve_exactly(problem: Problem) -> list[Bin] | None:
    """None if the problem is too large."""
    if problem.count.sum() > MAX_PODS or math.prod((problem.count + 1).tolist()) > _MAX_STATES:
        return None
    shape = tuple((problem.count + 1).tolist())
    states: Ints = np.indices(shape).reshape(len(shape), -1).T
    strides = np.array([math.prod(shape[item + 1 :]) for item in range(len(shape))])
    kind, price = _one_node(problem, states)
    # A pattern that could take one more pod at no cost is never needed.
    useful = np.isfinite(price)
    for item, stride in enumerate(strides):
        growable = np.flatnonzero(states[:, item] < problem.count[item])
        useful[growable] &= price[growable + stride] > price[growable]
    patterns = np.flatnonzero(useful[1:]) + 1
    if len(patterns) * len(states) > _MAX_STEPS:
        return None
    after = np.zeros((len(states), len(patterns)), np.int32)
    for item, stride in enumerate(strides):
        rest = np.maximum(np.arange(shape[item])[:, None] - states[patterns, item], 0) * stride
        after += rest.astype(np.int32)[states[:, item]]
    best, best_pattern = np.full(len(states), np.inf), np.zeros(len(states), np.int64)
    best[0] = 0
    pods = states.sum(axis=1)
    for level in range(1, int(pods[-1]) + 1):
        rows = np.flatnonzero(pods == level)
        totals = best[after[rows]] + price[patterns]
        best_pattern[rows], best[rows] = totals.argmin(axis=1), totals.min(axis=1)
    bins, state = [], len(states) - 1
    while state:
        taken = state - after[state, best_pattern[state]]
        bins.append(Bin(int(kind[taken]), states[taken]))
        state -= taken
    return bins


def _one_node(problem: Problem, states: Ints) -> tuple[Ints, Floats]:
    """The cheapest single node for each state, at an infinite price where there is none."""
    barred = (states > 0).astype(np.float32) @ (~problem.eligible).astype(np.float32)
    holds = covers(problem.room, states @ problem.size) & (barred == 0)
    kind = holds.argmax(axis=1)
    return kind, np.where(holds.any(axis=1) & _obeys_rules(problem, states), problem.price[kind], np.inf)


def _obeys_rules(problem: Problem, states: Ints) -> Bits:
    rules, obeys = problem.rules, np.ones(len(states), bool)
    for item, rule_usage in enumerate(rules.listed):
        for group, _, cap in rule_usage:
            if cap < NO_CAP:
                total = states @ (rules.uses * (rules.group == group)).sum(axis=1)
                obeys &= (states[:, item] == 0) | (total <= cap)
    return obeys
