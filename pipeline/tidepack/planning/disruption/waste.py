"""How much more a node costs than its pods need."""

import numpy as np

from tidepack.model.resources import CPU, MEMORY, PODS, is_extended
from tidepack.model.taints import untolerated
from tidepack.planning.arrays import Bits, Floats, contenders, frontier
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.paid import PaidCapacity
from tidepack.planning.scheduling.context import SchedulingContext


class IdealPrices:
    """What a node's pods would cost if a fraction of any instance could be bought."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context, self.paid = context, PaidCapacity(context)
        self._unused_value: dict[tuple[str, ...], float] = {}  # by pools
        self._efficient_offerings: dict[tuple[tuple[str, ...], tuple[str, ...]], tuple[Floats, Floats]] = {}

    def waste(self, candidate: Candidate) -> float:
        """What a replacement could save at best. It would get the node's own cover, and any that is unused."""
        node, ideal, snapshot = candidate.state_node, self.of(candidate), self._context.snapshot
        if not (snapshot.commitments or snapshot.capacity_reservations):
            return node.price + node.credit_cost() - ideal
        if (pools := self._pools(candidate)) not in self._unused_value:
            self._unused_value[pools] = self.paid.unused_value(self._offered(pools))
        uncovered = max(ideal - self._unused_value[pools], 0)
        return min(node.price - uncovered, self.paid.billed(candidate)) + node.credit_cost()

    def _offered(self, pools: tuple[str, ...]) -> Bits:
        offerings = self._context.offerings
        return offerings.by_target(target.pool.name in pools for target in offerings.targets) & self.paid.launchable

    def of(self, candidate: Candidate) -> float:
        requests = candidate.requests
        resources = (CPU, MEMORY, PODS, *sorted(filter(is_extended, requests)))
        if (key := (self._pools(candidate), resources)) not in self._efficient_offerings:
            offerings = self._context.offerings
            usable = self._offered(key[0]) & ~offerings.reserved
            room, price = offerings.rooms(resources)[usable], offerings.price[usable]
            _, room, price = offerings.credits.in_steps(np.flatnonzero(usable), resources, room, price)
            room = np.maximum(room, 1e-9)
            likely = contenders(room, price)
            efficient = likely[frontier(room[likely], price[likely])]
            self._efficient_offerings[key] = room[efficient], price[efficient]
        room, price = self._efficient_offerings[key]
        share = (np.array([requests.get(resource, 0) for resource in resources]) / room).max(axis=1, initial=0)
        return float((share * price).min(initial=np.inf)) if len(price) else 0

    def _pools(self, candidate: Candidate) -> tuple[str, ...]:
        """Its own, and the others that provisioning could prefer for its pods."""
        own = candidate.pool
        return tuple(
            pool.name
            for pool in self._context.snapshot.pools
            if pool.name == own.name
            or (
                pool.weight >= own.weight
                and not any(untolerated(pool.taints, pod.shape.tolerations) for pod in candidate.pods)
            )
        )
