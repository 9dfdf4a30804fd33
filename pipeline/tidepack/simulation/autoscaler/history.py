"""The history and the bill in memory, with the behaviour of the Redis scripts."""

from bisect import bisect_right, insort
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from tidepack.model.history import ENTRY_SECONDS, MAX_ENTRIES, RESOLUTIONS, BillPeriod, HistoryEntry, Resolution

_TIME = itemgetter(0)


class MemoryHistory:
    def __init__(self, max_entries: int = MAX_ENTRIES) -> None:
        self._max_entries = max_entries
        self._entries: dict[str, HistoryEntry] = {}
        self._order: list[tuple[float, str]] = []
        self._bill: dict[Resolution, list[BillPeriod]] = {resolution: [] for resolution in RESOLUTIONS}
        self._end: float | None = None

    def record(self, entries: Sequence[HistoryEntry]) -> None:
        for entry in entries:
            if kept := self._entries.get(entry.id):
                if not kept.provisional:
                    continue
                del self._order[bisect_right(self._order, (kept.time, kept.id)) - 1]
            self._entries[entry.id] = entry
            insort(self._order, (entry.time, entry.id))
        expired = max((entry.time for entry in entries), default=0) - ENTRY_SECONDS
        surplus = max(len(self._order) - self._max_entries, bisect_right(self._order, expired, key=_TIME))
        for _, name in self._order[:surplus]:
            del self._entries[name]
        del self._order[:surplus]

    def entries(self, since: float, until: float) -> Iterator[HistoryEntry]:
        first, last = (bisect_right(self._order, moment, key=_TIME) for moment in (since, until))
        return reversed([self._entries[name] for _, name in self._order[first:last]])

    def last_periods(self) -> dict[Resolution, BillPeriod]:
        return {resolution: periods[-1] for resolution, periods in self._bill.items() if periods}

    def extend_bill(self, end: float | None, periods: Mapping[Resolution, BillPeriod]) -> bool:
        if end != self._end:
            return False
        for resolution, period in periods.items():
            kept = self._bill[resolution]
            if kept and kept[-1].start == period.start:
                kept.pop()
            kept.append(period)
            del kept[: -resolution.periods]
            self._end = period.end
        return True

    def bill_end(self) -> float | None:
        return self._end

    def periods(self, resolution: Resolution) -> list[BillPeriod]:
        return list(self._bill[resolution])
