"""The terms on which each offering can be launched now: its price, cost, availability and supply."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tidepack.model.catalog import UnavailableOffering
from tidepack.model.policy import Policy
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.capacity.offerings import Offerings


@dataclass(frozen=True)
class OfferingTerms:
    """Each array has one entry for each row of `Offerings`. Those rows outlive a snapshot, and these terms do not."""

    price: Floats  # $/h as billed. Reports, the lower bound and `hourlyCost` limits use it.
    cost: Floats  # $/h as the planner counts it when it chooses between offerings
    available: Bits  # False after a failed launch, behind a breaker, or if the DaemonSets alone do not fit
    supply: Floats  # how many more nodes may be launched if no other offering is; infinite unless limited

    @classmethod
    def of(cls, offerings: Offerings, unavailable: Iterable[UnavailableOffering], policy: Policy) -> "OfferingTerms":
        available = offerings.viable.copy()
        for entry in unavailable:
            available &= ~offerings.covered_by(entry)
        cost = offerings.price + policy.node_overhead_price
        return cls(offerings.price, cost, available, np.full(len(cost), np.inf))

    def limited_to(self, supplies: Iterable[Floats]) -> "OfferingTerms":
        """The same terms, with each offering's supply cut to the smallest of these."""
        return replace(self, supply=np.minimum.reduce([self.supply, *supplies]))

    @property
    def launchable(self) -> Bits:
        """The offerings of which at least one more node can be launched."""
        return self.available & (self.supply >= 1)
