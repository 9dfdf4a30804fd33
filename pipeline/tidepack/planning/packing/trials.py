"""Fills many node sets greedily at once, since an array step costs little more for hundreds than for one."""

import numpy as np
from numpy.random import Generator

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.node_sets import NO_NODE
from tidepack.planning.packing.problem import NO_CAP, Problem

_PIECE = 0.06  # equal pods are placed together up to this fraction of the load, so that steps do not grow with pods
_HEAD_START = 6  # a pod with rules or few kinds goes before other pods of up to this many times its size
_JITTER = 0.2
_OVERFLOW, _BARRED = np.float32(1e5), np.float32(1e9)  # penalties; a good match scores about 1


class Trials:
    """Each pod goes to the node whose free room is most like it in shape, or else where it overflows least.

    Arrays are [resource, node, trial]. Trials differ at random in how much they favour roomy nodes.
    """

    def __init__(self, problem: Problem, node_sets: Ints, rng: Generator) -> None:
        kinds, load = node_sets.T, np.maximum(problem.count @ problem.size, 1)
        size, room = (problem.size / load).astype(np.float32), (problem.room / load).T[:, kinds] * (kinds != NO_NODE)
        scarcity = (np.maximum(room.sum(axis=1, keepdims=True), 1) ** -2).astype(np.float32)
        free = room.astype(np.float32) * scarcity
        barred = ~problem.eligible[:, kinds] | (kinds == NO_NODE)
        totals = np.zeros((problem.rules.groups, *kinds.shape), np.int32)
        caps = np.full_like(totals, NO_CAP)
        tightness, jitter = rng.random((2, len(node_sets)), np.float32)
        nodes, broken = np.arange(len(kinds))[:, None], np.zeros(kinds.shape, bool)
        self._shape, self._placements = (len(kinds), len(size)), list[tuple[int, int, Ints]]()
        for item, count in _pieces(problem, size.mean(axis=1)):
            need, left, closed = size[item, :, None, None] * count * scarcity, np.maximum(free, 0), barred[item]
            for group, uses, cap in problem.rules.listed[item]:
                closed = closed | (totals[group] + uses * count > np.minimum(caps[group], cap))
            match = (need * left).sum(axis=0) / ((left * left).sum(axis=0) + 1e-9) ** tightness
            match *= 1 + _JITTER * jitter * rng.random(kinds.shape, np.float32)
            target = (closed * _BARRED + np.maximum(need - left, 0).sum(axis=0) * _OVERFLOW - match).argmin(axis=0)
            taken = target == nodes
            free -= need * taken
            broken |= closed & taken
            for group, uses, cap in problem.rules.listed[item]:
                totals[group] += uses * count * taken
                np.minimum(caps[group], cap, out=caps[group], where=taken)
            self._placements.append((item, count, target))
        overflow = np.maximum(-free / scarcity, 0).sum(axis=(0, 1))
        self.overflow: Floats = np.where(broken.any(axis=0), np.inf, overflow)  # as a fraction of the load

    def content(self, trial: int) -> Ints:
        """The pods of one trial, as [node, item]."""
        content = np.zeros(self._shape, np.int64)
        for item, count, target in self._placements:
            content[target[trial], item] += count
        return content


def _pieces(problem: Problem, volume: Floats) -> list[tuple[int, int]]:
    """Lists (item, count) in placement order. An item's pieces halve, so single pods are left to fill the gaps."""
    rules, reach = problem.rules, problem.eligible.sum(axis=1)
    priority = (volume * np.where(rules.has_rules | (2 * reach < reach.max()), _HEAD_START, 1)).tolist()
    tightest = np.full(rules.groups, NO_CAP)
    np.minimum.at(tightest, rules.group, rules.cap)
    by_rules = (tightest[rules.group] // np.maximum(2 * rules.uses, 1)).min(axis=1, initial=NO_CAP)
    largest = np.clip(_PIECE // np.maximum(volume, 1e-9), 1, np.maximum(by_rules, 1)).astype(int).tolist()
    pieces = []
    for item, left in enumerate(problem.count.tolist()):
        while left:
            pieces.append((item, min(largest[item], (left + 1) // 2)))
            left -= pieces[-1][1]
    return sorted(pieces, key=lambda piece: -priority[piece[0]] * piece[1])
