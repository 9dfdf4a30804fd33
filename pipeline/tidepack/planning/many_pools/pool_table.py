"""What each pool can still launch during one plan, and which pools offer the same."""

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.pods import PodShape
from tidepack.model.resources import CPU, MEMORY, PODS, Resources
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.capacity.limits import CLUSTER, charge, stated_limits
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.nodes import StateNode


class PoolTable:
    """The arrays have a row for each pool. Only the rows of the pools in `wanted` are filled."""

    def __init__(
        self, context: SchedulingContext, wanted: Iterable[int], asked: Iterable[str], ignored: Collection[str]
    ) -> None:
        """`asked` are the resources that the pods request. The nodes in `ignored` count against no limit."""
        self._context, self._index = context, context.pool_index
        pools, stated = self._index.pools, stated_limits(context)
        self.resources = sorted({CPU, MEMORY, PODS, *asked})
        self.weight = np.array([pool.weight for pool in pools])
        self._limited = sorted({resource for amounts in stated.values() for resource in amounts})
        names = (*(pool.name for pool in pools), CLUSTER)
        self._left = np.array([[stated.get(name, {}).get(r, np.inf) for r in self._limited] for name in names], float)
        self._count(node for node in context.snapshot.state_nodes if node.name not in ignored)
        # By resource: the most room on one node, the same with the offerings of last resort, and on all nodes together.
        self.largest, self.largest_at_all, self.total = np.full((3, len(pools), len(self.resources)), -1.0)
        self.kind = np.full(len(pools), -1)  # equal for pools that offer the same nodes on the same terms
        kinds: dict[Hashable, int] = {}
        for pool in wanted:
            self.kind[pool] = kinds.setdefault(self._offer(pool), len(kinds))
            self._measure(pool)
        self._domains: dict[tuple[int, str], frozenset[int]] = {}
        self._prices: dict[Hashable, Floats] = {}

    def size_of(self, requests: Resources) -> Floats:
        return np.array([requests.get(resource, 0) for resource in self.resources], float)

    def add(self, nodes: Sequence[StateNode]) -> None:
        """Counts new nodes against the limits."""
        self._count(nodes)
        for pool in {node.pool for node in nodes}:
            self._measure(self._index.position[pool])

    def no_better_than(self, pool: int) -> Bits:
        """The pools that offer the same, and have no more left of any limit."""
        found: Bits = (self.kind == self.kind[pool]) & (self._left[:-1] <= self._left[pool]).all(axis=1)
        return found

    def cluster_may_bind(self, demand: Floats) -> bool:
        """Whether a cluster-wide limit might be too low for requests of that size."""
        left = dict(zip(self._limited, self._left[-1].tolist(), strict=True))
        needed = dict(zip(self.resources, demand.tolist(), strict=True))
        return any(amount < needed.get(resource, np.inf) for resource, amount in left.items())

    def domains(self, pool: int, key: str) -> frozenset[int]:
        """The codes of the values that the pool's offerings have for the label."""
        if (pool, key) not in self._domains:
            codes = self._context.offerings.labels.column(key).codes
            self._domains[pool, key] = frozenset(np.unique(codes[self._index.rows[pool]]).tolist())
        return self._domains[pool, key]

    def prices(self, shape: PodShape) -> Floats:
        """For each pool, what the pod costs as a share of its best offering there. It is infinite if none suits."""
        size, clauses = self.size_of(shape.requests), (*shape.node_affinity, *((t,) for t in shape.preferred_nodes))
        if (key := (size.tobytes(), clauses)) not in self._prices:
            offerings, terms = self._context.offerings, self._context.terms
            share = np.zeros(len(terms.cost))
            for resource, amount in zip(self.resources, size.tolist(), strict=True):
                share = np.maximum(share, amount / np.maximum(offerings.room(resource), 1e-9))
            suits = terms.available & ~offerings.last_resort & (share <= 1) & offerings.labels.satisfying(clauses)
            prices = np.full(len(self.weight) + 1, np.inf)
            np.minimum.at(prices, self._index.of_row[suits], (share * terms.cost)[suits])
            self._prices[key] = prices[:-1]
        return self._prices[key]

    def _count(self, nodes: Iterable[StateNode]) -> None:
        for node in nodes if self._limited else ():
            if node.pool:
                charges = [charge(node, resource) for resource in self._limited]
                self._left[-1] -= charges
                if (pool := self._index.position.get(node.pool)) is not None:
                    self._left[pool] -= charges

    def _room(self, pool: int) -> Floats:
        offerings, rows = self._context.offerings, self._index.rows[pool]
        return np.array([offerings.room(resource)[rows] for resource in self.resources])

    def _offer(self, pool: int) -> Hashable:
        offerings, terms, rows = self._context.offerings, self._context.terms, self._index.rows[pool]
        numbers, target_of_row = np.unique(offerings.target[rows], return_inverse=True)
        targets = [offerings.targets[number] for number in numbers.tolist()]
        places = [
            (
                t.zone,
                t.capacity_type,
                t.labels.get(keys.RESERVATION_ID),
                t.resolved and tuple(s.id for s in t.resolved.subnets),
            )
            for t in targets
        ]
        columns = (offerings.type, terms.price, terms.cost, terms.available, offerings.last_resort)
        arrays = [column[rows] for column in (*columns, *(runs for _, runs in offerings.daemons))]
        content = b"".join(array.tobytes() for array in (*arrays, target_of_row, self._room(pool)))
        return content, tuple(places), frozenset(self._index.pools[pool].min_values.items())

    def _measure(self, pool: int) -> None:
        offerings, rows, room = self._context.offerings, self._index.rows[pool], self._room(pool)
        launchable, total = self._context.available[rows], np.full(len(self.resources), np.inf)
        limits = [
            (offerings.capacity(resource)[rows], max(left, 0))
            for resource, left in zip(self._limited, self._left[pool].tolist(), strict=True)
            if left < np.inf
        ]
        for cost, left in limits:
            launchable &= cost <= left
        for cost, left in limits:
            if cost[launchable].all():
                total = np.minimum(total, left * (room[:, launchable] / cost[launchable]).max(axis=1, initial=0))
        self.total[pool] = total
        self.largest_at_all[pool] = room[:, launchable].max(axis=1, initial=-1)
        self.largest[pool] = room[:, launchable & ~offerings.last_resort[rows]].max(axis=1, initial=-1)
