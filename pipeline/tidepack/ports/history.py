"""Where the history and the bill are kept. No decision reads them, and they outlast a rebuild of the mirror."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from tidepack.model.history import BillPeriod, HistoryEntry, Resolution


class History(Protocol):
    def record(self, entries: Sequence[HistoryEntry]) -> None:
        """Adds each entry, unless one with its id is kept and is not provisional. The oldest make room."""

    def entries(self, since: float, until: float) -> Iterator[HistoryEntry]:
        """Those after `since` and up to `until`, newest first."""

    def last_periods(self) -> dict[Resolution, BillPeriod]: ...
    def extend_bill(self, end: float | None, periods: Mapping[Resolution, BillPeriod]) -> bool:
        """Stores all of these, if the bill still ends at `end`. Each replaces a period that has its start."""

    def bill_end(self) -> float | None: ...
    def periods(self, resolution: Resolution) -> list[BillPeriod]:
        """Oldest first."""
