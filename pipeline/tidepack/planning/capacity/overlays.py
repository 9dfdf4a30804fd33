"""Applies the NodeOverlays to the rows of `Offerings`."""

import copy
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tidepack.model.kubelet import Machine
from tidepack.model.overlays import RANKED, with_capacity
from tidepack.model.requirements import matches
from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.state.overlays import Overlays

if TYPE_CHECKING:
    from tidepack.planning.capacity.offerings import Offerings
    from tidepack.planning.plan import NewNode


def overlaid_prices(offerings: "Offerings", overlays: Overlays) -> Floats:
    if not overlays.pricing:
        return offerings.list_price

    @cache
    def among(types: frozenset[str]) -> Bits:
        return np.array([kind.name in types for kind in offerings.catalog.types], bool)

    prices = offerings.list_price.copy()
    for number, target in enumerate(offerings.targets):
        # Those that no heavier overlay has priced. A node in a capacity reservation stays free.
        rows = np.flatnonzero((offerings.target == number) & (offerings.list_price > 0))
        for overlay, types, requirements in overlays.pricing:
            if overlay.price and matches(requirements, target.labels):
                own = among(types[target.pool.name])[offerings.type[rows]]
                prices[rows[own]] = list(map(overlay.price.of, prices[rows[own]].tolist()))
                rows = rows[~own]
    return prices


def overlaid_machines(offerings: "Offerings", overlays: Overlays, machines: list[Machine], positions: Ints) -> Ints:
    """Appends the changed machines to `machines`, and returns each offering's position in it."""
    if not overlays.adding:
        return positions
    positions = positions.copy()
    for pool in dict.fromkeys(target.pool.name for target in offerings.targets):
        rows = np.flatnonzero(offerings.in_pool(pool))
        plain, first, each = np.unique(positions[rows], return_index=True, return_inverse=True)
        for number, row in enumerate(rows[first].tolist()):
            if added := overlays.capacity(pool, offerings.type_of(row).name):
                machines.append(with_capacity(machines[plain[number]], added))
                plain[number] = len(machines) - 1
        positions[rows] = plain[each]
    return positions


def at_list_prices(offerings: "Offerings") -> "Offerings":
    """A view for bounds. It shares the caches of the original, so nothing may be packed with it."""
    listed = copy.copy(offerings)
    listed.price = offerings.list_price
    return listed


def ranking_annotation(node: "NewNode") -> dict[str, str]:
    """Empty unless overlays favour some of the node's launch options. An even discount favours none."""
    offerings, options = node.offerings, list(node.options)
    if offerings.price is offerings.list_price:
        return {}
    prices, listed = offerings.price[options], offerings.list_price[options]
    return {} if np.allclose(prices * listed[0], listed * prices[0], atol=0) else {RANKED: "true"}
