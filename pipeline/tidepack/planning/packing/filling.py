"""Fills one node with as much worth as it can: a first draft, then exchanges."""

import math

import numpy as np

from tidepack.planning.arrays import Floats, Ints, covers, group_rows
from tidepack.planning.packing.problem import NO_CAP, Problem

# Bounds on one exchange step, so that its cost does not grow with the number of items.
_MAX_OUT, _MAX_IN, _MAX_PAIRED = 24, 256, 14
_PAIRS = np.tril_indices(_MAX_PAIRED)
_BATCH = 64  # items that a draft tries one by one, before it drops all those that can no longer fit
_LEAST_GAIN = 2e-4  # of the node's price


class Filler:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        padded = problem.with_empty_item()
        self._empty_item, self._size, self._rules = len(problem.count), padded.size, padded.rules
        self._size_group = group_rows(self._size).of_row
        self._samples_taken = 0

    def draft(self, kind: int, order: Ints, wanted: Ints) -> Ints:
        """Takes up to `wanted` of each item, in that order, while they fit."""
        content = np.zeros(self._empty_item, np.int64)
        free = self._problem.room[kind].tolist()
        totals: dict[int, int] = {}
        caps: dict[int, int] = {}
        rule_usage = self._problem.rules.listed
        order = order[(wanted[order] > 0) & self._problem.eligible[order, kind]]
        while len(order):
            batch, order = order[:_BATCH], order[_BATCH:]
            for item, count, size in zip(
                batch.tolist(), wanted[batch].tolist(), self._size[batch].tolist(), strict=True
            ):
                for room, need in zip(free, size, strict=True):
                    if need * count > room:
                        count = int(room // need)
                for group, uses, cap in rule_usage[item]:
                    slack = min(cap, caps.get(group, NO_CAP)) - totals.get(group, 0)
                    if slack < 0:
                        count = 0
                    elif uses:
                        count = min(count, slack // uses)
                if count:
                    content[item] = count
                    free = [room - need * count for room, need in zip(free, size, strict=True)]
                    for group, uses, cap in rule_usage[item]:
                        totals[group] = totals.get(group, 0) + uses * count
                        caps[group] = min(cap, caps.get(group, NO_CAP))
            if len(order):
                fits = covers(np.array([free]), self._size[order])[:, 0]
                order = order[fits & (self._problem.rules.slack(content, order) >= 0).all(axis=1)]
        return content

    def improve(self, kind: int, content: Ints, left: Ints, worth: Floats, enough: float = np.inf) -> Ints:
        """Exchanges up to two pods for up to two while that adds worth, or until `enough` is reached."""
        content, worth = np.append(content, 0), np.append(worth, 0)
        supply = np.append(np.where(self._problem.eligible[:, kind], left, 0), 0)
        paired = False
        while content @ worth < enough:
            if self._exchange(kind, content, supply, worth, paired):
                continue
            if paired:
                break
            paired = True  # pairs cost more, so they wait until single exchanges are used up
        return content[:-1]

    def _exchange(self, kind: int, content: Ints, supply: Ints, worth: Floats, paired: bool) -> bool:
        """Makes the exchange that gains the most worth, in place. Returns whether there was one."""
        size, spare = self._size, supply - content
        present, offered = content.nonzero()[0], spare.nonzero()[0]
        if not len(offered):
            return False
        free = self._problem.room[kind] - content[present] @ size[present]
        out_a, out_b = self._options(
            np.append(self._sample(present, _MAX_OUT), self._empty_item), content, worth, paired
        )
        in_a, in_b = self._options(self._sample(offered, _MAX_IN), spare, worth, paired)
        fits = covers(free + size[out_a] + size[out_b], size[in_a] + size[in_b]).T
        rules = self._rules
        if rules.group.shape[1]:
            for slot, slack in enumerate(rules.slack(content, in_a).T):
                if len(tight := (slack < 0).nonzero()[0]):
                    fits[:, tight] &= rules.freed_by(out_a, in_a[tight], slot) + slack[tight] >= 0
        gain = np.where(fits, worth[in_a] + worth[in_b] - (worth[out_a] + worth[out_b])[:, None], 0)
        leaving, arriving = divmod(int(gain.argmax()), len(in_a))
        if gain[leaving, arriving] <= _LEAST_GAIN * self._problem.price[kind]:
            return False
        changes = ((out_a[leaving], -1), (out_b[leaving], -1), (in_a[arriving], 1), (in_b[arriving], 1))
        for item, step in changes:
            content[item] += step
        content[-1] = 0
        return True

    def _sample(self, items: Ints, most: int) -> Ints:
        """Takes at most `most` evenly spaced items. The start moves on with each call."""
        if len(items) <= most:
            return items
        self._samples_taken += 1
        stride = math.ceil(len(items) / most)
        return items[self._samples_taken % stride :: stride]

    def _options(self, items: Ints, spare: Ints, worth: Floats, paired: bool) -> tuple[Ints, Ints]:
        """The candidates for one side of an exchange, as two arrays of items.

        A single item is paired with the empty one. Real pairs are made of small items that have no per-node rule.
        """
        alone = np.full(len(items), self._empty_item)
        if not paired:
            return items, alone
        small = items[~self._rules.has_rules[items] & (items != self._empty_item)]
        small = small[np.argsort(-spare[small], kind="stable")]
        small = small[np.unique(self._size_group[small], return_index=True)[1]]
        small = small[np.argsort(worth[small], kind="stable")[:_MAX_PAIRED]]
        first, second = (small[side[: len(small) * (len(small) + 1) // 2]] for side in _PAIRS)
        enough = (first != second) | (spare[first] > 1)
        return np.concatenate((items, first[enough])), np.concatenate((alone, second[enough]))
