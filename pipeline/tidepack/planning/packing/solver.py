"""A thin wrapper around the HiGHS solver."""

from typing import NamedTuple

import highspy
import numpy as np

from tidepack.planning.arrays import Floats, Ints

_OPTIONS: dict[str, int | str] = {"output_flag": False, "threads": 1, "presolve": "off", "solver": "simplex"}
_NONE: Ints = np.zeros(0, np.int64)


class SolverError(Exception):
    """No optimum was found. The caller falls back on greedy packing."""


class Solution(NamedTuple):
    values: Floats  # of the columns
    duals: Floats  # of the rows


class LinearProgramme:
    """Minimises cost over non-negative columns, with a floor on each row. Each solve starts from the last basis."""

    def __init__(self, floors: Floats) -> None:
        self._highs = highspy.Highs()
        for option, value in _OPTIONS.items():
            self._highs.setOptionValue(option, value)
        self.add_rows(floors)

    def add_rows(self, floors: Floats, columns: Ints = _NONE) -> Ints:
        """Returns their numbers. The first rows each count one of `columns`, and the others start empty."""
        starts = np.minimum(np.arange(len(floors)), len(columns)).astype(np.int32)
        first, ceilings = self._highs.getNumRow(), np.full(len(floors), np.inf)
        self._highs.addRows(
            len(floors), floors, ceilings, len(columns), starts, columns.astype(np.int32), np.ones(len(columns))
        )
        return first + np.arange(len(floors))

    def add_columns(self, cost: Floats, rows: Ints, values: Floats) -> None:
        """`rows` and `values` have a line for each column; zeros are left out."""
        used = values != 0
        starts = np.concatenate(([0], np.cumsum(used.sum(axis=1))[:-1])).astype(np.int32)
        bounds = np.zeros(len(cost)), np.full(len(cost), np.inf)
        self._highs.addCols(
            len(cost), cost, *bounds, int(used.sum()), starts, rows[used].astype(np.int32), values[used]
        )

    def set_costs(self, cost: Floats) -> None:
        """Sets the costs of the first `len(cost)` columns."""
        self._highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)

    def set_floors(self, floors: Floats, first: int = 0) -> None:
        """Sets the floors of `len(floors)` rows, from the row `first` on."""
        for row, floor in enumerate(floors.tolist(), first):
            self._highs.changeRowBounds(row, floor, np.inf)

    def solve(self) -> Solution:
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise SolverError(str(self._highs.getModelStatus()))
        solution = self._highs.getSolution()
        return Solution(np.array(solution.col_value), np.maximum(solution.row_dual, 0))
