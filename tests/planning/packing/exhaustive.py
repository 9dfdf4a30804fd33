"""True optima, found the slow way: no type is set aside, no pattern skipped and no search cut short."""

import math
from functools import cache
from itertools import combinations

from tests.planning.packing.reference import cheapest


def optimum(offers, pods, node_price=0):
    """The least cost over every partition of the pods into nodes."""

    @cache
    def one_node(together):
        offer = cheapest(offers, together)
        return offer.price + node_price if offer else math.inf

    @cache
    def best(left):
        if not left:
            return 0
        subsets = (others for size in range(len(left)) for others in combinations(left[1:], size))
        return min(one_node((left[0], *c)) + best(tuple(p for p in left[1:] if p not in c)) for c in subsets)

    return best(tuple(pods))


def optimum_of_equals(offers, pods, node_price=0):
    """The same for pods that are all alike, where only their number on each node matters."""
    prices = {}
    for offer in offers:
        held = min(room // need for room, need in zip(offer.room, pods[0].size, strict=True) if need)
        prices[held] = min(prices.get(held, math.inf), offer.price + node_price)
    best = [0]
    for count in range(1, len(pods) + 1):
        best.append(min((best[max(count - n, 0)] + price for n, price in prices.items() if n > 0), default=math.inf))
    return best[-1]
