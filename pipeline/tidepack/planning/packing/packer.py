"""Chooses among the packing methods and runs them in order. docs/algorithm.md describes them."""

import math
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
from tidepack.planning.packing.tightening import CLOSE_ENOUGH, tighten

_SHARD_ITEMS = 800  # filling a node takes longer with more items, so shards keep the total time linear
_FAMILY_ITEMS = 200  # of one family in a shard: enough that they can fill nodes together
_PATTERN_ITEMS, _PATTERN_PODS_A_NODE = 200, 12


class Packed(NamedTuple):
    """What is packed on a node, and how many such nodes there are."""

    kind: int
    items: tuple[tuple[int, int], ...]  # item and count
    copies: int

    @classmethod
    def of(cls, bin: Bin, items: Ints) -> "Packed":
        """`items` are those that the bin's content counts."""
        present = np.flatnonzero(bin.content)
        listed = zip(items[present].tolist(), bin.content[present].tolist(), strict=True)
        return cls(bin.kind, tuple(listed), bin.copies)


class Packing(NamedTuple):
    nodes: list[Packed]
    solver_failed: bool


def pack(problem: Problem, *, thorough: bool = True, brief: bool = False) -> Packing:
    """Every item must have an eligible kind. Without `thorough`, the searches that gain a few percent are skipped.

    `brief` is for the rest of a large batch, whose first nodes have had a share of its time.
    """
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
                bins = _pack_whole(part, thorough, brief)
            else:  # the pods that this shard leaves over are carried into the next
                left = part.count.copy()
                bins = build_bulk(
                    part, MixProgramme(part, charge_stranded_room=True), left, tail_pods=int(left.sum()) // 8
                )
                if np.count_nonzero(left) > _SHARD_ITEMS:  # a backlog would make the last shard as large as all
                    bins += _pack_tail(part, rough_worth(part), left)
                else:
                    carried[items] = left
        except SolverError:
            bins, failed = build_greedily(part, rough_worth(part), part.count), True
        nodes += [Packed.of(bin, items) for bin in bins]
    return Packing(nodes, failed)


def lower_bound(problem: Problem) -> float:
    """No packing costs less than this."""
    if (bins := solve_exactly(problem)) is not None:
        return problem.cost(bins)
    try:
        worth = MixProgramme(problem).solve(problem.count).worth
    except SolverError:
        worth = rough_worth(problem)
    return float(worth @ problem.count)


def _shards(problem: Problem) -> Iterator[Ints]:
    """Splits the items into shards that have a similar mix of sizes.

    A family, which is the items of one per-node rule or one mask, is kept in as few shards as its size needs.
    """
    shards = math.ceil(len(problem.count) / _SHARD_ITEMS)
    if shards == 1:
        return iter([np.arange(len(problem.count))])
    group = problem.rules.group[:, :1].sum(axis=1)
    # An item's family is its first rule if it has one, else its mask. Rules are negated so that the two do not collide.
    _, family, members = np.unique(np.where(group, -group, problem.mask), return_inverse=True, return_counts=True)
    spans = np.minimum(np.ceil(members / _FAMILY_ITEMS).astype(np.int64), shards)
    place = np.argsort(np.lexsort((*problem.size.T, family)))
    shard = (np.cumsum(spans)[family] + place % spans[family]) % shards
    return (items for number in range(shards) if len(items := np.flatnonzero(shard == number)))


def _pack_whole(problem: Problem, thorough: bool, brief: bool) -> list[Bin]:
    if (optimum := solve_exactly(problem)) is not None:
        return optimum
    programme = MixProgramme(problem, charge_stranded_room=True, few_types=brief)
    worth = programme.solve(problem.count).worth

    def complete(bins: list[Bin], left: Ints) -> list[Bin]:
        return bins + build_bulk(problem, programme, left) + _pack_tail(problem, worth, left)

    best = complete([], problem.count.copy())
    if not thorough:
        return best
    nodes, pods = sum(bin.copies for bin in best), int(problem.count.sum())
    large_pods = len(problem.count) <= _PATTERN_ITEMS and pods <= _PATTERN_PODS_A_NODE * nodes and nodes >= 8
    if large_pods and problem.cost(best) > (1 + CLOSE_ENOUGH) * (worth @ problem.count):
        left = problem.count.copy()
        patterned = generate_columns(problem, best, left, rounds=min(6 + nodes // 40, 40))
        best = min(best, complete(patterned, left), key=problem.cost)
    return tighten(problem, best, worth, brief=brief)


def _pack_tail(problem: Problem, worth: Floats, left: Ints) -> list[Bin]:
    """Packs the pods that are too few for another whole node of the mix."""
    items = np.flatnonzero(left)
    if not len(items):
        return []
    tail = problem.take(items, left[items])
    return problem.widen(items, solve_exactly(tail) or build_greedily(tail, worth[items], tail.count))
