"""A thin wrapper around the HiGHS solver."""

from typing import NamedTuple

import highspy
import numpy as np

from tidepack.planning.arrays import Floats, Ints

_OPTIONS: dict[str, int | str] = {"output_flag": False, "threads": 1, "presolve": "off", "solver": "simplex"}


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
        none = np.zeros(0, np.int32)
        self._highs.addRows(len(floors), floors, np.full(len(floors), np.inf), 0, none, none, np.zeros(0))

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

    def set_floors(self, floors: Floats) -> None:
        """Sets the floors of the first `len(floors)` rows."""
        for row, floor in enumerate(floors.tolist()):
            self._highs.changeRowBounds(row, floor, np.inf)

    def solve(self) -> Solution:
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise SolverError(str(self._highs.getModelStatus()))
        solution = self._highs.getSolution()
        return Solution(np.array(solution.col_value), np.maximum(solution.row_dual, 0))
