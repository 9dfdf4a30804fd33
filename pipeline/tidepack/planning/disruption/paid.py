"""What removing a node takes off the bill, where commitments and capacity reservations pay for some nodes."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tidepack.model import labels as keys
from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.capacity.prepaid import commitment_rates
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.scheduling.context import SchedulingContext

PAID_FOR = "a commitment or a capacity reservation pays for it, so removing it would save nothing"
_NOTHING = 1e-6  # $/h


class PaidCapacity:
    def __init__(self, context: SchedulingContext) -> None:
        self._context, self._coverage = context, context.ledger.coverage
        self._billed: dict[str, float] = {}

    def billed(self, candidate: Candidate) -> float:
        """What the bill falls by if this node alone goes. Other nodes take over its cover if they can."""
        if candidate.name not in self._billed:
            self._billed[candidate.name] = candidate.state_node.price - self._coverage.lost_with([candidate.name])
        return self._billed[candidate.name]

    def is_free(self, candidate: Candidate) -> bool:
        """Its room should be filled first. A node whose price is merely unknown is not free."""
        node = candidate.state_node
        paid = node.labels.get(keys.CAPACITY_TYPE) == keys.RESERVED or self.billed(candidate) < _NOTHING < node.price
        return paid and not node.credit_cost()  # nothing covers CPU credits

    def worth_removing(self, ordered: Iterable[Candidate]) -> Iterator[Candidate]:
        """Leaves out each node with pods that is free once the nodes before it have gone."""
        coverage = self._coverage
        for candidate in ordered:
            after = coverage.without([candidate.name])
            lost = coverage.covered - after.covered
            if not (candidate.pods and lost and candidate.state_node.price - lost < _NOTHING):
                coverage = after
                yield candidate

    def unused_value(self, offerings: Ints) -> float:
        """The most that new nodes of these launchable offerings can get of what is unused, in $/h of list price."""
        if self._context.offerings.reserved[offerings].any():
            return np.inf  # a reserved node is free, whichever node it replaces
        return float(self._coverage.unused @ self._best_yields(offerings))

    def most_saving(self, sources: Iterable[Candidate]) -> float:
        """The most that commitments can take off the price of new nodes, once these have gone."""
        if not self._coverage.commitments:
            return 0
        return self._coverage.without([source.name for source in sources]).most_saving(self._best_of_all)

    @cached_property
    def _best_of_all(self) -> Floats:
        return self._best_yields(self._context.available)

    def _best_yields(self, offerings: Bits | Ints) -> Floats:
        """For each commitment, the most list price that a unit of it covers."""
        known = self._context.offerings
        rates = commitment_rates(known, self._coverage.commitments)[:, offerings]
        yields = np.divide(known.price[offerings], rates, np.zeros_like(rates), where=rates > 0)
        best: Floats = yields.max(axis=1, initial=0)
        return best

    @cached_property
    def launchable(self) -> Bits:
        """The available offerings, without those of full reservations."""
        known, left = self._context.offerings, self._context.ledger.reservations_left()
        full = [number for number, name in enumerate(known.reservation_ids) if not left.get(name)]
        return self._context.available & ~np.isin(known.reservation, full)
