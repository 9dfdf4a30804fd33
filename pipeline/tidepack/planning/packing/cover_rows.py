"""The cover as a part of the mix programme."""

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.cover import Cover
from tidepack.planning.packing.solver import LinearProgramme


class CoverRows:
    """Each column covers one node of a line from one amount, and earns its value.

    The programme shares the amounts out in the best way. AWS's order does as well unless they overlap.
    """

    def __init__(self, programme: LinearProgramme, cover: Cover, kinds: Ints, surcharge: Floats) -> None:
        """The programme's first columns are nodes of these kinds, whose prices were multiplied by the surcharge."""
        self._programme = programme
        lines = np.concatenate((kinds, np.flatnonzero(cover.running)))
        floors = np.concatenate((np.zeros(len(kinds)), -cover.running[lines[len(kinds) :]], -cover.amount))
        rows = programme.add_rows(floors, np.arange(len(kinds)))
        self._first, self._amount_rows = int(rows[0]), rows[len(lines) :]
        # A node that strands room wastes the amount too, but only beside the amount's other kinds.
        rate, value = cover.rate[:, lines], cover.value[lines]
        least = np.where(rate[:, : len(kinds)] > 0, surcharge, np.inf).min(axis=1, keepdims=True)
        rate[:, : len(kinds)] *= surcharge / least
        value[: len(kinds)] *= surcharge
        self._rate, self._value = rate[:, : len(kinds)], value[: len(kinds)]
        amount, line = np.nonzero(rate)
        if len(line):
            takes = np.column_stack((np.ones(len(line)), rate[amount, line]))
            programme.add_columns(-value[line], np.column_stack((rows[line], self._amount_rows[amount])), -takes)

    def count(self, built: Floats) -> None:
        """Takes so many nodes of each type to run, besides those that did at the start."""
        self._programme.set_floors(-built, self._first)

    def read(self, duals: Floats) -> tuple[Floats, Floats]:
        """What the cover takes off the price of one more node of each type, and the rent of each amount."""
        rents = duals[self._amount_rows]
        return np.where(self._rate > 0, self._value - rents[:, None] * self._rate, 0).max(axis=0, initial=0), rents
