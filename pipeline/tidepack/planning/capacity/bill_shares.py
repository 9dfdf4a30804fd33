"""The part of a cluster's bill that falls to some of its nodes."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tidepack.model import labels as keys
from tidepack.model.catalog import Catalog, Offering
from tidepack.model.commitment_usage import CommitmentUsage
from tidepack.model.commitments import Commitment
from tidepack.planning.capacity.billing import bill
from tidepack.state.nodes import StateNode

if TYPE_CHECKING:
    from tidepack.planning.plan import NewNode


class BillShare(NamedTuple):
    """In $/h, or in dollars over some time."""

    listed: float
    uncovered: float  # what these nodes add to the bill
    committed: dict[str, float]  # by commitment, the part of its cost that the other nodes leave
    unused: dict[str, float]  # the part of that which these nodes leave too

    @classmethod
    def of(cls, listed: float, usage: CommitmentUsage) -> "BillShare":
        return cls(listed, max(listed - usage.covered, 0), usage.committed, usage.unused)

    @property
    def billed(self) -> float:
        return self.uncovered + sum(self.committed.values())


def bill_share(
    nodes: Iterable[Offering], others: Sequence[Offering], commitments: Sequence[Commitment], catalog: Catalog
) -> BillShare:
    """The other nodes use the commitments first."""
    before, after = bill(others, commitments, catalog), bill([*others, *nodes], commitments, catalog)
    return BillShare(
        after.listed - before.listed, max(after.uncovered - before.uncovered, 0), before.unused, after.unused
    )


def offering_of(node: StateNode, price: float | None = None) -> Offering:
    """At EC2's price, unless another is given."""
    labels = node.labels
    in_spot_group = labels.get("eks.amazonaws.com/capacityType") == "SPOT"
    capacity_type = labels.get(keys.CAPACITY_TYPE, keys.SPOT if in_spot_group else keys.ON_DEMAND)
    own_price = node.list_price if price is None else price
    return Offering(labels.get(keys.INSTANCE_TYPE, ""), labels.get(keys.ZONE, ""), capacity_type, own_price)


def planned_offering(node: "NewNode", price: float | None = None) -> Offering:
    own_price = float(node.offerings.list_price[node.options[0]]) if price is None else price
    return Offering(
        node.offerings.type_of(node.options[0]).name, node.target.zone, node.target.capacity_type, own_price
    )
