"""The terms on which each offering can be launched now: its price, cost, availability and supply."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.catalog import UnavailableOffering
from tidepack.model.policy import Policy
from tidepack.model.prices import SpotInterruptions
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.capacity.class_rules import DEDICATED_SURCHARGE
from tidepack.planning.capacity.offerings import Offerings

NODE_TIE_BREAK = 0.001  # $/h added to each node while packing, so that near ties go to fewer nodes


@dataclass(frozen=True)
class OfferingTerms:
    """Each array has one entry for each row of `Offerings`. Those rows outlive a snapshot, and these terms do not."""

    price: Floats  # $/h as billed. Reports, the lower bound and `hourlyCost` limits use it.
    cost: Floats  # $/h as the planner counts it when it chooses between offerings, before any CPU credits
    available: Bits  # False after a failed launch, behind a breaker, or if the DaemonSets alone do not fit
    supply: Floats  # how many more nodes may be launched if no other offering is; infinite unless limited
    risk: Floats  # the part of the cost that stands for restarts after spot interruptions

    @classmethod
    def of(
        cls,
        offerings: Offerings,
        unavailable: Iterable[UnavailableOffering],
        policy: Policy,
        interruptions: Iterable[SpotInterruptions] = (),
    ) -> "OfferingTerms":
        available = offerings.viable.copy()
        for entry in unavailable:
            available &= ~offerings.covered_by(entry)
        risk = _risk(offerings, interruptions)
        cost = offerings.price + policy.node_overhead_price + risk
        dedicated = offerings.by_target(t.labels[keys.TENANCY] == keys.DEDICATED for t in offerings.targets)
        cost[dedicated] += DEDICATED_SURCHARGE * offerings.price[dedicated]
        return cls(offerings.price, cost, available, np.full(len(cost), np.inf), risk)

    def limited_to(self, supplies: Iterable[Floats]) -> "OfferingTerms":
        """The same terms, with each offering's supply cut to the smallest of these."""
        return replace(self, supply=np.minimum.reduce([self.supply, *supplies]))

    @property
    def launchable(self) -> Bits:
        """The offerings of which at least one more node can be launched."""
        return self.available & (self.supply >= 1)


def _risk(offerings: Offerings, interruptions: Iterable[SpotInterruptions]) -> Floats:
    catalog, risk = offerings.catalog, np.zeros(len(offerings.price))
    by_zone: dict[str, Floats] = {}  # for each instance type
    for found in interruptions:
        if (number := catalog.position.get(found.instance_type)) is not None:
            by_zone.setdefault(found.zone, np.zeros(len(catalog.types)))[number] = found.hourly_cost
    for zone, by_type in by_zone.items():
        rows = offerings.spot & offerings.by_target(target.zone == zone for target in offerings.targets)
        risk[rows] = by_type[offerings.type[rows]]
    return risk
