"""Narrows the offerings that a pod allows to those it should get: the heaviest pool's, with enough alternatives."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.resources import CPU
from tidepack.planning.arrays import Bits, Ints, covers
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.capacity.targets import LaunchTarget

_ACROSS_TARGETS = (keys.ZONE, keys.ZONE_ID, keys.CAPACITY_TYPE)  # one launch has a single value of each


class Purchase(NamedTuple):
    """The offerings from which the packer may choose a pod's new node."""

    offering_set: OfferingSet
    alone: bool = False  # with other pods on the node, too few types would be left for minValues
    last_resort: bool = False  # the node and its alternatives may be metal that no pool asks for


class OfferingSummary(NamedTuple):
    pool_weight: int  # the highest; a last resort ranks below every pool
    price_per_cpu: float  # the lowest
    zone: str  # empty if there are several


def required_values(target: LaunchTarget, spot_types: int = 1) -> dict[str, int]:
    """How many distinct values of each label a node's launch options must keep."""
    if target.reserved_type:  # alternatives guard against a lack of capacity, and this capacity is held
        return {}
    required = {
        key: n for key, n in target.pool.min_values.items() if keys.is_well_known(key) and key not in _ACROSS_TARGETS
    }
    if target.capacity_type == keys.SPOT and spot_types > 1:
        required[keys.INSTANCE_TYPE] = max(required.get(keys.INSTANCE_TYPE, 1), spot_types)
    return required


def distinct(offerings: Offerings, key: str, among: Bits | Ints) -> int:
    """How many distinct values of the label these offerings have."""
    codes, values = offerings.labels.column(key)
    return sum(values[code] is not None for code in np.unique(codes[among]).tolist())


