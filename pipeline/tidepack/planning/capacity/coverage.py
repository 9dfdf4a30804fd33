"""How much of the price of a snapshot's nodes its commitments pay, and how that changes as nodes come and go.

It applies them as `billing.bill` does, but to arrays, since a plan asks many times.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.catalog import InstanceType, Offering
from tidepack.model.commitments import Commitment
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.bill_shares import offering_of
from tidepack.planning.capacity.billing import in_order, precedence
from tidepack.planning.packing.cover import Cover
from tidepack.state.nodes import StateNode


class Gain(NamedTuple):
    """What more nodes get from the commitments."""

    saving: float  # $/h below their prices
    shares: Mapping[Offering, float]  # the part of each node that is covered
    taken: Floats  # of each commitment's unused amount


class Coverage:
    """Nodes that are leaving use no cover, so that plans and moves count on what earlier moves will free."""

    def __init__(
        self, commitments: Sequence[Commitment], nodes: Iterable[StateNode], types: Mapping[str, InstanceType]
    ) -> None:
        self.commitments, self._types = in_order(commitments), types
        self._rates: dict[Offering, list[float]] = {}
        self._nodes: dict[str, Offering] = {}
        self._running = Counter[Offering]()
        absent = set()
        for node in nodes if commitments else ():
            if any(self.rates(offering := offering_of(node, node.price))):
                self._nodes[node.name] = offering
                if node.leaving:
                    absent.add(node.name)
                else:
                    self._running[offering] += 1
        self._absent = frozenset(absent)
        self._gains: dict[tuple[Offering, ...], Gain] = {}
        self._covers: dict[frozenset[tuple[Offering, int]], Cover] = {}  # many sets of nodes leave the same types

    def rates(self, offering: Offering) -> list[float]:
        """How much of each commitment a node takes. It is zero for those that do not cover it."""
        if offering not in self._rates:
            known = self._types.get(offering.instance_type) if offering.capacity_type == keys.ON_DEMAND else None
            self._rates[offering] = [(c.rate(known, offering.zone) if known else 0) or 0 for c in self.commitments]
        return self._rates[offering]

    def without(self, names: Collection[str], *, staying: Collection[str] = ()) -> "Coverage":
        """As if the nodes of these names were gone, and the `staying` ones were not leaving."""
        absent = self._absent.difference(staying).union(name for name in names if name in self._nodes)
        if absent == self._absent:
            return self
        running = self._running - Counter(self._nodes[name] for name in absent - self._absent)
        running += Counter(self._nodes[name] for name in self._absent - absent)
        changed = copy(self)
        changed._absent, changed._running, changed._gains = absent, running, {}
        return changed

    def cover(self, kinds: Sequence[Offering]) -> Cover:
        """For new nodes of these offerings. A line's value is its price."""
        running = list(self._running.items())
        lines = [*kinds, *(offering for offering, _ in running)]
        rate = np.array([self.rates(line) for line in lines], float).reshape(len(lines), len(self.commitments)).T
        rank = np.zeros(rate.shape, np.int64)
        for own, rates in zip(rank, rate.tolist(), strict=True):
            turns = sorted((precedence(lines[n], r), n < len(kinds), n) for n, r in enumerate(rates) if r)
            own[[n for _, _, n in turns]] = np.arange(len(turns))
        nodes = np.array([0] * len(kinds) + [count for _, count in running], float)
        amount = np.array([commitment.amount for commitment in self.commitments], float)
        return Cover(amount, rate, rank, np.array([line.price for line in lines], float), nodes, len(kinds))

    @property
    def _now(self) -> Cover:
        if (key := frozenset(self._running.items())) not in self._covers:
            self._covers[key] = self.cover([])
        return self._covers[key]

    @property
    def covered(self) -> float:
        """In $/h of list price."""
        return self._now.saved if self.commitments else 0

    @property
    def unused(self) -> Floats:
        return self._now.unused

    def lost_with(self, names: Collection[str]) -> float:
        """The part of these nodes' price that removing them does not save, as no other node can use their cover."""
        return self.covered - self.without(names).covered

    def most_saving(self, best_yields: Floats) -> float:
        """The most that any new nodes can save, if a unit of each commitment covers at most so much of their price."""
        return self._now.relaxed(best_yields)[1]

    def gain(self, nodes: Iterable[Offering]) -> Gain:
        if (key := tuple(nodes)) not in self._gains:
            counts = Counter(key)
            cover, new = self.cover(list(counts)), np.array(list(counts.values()), float)
            (covered,), (left,) = cover.apply(new[None])
            shares = dict(zip(counts, (covered[: len(new)] / new).tolist(), strict=True))
            self._gains[key] = Gain(float(covered @ cover.value) - cover.saved, shares, cover.unused - left)
        return self._gains[key]

    def lost_share(self, chosen: Offering, other: Offering) -> float:
        """The most that the other offering can get less from the cover of the chosen one, as a share of that cover."""
        pairs = zip(self.rates(chosen), self.rates(other), strict=True)
        kept = (other.price / theirs * own / chosen.price if theirs else 0 for own, theirs in pairs if own)
        return max(1 - min(kept, default=1), 0)
