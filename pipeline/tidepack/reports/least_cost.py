"""A quick bound on what resources cost, when any fraction of a node may be bought and no scheduling rule applies."""

from collections.abc import Mapping, Sequence

import numpy as np

from tidepack.model.resources import INTERNAL
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.offerings import Offerings
from tidepack.state.nodes import StateNode


def least_cost(
    requests: Mapping[str, int], offerings: Offerings, for_sale: Bits, existing: Sequence[StateNode] = ()
) -> float:
    """The cost of the dearest resource, taken from the cheapest of the offerings and of the `existing` nodes."""
    costs = [0.0]
    for resource, amount in requests.items():
        if resource.startswith(INTERNAL):
            continue
        room = offerings.room(resource)
        useful = for_sale & (room > 0)
        # Each supply is a price for one unit and a number of units.
        supplies = [(float((offerings.price[useful] / room[useful]).min()), np.inf)] if useful.any() else []
        rooms = ((node, node.allocatable.get(resource, 0) - node.daemons.get(resource, 0)) for node in existing)
        supplies += [(node.price / units, units) for node, units in rooms if units > 0]
        cost, left = 0.0, float(max(amount, 0))
        for price, units in sorted(supplies):
            taken = min(left, units)
            cost, left = cost + price * taken, left - taken
        costs.append(cost)
    return max(costs)