class OfferingSelector:
    """Chooses among the launchable offerings. `spot_types` is the minSpotTypes setting."""

    def __init__(self, offerings: Offerings, launchable: Bits, spot_types: int) -> None:
        self.offerings, self.launchable, self.spot_types = offerings, launchable, spot_types
        self._by_pool_weight: dict[OfferingSet, list[OfferingSet]] = {}
        self._flexible: dict[tuple[OfferingSet, tuple[str, ...], int], OfferingSet] = {}
        self._spot_part: dict[OfferingSet, OfferingSet] = {}
        self._enough_larger: dict[tuple[bytes, bytes, tuple[tuple[str, int], ...]], Bits] = {}
        self._summaries: dict[OfferingSet, OfferingSummary] = {}
        self._last_resorts: dict[OfferingSet, bool] = {}
        self._has_min_values = any(target.pool.min_values for target in offerings.targets)
        self._keeps_spot_types = spot_types > 1 and bool(offerings.spot.any())

    def purchase(self, allowed: OfferingSet, requests: Mapping[str, int]) -> Purchase | None:
        """Tries the pools by weight. Returns None if no launchable offering holds the requests and meets minValues.

        minSpotTypes is met where the requests allow it, and waived otherwise. Metal that no pool asks for comes last.
        """
        for tier in self._by_weight(allowed):
            if self.offerings.any_holds(tier, requests) and (found := self._within(tier, requests)):
                return found._replace(last_resort=True) if self._has_last_resort(tier) else found
        return None

    def _within(self, tier: OfferingSet, requests: Mapping[str, int]) -> Purchase | None:
        offerings = self.offerings
        if self._keeps_spot_types:
            spot_flexible = self._with_alternatives(tier, tuple(requests), self.spot_types)
            if spot_flexible not in self._spot_part:
                self._spot_part[spot_flexible] = offerings.offering_set(spot_flexible.bits & offerings.spot)
            if offerings.any_holds(self._spot_part[spot_flexible], requests):
                return Purchase(spot_flexible)
        if not self._has_min_values:
            return Purchase(tier)
        if offerings.any_holds(flexible := self._with_alternatives(tier, tuple(requests), 1), requests):
            return Purchase(flexible)
        if (enough := self.meeting_min_values(tier.bits & offerings.holding(requests))).any():
            return Purchase(offerings.offering_set(enough), alone=True)
        return None

    def summary(self, offering_set: OfferingSet) -> OfferingSummary:
        if offering_set not in self._summaries:
            offerings, bits = self.offerings, offering_set.bits
            zones = {offerings.targets[target].zone for target in np.unique(offerings.target[bits]).tolist()}
            self._summaries[offering_set] = OfferingSummary(
                pool_weight=-1 if self._has_last_resort(offering_set) else int(offerings.weight[bits].max()),
                price_per_cpu=float((offerings.price[bits] / np.maximum(offerings.capacity(CPU)[bits], 1)).min()),
                zone=zones.pop() if len(zones) == 1 else "",
            )
        return self._summaries[offering_set]

    def _has_last_resort(self, offering_set: OfferingSet) -> bool:
        if offering_set not in self._last_resorts:
            self._last_resorts[offering_set] = bool((offering_set.bits & self.offerings.last_resort).any())
        return self._last_resorts[offering_set]

    def meeting_min_values(self, fitting: Bits) -> Bits:
        """Keeps the offerings of those launch targets where the fitting ones meet the pool's minValues."""
        enough = np.zeros_like(fitting)
        for number in np.unique(self.offerings.target[fitting]).tolist():
            here = fitting & (self.offerings.target == number)
            if all(
                distinct(self.offerings, key, here) >= n
                for key, n in required_values(self.offerings.targets[number]).items()
            ):
                enough |= here
        return enough

    def _by_weight(self, allowed: OfferingSet) -> list[OfferingSet]:
        """The launchable part of `allowed`, as one set for each pool weight, heaviest first.

        The sets lack the offerings of last resort. Each set that has any is repeated at the end, with them.
        A pool is left out if the pod allows fewer zones or capacity types than its minValues asks for.
        """
        if allowed not in self._by_pool_weight:
            offerings, bits = self.offerings, allowed.bits & self.launchable
            for pool in {
                target.pool.name: target.pool for target in offerings.targets if target.pool.min_values
            }.values():
                inside = offerings.in_pool(pool.name)
                wanted = ((key, n) for key, n in pool.min_values.items() if key in _ACROSS_TARGETS)
                if any(distinct(offerings, key, bits & inside) < n for key, n in wanted):
                    bits = bits & ~inside
            weights = np.unique(offerings.weight[bits])[::-1]
            tiers = [bits & (offerings.weight == weight) for weight in weights]
            ordinary = [part for tier in tiers if (part := tier & ~offerings.last_resort).any()]
            last = [tier for tier in tiers if (tier & offerings.last_resort).any()]
            self._by_pool_weight[allowed] = [offerings.offering_set(tier) for tier in (*ordinary, *last)]
        return self._by_pool_weight[allowed]

    def _with_alternatives(self, tier: OfferingSet, resources: tuple[str, ...], spot_types: int) -> OfferingSet:
        """Keeps the offerings for which enough others are at least as large.

        Such a node keeps its launch options however full it is packed.
        """
        if (tier, resources, spot_types) not in self._flexible:
            offerings, bits = self.offerings, tier.bits.copy()
            room = offerings.rooms(resources)
            for number, target in enumerate(offerings.targets):
                here = np.flatnonzero(tier.bits & (offerings.target == number))
                if len(here) and (required := required_values(target, min(spot_types, len(here)))):
                    key = offerings.type[here].tobytes(), room[here].tobytes(), tuple(required.items())
                    if key not in self._enough_larger:
                        self._enough_larger[key] = self._has_enough_larger(
                            here, covers(room[here], room[here]), required
                        )
                    bits[here] = self._enough_larger[key]
            self._flexible[tier, resources, spot_types] = offerings.offering_set(bits)
        return self._flexible[tier, resources, spot_types]

    def _has_enough_larger(self, here: Ints, contains: Bits, required: Mapping[str, int]) -> Bits:
        """`contains[i, k]` says whether offering `here[k]` is at least as large as `here[i]`."""
        enough = np.ones(len(here), bool)
        for key, count in required.items():
            codes, values = self.offerings.labels.column(key)
            labelled = np.flatnonzero([values[code] is not None for code in codes[here].tolist()])
            order = labelled[np.argsort(codes[here[labelled]], kind="stable")]
            starts = np.unique(codes[here[order]], return_index=True)[1]
            found = np.logical_or.reduceat(contains[:, order], starts, axis=1).sum(axis=1) if len(order) else 0
            enough &= found >= count
        return enough
