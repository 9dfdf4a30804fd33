"""What burstable offerings cost in CPU credits, if the pods on them use what they request."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidepack.model.burstable import Burstable
from tidepack.model.resources import CPU
from tidepack.planning.arrays import Floats, Ints

_STEPS = 8  # above the baseline; a step of a 2-vCPU type is then worth at most a cent an hour
_UNLIMITED = 10**9  # millicores; the baseline of a type that is not burstable


class Steps(NamedTuple):
    """Rows of room at a fixed price. A burstable offering has several, each with more CPU at a higher price."""

    row: Ints  # the row of the input that each was made from
    room: Floats
    price: Floats


class Credits:
    """Each array has one entry for each row of `Offerings`."""

    def __init__(self, by_type: Sequence[Burstable | None], types: Ints, daemon_cpu: Floats) -> None:
        terms = np.array([found or Burstable(_UNLIMITED, 0) for found in by_type], float).reshape(-1, 2)[types]
        self._rate: Floats = terms[:, 1]
        # The part of the baseline that the DaemonSets leave. It is negative if they alone exceed it.
        self._free: Floats = np.where(self._rate > 0, terms[:, 0] - daemon_cpu, _UNLIMITED)
        self._any = bool(self._rate.any())

    def of(self, millicores: float | Floats, offerings: Ints | int | slice = slice(None)) -> Floats:
        """In $/h, with pods that request so much CPU."""
        cost: Floats = self._rate[offerings] * np.maximum(millicores - self._free[offerings], 0)
        return cost

    def merits(self, offerings: Ints) -> Floats:
        """Columns in which more is better. An offering is no substitute for one that has more of either."""
        if not self._any:
            return np.zeros((len(offerings), 0))
        return np.column_stack((self._free[offerings], -self._rate[offerings]))

    def in_steps(
        self, offerings: Ints, resources: Sequence[str], room: Floats, price: Floats, *, least: bool = False
    ) -> Steps:
        """Adds the credits to the prices, for solvers that need a price which does not depend on the load.

        Each step is priced as if it were full. With `least` it is priced as if it were barely needed, for a bound.
        """
        rows = np.arange(len(offerings))
        if not self._any:
            return Steps(rows, room, price)
        if CPU not in resources:
            return Steps(rows, room, price + self.of(0, offerings))
        column = resources.index(CPU)
        most, free = room[:, column], self._free[offerings].clip(min=0)
        counts = np.where(most > free, _STEPS + 1, 1)
        rows = np.repeat(rows, counts)
        step = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        lowest = np.minimum(most, free)[rows]
        width = (most[rows] - lowest) / _STEPS
        room = room[rows]
        room[:, column] = np.floor(lowest + step * width)
        load = np.where(step > 0, np.floor(lowest + (step - 1) * width), 0) if least else room[:, column]
        return Steps(rows, room, price[rows] + self.of(load, offerings[rows]))
