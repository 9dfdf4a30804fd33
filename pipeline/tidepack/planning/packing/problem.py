"""The packing problem: items go into bins, and each bin is of some kind.

For the planner, an item is a class of pods, a bin is a new node and a kind is an offering. An item's worth is its share
of the price of a perfectly filled node, which is its dual value in the linear programme.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints, covers, frontier

NO_CAP = 1 << 30
LEAST_PRICE = 1e-9  # the packer divides by prices, and an offering may be free


class RuleUsage(NamedTuple):
    """An item's part in one per-node rule. Each pod counts `uses` times, and needs the total to stay within `cap`."""

    uses: int
    cap: int = NO_CAP


@dataclass(frozen=True)
class NodeRules:
    """Hostname anti-affinity, hostname spread and host ports in one form.

    The arrays are [item, slot]. An item has one slot for each of its rules, and unused slots have group 0.
    """

    group: Ints
    uses: Ints
    cap: Ints

    @classmethod
    def of(cls, rule_usage: Sequence[Mapping[Hashable, RuleUsage]]) -> "NodeRules":
        width = max(map(len, rule_usage), default=0)
        group, uses = np.zeros((2, len(rule_usage), width), np.int64)
        cap = np.full((len(rule_usage), width), NO_CAP)
        numbers: dict[Hashable, int] = {}
        for item, own in enumerate(rule_usage):
            for slot, (key, usage) in enumerate(own.items()):
                group[item, slot] = numbers.setdefault(key, len(numbers) + 1)
                uses[item, slot], cap[item, slot] = usage
        return cls(group, uses, cap)

    @cached_property
    def groups(self) -> int:
        return int(self.group.max(initial=0)) + 1

    @cached_property
    def has_rules(self) -> Bits:
        return np.asarray(self.group.any(axis=1))

    @cached_property
    def listed(self) -> list[list[tuple[int, int, int]]]:
        """Each item's (group, uses, cap), for loops in plain Python."""
        listed: list[list[tuple[int, int, int]]] = [[] for _ in range(len(self.group))]
        slots = np.nonzero(self.group)
        for item, group, uses, cap in np.transpose(
            (slots[0], self.group[slots], self.uses[slots], self.cap[slots])
        ).tolist():
            listed[item].append((group, uses, cap))
        return listed

    def take(self, items: Ints) -> "NodeRules":
        """The rules of these items only, with the groups numbered afresh."""
        group = self.group[items]
        width = int(group.any(axis=0).sum())
        renumbered = np.searchsorted(np.union1d(group, [0]), group)
        return NodeRules(renumbered[:, :width], self.uses[items, :width], self.cap[items, :width])

    def state(self, content: Ints) -> tuple[Ints, Ints]:
        """One node's total and cap for each group."""
        total, cap = np.zeros(self.groups, np.int64), np.full(self.groups, NO_CAP)
        present = np.flatnonzero((content > 0) & self.has_rules)
        if len(present):
            np.add.at(total, self.group[present], self.uses[present] * content[present, None])
            np.minimum.at(cap, self.group[present], self.cap[present])
        return total, cap

    def slack(self, content: Ints, arriving: Ints) -> Ints:
        """[a, slot] is how far that rule stays within its cap once `arriving[a]` joins. It is negative if broken."""
        total, cap = self.state(content)
        group = self.group[arriving]
        return np.minimum(cap[group], self.cap[arriving]) - total[group] - self.uses[arriving]

    def freed_by(self, leaving: Ints, arriving: Ints, slot: int) -> Ints:
        """[l, a] is how much the departure of `leaving[l]` lowers the group in that slot of `arriving[a]`."""
        freed = np.zeros((len(leaving), len(arriving)), np.int64)
        for own in range(self.group.shape[1]):
            same_group = self.group[leaving, own, None] == self.group[arriving, slot]
            freed += same_group * self.uses[leaving, own, None]
        return freed


class Bin(NamedTuple):
    kind: int
    content: Ints  # a count for each item
    copies: int = 1


@dataclass(frozen=True)
class Problem:
    size: Floats  # [item, resource], whole numbers
    count: Ints
    mask: Ints  # each item's row of `allowed`
    rules: NodeRules
    allowed: Bits  # [mask, kind]
    room: Floats  # [kind, resource]
    price: Floats  # of each kind, in ascending order

    @cached_property
    def eligible(self) -> Bits:
        """[item, kind] says whether the item is allowed on the kind and fits there alone."""
        return self.allowed[self.mask] & covers(self.room, self.size)

    @cached_property
    def admits(self) -> Floats:
        """`eligible` as [kind, item] and in numbers, for sums over the items."""
        return self.eligible.T.astype(float)

    def take(self, items: Ints, count: Ints) -> "Problem":
        return replace(self, size=self.size[items], count=count, mask=self.mask[items], rules=self.rules.take(items))

    def with_empty_item(self) -> "Problem":
        """Adds a last item that has no size and is allowed everywhere. It stands for "no pod" in an exchange."""

        def pad(table: Any, value: object = 0) -> Any:
            return np.concatenate((table, np.full((1, *table.shape[1:]), value, table.dtype)))

        rules = NodeRules(pad(self.rules.group), pad(self.rules.uses), pad(self.rules.cap, NO_CAP))
        mask, allowed = pad(self.mask, len(self.allowed)), pad(self.allowed, True)
        return replace(self, size=pad(self.size), count=pad(self.count), mask=mask, rules=rules, allowed=allowed)

    def holding(self, items: Ints, count: Ints) -> Bits:
        """The kinds that have room for so many of these items, and admit them."""
        holds = (count @ self.size[items] <= self.room).all(axis=1)
        return np.asarray(holds & self.allowed[np.unique(self.mask[items])].all(axis=0))

    def cheapest(self, content: Ints) -> int:
        """The cheapest kind that holds this content. The caller knows that one does."""
        present = np.flatnonzero(content)
        return int(self.holding(present, content[present]).argmax())

    def at_prices(self, price: Floats) -> tuple["Problem", Ints]:
        """The problem at other prices, without the kinds that those make useless. Also returns the kinds it keeps."""
        kinds = frontier(np.column_stack((self.room, self.allowed.T)), price)
        return replace(self, allowed=self.allowed[:, kinds], room=self.room[kinds], price=price[kinds]), kinds

    def cost(self, bins: Sequence[Bin]) -> float:
        return float(sum(self.price[bin.kind] * bin.copies for bin in bins))

    def widen(self, items: Ints, bins: Sequence[Bin]) -> list[Bin]:
        """Turns bins of `self.take(items, ...)` into bins of this problem."""
        wide = np.zeros((len(bins), len(self.count)), np.int64)
        for row, bin in zip(wide, bins, strict=True):
            row[items] = bin.content
        return [bin._replace(content=row) for bin, row in zip(bins, wide, strict=True)]
