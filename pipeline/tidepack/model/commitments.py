"""This cluster's share of Reserved Instances and Savings Plans, which are paid for whether they are used or not."""

from tidepack.model.base import Value
from tidepack.model.catalog import InstanceType


class Commitment(Value, frozen=True):
    """An amount that on-demand nodes use up. A node that is covered in part pays that part less of its list price."""

    name: str
    hourly_cost: float  # $/h for the whole amount
    amount: float  # instances, normalised units or $/h, in the unit of `rates`
    rates: dict[str, float] = {}  # how much of the amount one node takes, by instance type
    # For types that `rates` lacks: the share of the list price that a node takes, by family or for "*".
    price_shares: dict[str, float] = {}
    zone: str = ""  # empty if it covers the region
    order: int = 0  # AWS applies zonal RIs, regional RIs, instance plans and compute plans, in that order
    ends: float = 0  # zero if no end is stated

    def rate(self, instance_type: InstanceType, zone: str) -> float | None:
        """How much of the amount an on-demand node takes, or None if this commitment does not cover it."""
        if self.zone not in ("", zone):
            return None
        if instance_type.name in self.rates:
            return self.rates[instance_type.name]
        share = self.price_shares.get(instance_type.name.partition(".")[0], self.price_shares.get("*"))
        return share * instance_type.on_demand_price if share and instance_type.on_demand_price else None
