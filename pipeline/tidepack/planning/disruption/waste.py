"""How much more a node costs than its pods need."""

from collections.abc import Hashable

import numpy as np

from tidepack.model.resources import CPU, MEMORY, PODS, is_extended
from tidepack.planning.arrays import Floats, Ints, contenders, frontier
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.paid import PaidCapacity
from tidepack.planning.many_pools.pool_index import Pools
from tidepack.planning.scheduling.context import SchedulingContext


class IdealPrices:
    """What a node's pods would cost if a fraction of any instance could be bought."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context, self.paid = context, PaidCapacity(context)
        self._preferred: dict[Hashable, Pools] = {}
        self._unused_value: dict[Pools, float] = {}
        self._efficient_offerings: dict[tuple[Pools, tuple[str, ...]], tuple[Floats, Floats]] = {}

    def waste(self, candidate: Candidate) -> float:
        """What a replacement could save at best. It would get the node's own cover, and any that is unused."""
        node, ideal, snapshot = candidate.state_node, self.of(candidate), self._context.snapshot
        if not (snapshot.commitments or snapshot.capacity_reservations):
            return node.price + node.credit_cost() - ideal
        if (pools := self._pools(candidate)) not in self._unused_value:
            self._unused_value[pools] = self.paid.unused_value(self._offered(pools))
        uncovered = max(ideal - self._unused_value[pools], 0)
        return min(node.price - uncovered, self.paid.billed(candidate)) + node.credit_cost()

    def _offered(self, pools: Pools) -> Ints:
        rows = np.concatenate([np.zeros(0, np.int64), *(self._context.pool_index.rows[pool] for pool in pools)])
        offered: Ints = rows[self.paid.launchable[rows]]
        return offered

    def of(self, candidate: Candidate) -> float:
        requests = candidate.requests
        resources = (CPU, MEMORY, PODS, *sorted(filter(is_extended, requests)))
        room, price = self._efficient(self._pools(candidate), resources)
        share = (np.array([requests.get(resource, 0) for resource in resources]) / room).max(axis=1, initial=0)
        return float((share * price).min(initial=np.inf)) if len(price) else 0

    def _efficient(self, pools: Pools, resources: tuple[str, ...]) -> tuple[Floats, Floats]:
        """The room and prices of the offerings that no other one beats. Each pool's offerings are read only once."""
        if (key := (pools, resources)) not in self._efficient_offerings:
            if len(pools) > 1:
                rooms, prices = zip(*(self._efficient((pool,), resources) for pool in pools), strict=True)
                room, price = np.concatenate(rooms), np.concatenate(prices)
            else:
                offerings, rows = self._context.offerings, self._offered(pools)
                rows = rows[~offerings.reserved[rows]]
                room = np.column_stack([offerings.room(resource)[rows] for resource in resources])
                _, room, price = offerings.credits.in_steps(rows, resources, room, offerings.price[rows])
                room = np.maximum(room, 1e-9)
            likely = contenders(room, price)
            efficient = likely[frontier(room[likely], price[likely])]
            self._efficient_offerings[key] = room[efficient], price[efficient]
        return self._efficient_offerings[key]

    def _pools(self, candidate: Candidate) -> Pools:
        """Its own, and the others that provisioning could prefer for its pods."""
        own, index = candidate.pool, self._context.pool_index
        tolerations = frozenset([pod.shape.tolerations for pod in candidate.pods])
        if (key := (own.name, tolerations)) not in self._preferred:
            found = index.open_to(tolerations, own.weight)
            if own.name in index.position:
                found[index.position[own.name]] = True
            self._preferred[key] = tuple(np.flatnonzero(found).tolist())
        return self._preferred[key]
