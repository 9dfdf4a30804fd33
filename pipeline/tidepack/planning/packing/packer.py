"""Chooses among the packing methods and runs them in order. docs/algorithm.md tells the whole."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.columns import generate_columns
from tidepack.planning.packing.exact import solve_exactly
from tidepack.planning.packing.guided import build_bulk, build_greedily
from tidepack.planning.packing.mix import MixProgramme, rough_worth
from tidepack.planning.packing.problem import Bin, Problem
from tidepack.planning.packing.solver import SolverError
from tidepack.planning.packing.tightening import tighten

_SHARD_ITEMS = 800  # a node's cost grows with the items to choose from; shards keep the whole linear
_CLOSE_ENOUGH = 0.003
_RESTART_PODS = 600  # in a small batch one poor node weighs, and another start costs little
_EFFORT = 1_000_000
_PATTERN_ITEMS, _PATTERN_PODS_A_NODE = 200, 12


class _Start(NamedTuple):
    wariness: float
    appetite: float


_STARTS = (_Start(1, 0.05), _Start(5, 0.25), _Start(0.2, 0))


class Packed(NamedTuple):
    """Equal nodes."""

    kind: int
    items: tuple[tuple[int, int], ...]  # item and count
    copies: int


class Packing(NamedTuple):
    nodes: list[Packed]
    solver_failed: bool


def pack(problem: Problem, *, thorough: bool = True) -> Packing:
    """Every item must have an eligible kind. Without `thorough`, the searches that gain a few percent are skipped."""
    nodes, failed = [], False
    carried = np.zeros_like(problem.count)
    shards = list(_shards(problem))
    for number, shard in enumerate(shards, 1):
        count = carried.copy()
        count[shard] += problem.count[shard]
        items = np.flatnonzero(count)
        part, carried = problem.take(items, count[items]), np.zeros_like(count)
        try:
            if number == len(shards):
                bins = _pack_whole(part, thorough)
            else:  # only the last shard has a tail; the others hand theirs on
                left = part.count.copy()
                wariness = _STARTS[0].wariness
                bins = build_bulk(part, MixProgramme(part, wariness), wariness, left, tail_pods=int(left.sum()) // 8)
                carried[items] = left
        except SolverError:
            bins, failed = build_greedily(part, rough_worth(part), part.count), True
        for bin in bins:
            present = np.flatnonzero(bin.content)
            listed = zip(items[present].tolist(), bin.content[present].tolist(), strict=True)
            nodes.append(Packed(bin.kind, tuple(listed), bin.copies))
    return Packing(nodes, failed)


def lower_bound(problem: Problem) -> float:
    if (bins := solve_exactly(problem)) is not None:
        return problem.cost(bins)
    try:
        worth = MixProgramme(problem).solve(problem.count).worth
    except SolverError:
        worth = rough_worth(problem)
    return float(worth @ problem.count)


def _shards(problem: Problem) -> Iterator[Ints]:
    """Alike in their mix of sizes. The items of one per-node rule stay together, so that they share nodes."""
    shards = -(-len(problem.count) // _SHARD_ITEMS)
    shard = np.empty(len(problem.count), np.int64)
    shard[np.lexsort((*problem.size.T, problem.mask))] = np.arange(len(shard)) % shards
    if shards > 1:
        shard = np.where(problem.rules.ruled, problem.rules.group[:, :1].sum(axis=1) % shards, shard)
    return (items for number in range(shards) if len(items := np.flatnonzero(shard == number)))


def _pack_whole(problem: Problem, thorough: bool) -> list[Bin]:
    if (optimum := solve_exactly(problem)) is not None:
        return optimum
    programme = MixProgramme(problem, _STARTS[0].wariness)
    worth = programme.solve(problem.count).worth
    ideal, pods = float(worth @ problem.count), int(problem.count.sum())

    def complete(start: _Start, bins: list[Bin], left: Ints) -> list[Bin]:
        return bins + build_bulk(problem, programme, start.wariness, left) + _pack_tail(problem, worth, left, start)

    def tightened(bins: list[Bin], effort: int) -> list[Bin]:
        gap = problem.cost(bins) / ideal - 1
        return tighten(problem, bins, worth, int(effort * min(gap / 0.015, 1))) if gap > _CLOSE_ENOUGH else bins

    best = complete(_STARTS[0], [], problem.count.copy())
    if not thorough:
        return best
    nodes = sum(bin.copies for bin in best)
    large_pods = len(problem.count) <= _PATTERN_ITEMS and pods <= _PATTERN_PODS_A_NODE * nodes and nodes >= 8
    if large_pods and problem.cost(best) > (1 + _CLOSE_ENOUGH) * ideal:
        left = problem.count.copy()
        patterned = generate_columns(problem, best, left, rounds=min(3 + nodes // 40, 40))
        best = min(best, complete(_STARTS[0], patterned, left), key=problem.cost)
    best = tightened(best, _EFFORT)
    for start in _STARTS[1:] if pods <= _RESTART_PODS else ():
        if problem.cost(best) > 1.01 * ideal:
            other = complete(start, [], problem.count.copy())
            best = min(best, tightened(other, _EFFORT // 2), key=problem.cost)
    return best


def _pack_tail(problem: Problem, worth: Floats, left: Ints, start: _Start) -> list[Bin]:
    items = np.flatnonzero(left)
    if not len(items):
        return []
    tail = problem.take(items, left[items])
    return problem.widen(items, solve_exactly(tail) or build_greedily(tail, worth[items], tail.count, start.appetite))
