"""Commitments and capacity reservations in the form that the packer takes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.commitments import Commitment
from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.capacity.coverage import Coverage
from tidepack.planning.capacity.ledger import Ledger
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.packing_cache import NodeLoad
from tidepack.planning.capacity.terms import NODE_TIE_BREAK
from tidepack.planning.packing.cover import Cover

# A node that is paid for still counts this share of its list price, so that a plan leaves as much as it can for later.
PAID_SHARE = 0.001
_OVERFLOW = 10  # a node beyond its reservation costs this many times the dearest offering, and then breaks a limit

_rates_by_offerings: WeakKeyDictionary[Offerings, tuple[Sequence[Commitment], Floats]] = WeakKeyDictionary()


def commitment_rates(offerings: Offerings, commitments: Sequence[Commitment]) -> Floats:
    """[commitment, offering] is how much of it a node takes, or zero if it does not cover the offering."""
    if offerings not in _rates_by_offerings or _rates_by_offerings[offerings][0] != commitments:
        rates = np.zeros((len(commitments), len(offerings.type)))
        for own, found in zip(rates, commitments, strict=True):
            by_type = np.array([found.rate(known, found.zone) or 0 for known in offerings.catalog.types], float)
            covered = (t.capacity_type == keys.ON_DEMAND and found.zone in ("", t.zone) for t in offerings.targets)
            own[:] = by_type[offerings.type] * offerings.by_target(covered)
        _rates_by_offerings[offerings] = commitments, rates
    return _rates_by_offerings[offerings][1]


@dataclass(frozen=True)
class Prepaid:
    """A reservation is a commitment of whole nodes to the packer, on an offering that is too dear to buy without it."""

    offerings: Offerings
    coverage: Coverage
    reserved: Floats  # how many more nodes each of `offerings.reservation_ids` takes
    bought: tuple[NodeLoad, ...] = ()  # by an earlier packing of the same round

    @classmethod
    def of(
        cls, offerings: Offerings, ledger: Ledger, without: Collection[str] = (), *, replacing: bool = False
    ) -> "Prepaid | None":
        """None if nothing is paid for. A node that goes frees its commitment, but holds its reservation until then."""
        if not (offerings.reservation_ids or ledger.coverage.commitments):
            return None
        left = ledger.reservations_left(without if replacing else ())
        reserved = np.array([left.get(found, 0) for found in offerings.reservation_ids], float)
        return cls(offerings, ledger.coverage.without(without), reserved)

    @property
    def rates(self) -> Floats:
        return commitment_rates(self.offerings, self.coverage.commitments)

    def merits(self, rows: Ints) -> Floats:
        """Columns in which more is better. An offering is no substitute for one that has more of any."""
        rates, reservation = self.rates[:, rows], self.offerings.reservation[rows]
        return np.column_stack((*np.where(rates > 0, -rates, -np.inf), reservation, -reservation))

    def without_commitments(self) -> "Prepaid | None":
        return replace(self, coverage=Coverage((), (), {})) if len(self.reserved) else None

    def after(self, loads: Iterable[NodeLoad]) -> "Prepaid":
        return replace(self, bought=(*self.bought, *loads))

    def priced(self, cost: Floats, *, tie_breaks: bool = True, factor: Floats | None = None) -> "PaidPrices":
        """Without `tie_breaks`, the cost is the price alone. It is multiplied by `factor`, whoever pays it."""
        offerings, share, tie = self.offerings, PAID_SHARE if tie_breaks else 0, NODE_TIE_BREAK if tie_breaks else 0
        value = (1 - share) * (offerings.price + tie)
        if offerings.reservation_ids:
            penalty = _OVERFLOW * (cost.max() + 1)
            cost = cost + offerings.reserved * (share * offerings.on_demand_price + penalty)
            value = value + offerings.reserved * penalty
        if factor is None:
            return PaidPrices(self, cost, value, 1 - share)
        return PaidPrices(self, cost * factor, value * factor, None)


@dataclass(frozen=True)
class PaidPrices:
    """Each array has one entry for each row of `Offerings`."""

    prepaid: Prepaid
    price: Floats  # without any cover
    value: Floats  # the part of it that full cover takes off
    running_share: float | None  # the same as a share of a running node's price; None if the two do not compare

    def merits(self, rows: Ints, price: Floats) -> Floats:
        """As `Prepaid.merits`, with the part of these prices that no cover takes off."""
        coverable = self.prepaid.rates[:, rows].any(axis=0) | self.prepaid.offerings.reserved[rows]
        return np.column_stack((self.prepaid.merits(rows), np.round(self.value[rows] * coverable - price, 9)))

    def _is_uniform(self, kinds: Ints, price: Floats) -> bool:
        """Whether the kinds cost only their list prices, and each commitment takes the same share of every one."""
        listed = self.prepaid.offerings.price[kinds]
        if (
            not listed.all()
            or self.prepaid.offerings.reserved[kinds].any()
            or (price - listed > 1.5 * NODE_TIE_BREAK).any()
        ):
            return False
        shares = self.prepaid.rates[:, kinds] / listed
        return bool(np.allclose(shares, shares[:, :1], rtol=1e-9, atol=0))

    def cover(self, kinds: Ints, price: Floats) -> Cover | None:
        """For a problem whose kinds are these offerings at these prices. None if nothing covers any of them."""
        prepaid, offerings = self.prepaid, self.prepaid.offerings
        rows = np.array([*kinds.tolist(), *(load.offering for load in prepaid.bought)], np.int64)
        cover = prepaid.coverage.cover([offerings.offering_of(row) for row in rows.tolist()])
        reservations = np.unique(offerings.reservation[kinds][offerings.reserved[kinds]])
        takes = np.zeros((len(reservations), len(cover.value)))
        takes[:, : len(rows)] = offerings.reservation[rows] == reservations[:, None]
        running = cover.running.copy()
        running[len(kinds) : len(rows)] = [load.copies for load in prepaid.bought]
        cover = Cover(
            np.concatenate((cover.amount, prepaid.reserved[reservations])),
            np.vstack((cover.rate, takes)),
            np.vstack((cover.rank, np.zeros(takes.shape, np.int64))),
            np.concatenate((self.value[rows], cover.value[len(rows) :] * (self.running_share or 0))),
            running,
            len(kinds),
            self._is_uniform(kinds, price),
        )
        if not len(cover.covers):
            return None
        return cover.only_unused() if self.running_share is None else cover
