"""Whether a move repays its restarts and its overlap within the time that the layout is likely to last.

Nobody knows when the load will return. So a node that has been surplus for some time is expected to stay so for about
as long again. A dip in the load then passes without a restart, and a lasting fall is always followed in the end.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tidepack.model.disruption import NodeTarget
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.restarts import RestartCosts

_HOUR = 3600
_SHORTEST_HORIZON = 30  # seconds, for a node that has only just been found surplus
_OVERLAP_SECONDS = 60  # old and new nodes are both billed while the new ones boot and the old ones drain
_LEAST_STAY = 2 * _HOUR  # pods are not moved into a capacity reservation that ends sooner, as they must leave it again


@dataclass(frozen=True)
class Payback:
    restarts: RestartCosts
    targets: Mapping[str, NodeTarget] | None  # None takes every layout to last for ever
    now: float
    reservation_ends: Mapping[str, float] = field(default_factory=dict)  # by id, for those that have an end

    def restart_cost(self, sources: Sequence[Candidate]) -> float:
        return sum(map(self.restarts.of, sources))

    def repays(
        self, sources: Sequence[Candidate], saving: float, new_cost: float = 0, reservations: Iterable[str] = ()
    ) -> bool:
        """`saving` and `new_cost` are in dollars an hour. The saving ends when one of the `reservations` does."""
        stay = min((self.reservation_ends.get(name, math.inf) for name in reservations), default=math.inf) - self.now
        if stay < _LEAST_STAY:
            return False
        return saving * min(self._horizon(sources), stay) / _HOUR >= self.outlay(sources, new_cost)

    def outlay(self, sources: Sequence[Candidate], new_cost: float) -> float:
        """What the move itself costs, in dollars."""
        overlap = new_cost * _OVERLAP_SECONDS / _HOUR if self.restarts.price else 0  # a price of 0 means "do not wait"
        return self.restart_cost(sources) + overlap

    def _horizon(self, sources: Sequence[Candidate]) -> float:
        """The mean over the nodes, weighted by their prices."""
        if self.targets is None:
            return math.inf
        weights = [source.state_node.price or 1e-9 for source in sources]
        ages = [self.now - found.since if (found := self.targets.get(source.name)) else 0 for source in sources]
        return _SHORTEST_HORIZON + math.fsum(map(math.prod, zip(weights, ages, strict=True))) / sum(weights)
