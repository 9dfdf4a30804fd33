"""Finite amounts that take part of the price off some kinds: commitments, and the room in capacity reservations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tidepack.planning.arrays import Floats, Ints


@dataclass(frozen=True)
class Cover:
    """A line is a sort of node. The first lines are a problem's kinds, and the others are nodes that run already.

    The amounts are applied in turn, each to its lines by rank. So a new node can take the cover from a running one.
    """

    amount: Floats
    rate: Floats  # [amount, line]: how much of it one node takes, or zero if it does not cover the line
    rank: Ints  # [amount, line]: the lowest is covered first
    value: Floats  # what one node of each line costs less if it is covered in full
    running: Floats  # nodes of each line
    kinds: int
    uniform: bool = False  # the bill rises with the kinds' total price alone, so the cheapest packing stays so

    @cached_property
    def covers(self) -> Ints:
        """The kinds that some amount covers."""
        return np.flatnonzero(self.rate[:, : self.kinds].any(axis=0))

    @cached_property
    def _turns(self) -> list[Ints]:
        orders = np.argsort(self.rank, axis=1, kind="stable")
        return [order[rate[order] > 0] for order, rate in zip(orders, self.rate, strict=True)]

    def apply(self, new: Floats) -> tuple[Floats, Floats]:
        """`new` is [case, kind]. Returns how many nodes of each line are covered, and what is left of each amount."""
        nodes = np.tile(self.running, (len(new), 1))
        nodes[:, : self.kinds] += new
        uncovered, left = nodes.copy(), np.tile(self.amount, (len(new), 1))
        for number, lines in enumerate(self._turns):
            rate = self.rate[number, lines]
            need = uncovered[:, lines] * rate
            taken = np.clip(self.amount[number] - need.cumsum(axis=1) + need, 0, need)
            uncovered[:, lines] -= taken / rate
            left[:, number] -= taken.sum(axis=1)
        return nodes - uncovered, left.clip(min=0)

    @cached_property
    def _now(self) -> tuple[Floats, Floats]:
        return self.apply(np.zeros((1, self.kinds)))

    @property
    def saved(self) -> float:
        """What the running nodes cost less."""
        return float(self._now[0][0] @ self.value)

    @property
    def unused(self) -> Floats:
        left: Floats = self._now[1][0]
        return left

    def saving(self, new: Floats) -> Floats:
        """For each case, how much less than their prices these nodes add to the bill."""
        return self.apply(new)[0] @ self.value - self.saved

    def saving_each(self, nodes: Floats | float = 1) -> Floats:
        """For each kind, the mean saving on a node if so many of that kind alone are added.

        It is `saving` for one case a kind, without the columns of the other kinds.
        """
        present = np.flatnonzero(self.running)
        own = np.broadcast_to(nodes, self.kinds).astype(float)
        others = np.tile(self.running[present], (self.kinds, 1))  # like `own`, the nodes that are not covered yet
        for amount, rates, ranks, turn in zip(self.amount, self.rate, self.rank, self._turns, strict=True):
            lines, rate = turn[self.running[turn] > 0], rates[: self.kinds]
            columns, own_need = np.searchsorted(present, lines), own * rate
            need, ahead = others[:, columns] * rates[lines], ranks[lines] <= ranks[: self.kinds, None]
            before = need.cumsum(axis=1) - need + ~ahead * own_need[:, None]
            others[:, columns] -= np.clip(amount - before, 0, need) / rates[lines]
            own -= np.clip(amount - (need * ahead).sum(axis=1), 0, own_need) / np.where(rate > 0, rate, 1)
        saved = (nodes - own) * self.value[: self.kinds] + (self.running[present] - others) @ self.value[present]
        return np.asarray((saved - self.saved) / nodes)

    def after(self, new: Floats) -> "Cover":
        """The cover once so many nodes of each kind run."""
        return replace(self, running=self.running + np.pad(new, (0, len(self.running) - self.kinds)))

    def only_unused(self) -> "Cover":
        """The running nodes keep what they have."""
        return replace(self, amount=self.unused, running=np.zeros_like(self.running))

    def relaxed(self, rents: Floats) -> tuple[Floats, float]:
        """Lets each amount be rented without limit, at a price for each unit, and pays that for what there is of it.

        Returns the saving on a node of each kind, and a refund. For any rents, no nodes save more than those add up to.
        """
        saving = np.where(self.rate > 0, self.value - rents[:, None] * self.rate, 0).max(axis=0, initial=0)
        return saving[: self.kinds], float(rents @ self.amount + saving @ self.running) - self.saved
