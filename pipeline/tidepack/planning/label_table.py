"""The labels of many nodes or offerings as columns, so that a selector is tested once for each distinct value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidepack.model.requirements import Clause, Requirement, Term
from tidepack.planning.arrays import Bits, Ints


class Column(NamedTuple):
    """One label. Row i has the value `values[codes[i]]`."""

    codes: Ints
    values: list[str | None]  # None means that the label is absent

    @classmethod
    def of(cls, values: Iterable[str | None]) -> "Column":
        numbers: dict[str | None, int] = {}
        codes = [numbers.setdefault(value, len(numbers)) for value in values]
        return cls(np.array(codes, np.int64), list(numbers))


class LabelTable:
    def __init__(self, size: int, read: Callable[[str], Column]) -> None:
        self.size, self._read = size, read
        self._columns: dict[str, Column] = {}

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, str]]) -> "LabelTable":
        return cls(len(rows), lambda key: Column.of([row.get(key) for row in rows]))

    def column(self, key: str) -> Column:
        if key not in self._columns:
            self._columns[key] = self._read(key)
        return self._columns[key]

    def meeting(self, requirement: Requirement) -> Bits:
        """The rows that meet one requirement."""
        codes, values = self.column(requirement.key)
        return np.array([requirement.allows(value) for value in values], bool)[codes]

    def matching(self, requirements: Term) -> Bits:
        """The rows that meet all of the requirements."""
        found = np.ones(self.size, bool)
        for requirement in requirements:
            found &= self.meeting(requirement)
        return found

    def satisfying(self, clauses: Iterable[Clause]) -> Bits:
        """The rows that match at least one term of every clause."""
        found = np.ones(self.size, bool)
        for clause in clauses:
            either = np.zeros(self.size, bool)
            for option in clause:
                either |= self.matching(option)
            found &= either
        return found
