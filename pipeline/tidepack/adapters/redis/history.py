"""The history and the bill in Redis. Their keys belong to no epoch, so a rebuild of the mirror leaves them alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from tidepack.adapters.redis.connection import Keyspace
from tidepack.model.base import encode
from tidepack.model.history import (
    ENTRY_SECONDS,
    FORMAT,
    MAX_ENTRIES,
    RESOLUTIONS,
    BillPeriod,
    HistoryEntry,
    Resolution,
)

_PAGE = 1000
T = TypeVar("T", HistoryEntry, BillPeriod)


class RedisHistory:
    def __init__(self, keys: Keyspace, max_entries: int = MAX_ENTRIES) -> None:
        self._keys, self._prefix, self._max_entries = keys, keys.prefix, max_entries

    def record(self, entries: Sequence[HistoryEntry]) -> None:
        for start in range(0, len(entries), _PAGE):
            page = entries[start : start + _PAGE]
            # The first byte tells the script whether the entry may be replaced.
            fields = ((e.id, e.time, (b"?" if e.provisional else b"!") + encode(e)) for e in page)
            expired = max(entry.time for entry in page) - ENTRY_SECONDS
            self._keys.run("history", self._max_entries, expired, *(field for own in fields for field in own))

    def entries(self, since: float, until: float) -> Iterator[HistoryEntry]:
        with self._keys.reaching() as client:
            ids = client.zrevrangebyscore(self._prefix + "history:times", until, f"({since!r}")
            for start in range(0, len(ids), _PAGE):
                page = client.hmget(self._prefix + "history:entries", ids[start : start + _PAGE])
                yield from _decoded((stored[1:] for stored in page if stored), HistoryEntry)

    def last_periods(self) -> dict[Resolution, BillPeriod]:
        with self._keys.reaching() as client, client.pipeline(transaction=False) as pipeline:
            for resolution in RESOLUTIONS:
                pipeline.zrange(self._bill(resolution), -1, -1)
            found = zip(RESOLUTIONS, pipeline.execute(), strict=True)
        return {resolution: period for resolution, stored in found for period in _decoded(stored, BillPeriod)}

    def extend_bill(self, end: float | None, periods: Mapping[Resolution, BillPeriod]) -> bool:
        new_end = max(period.end for period in periods.values())
        fields = (field for r, p in periods.items() for field in (r.seconds, r.periods, p.start, encode(p)))
        return bool(self._keys.run("bill", "" if end is None else end, new_end, *fields))

    def bill_end(self) -> float | None:
        with self._keys.reaching() as client, suppress(TypeError, ValueError):
            return float(client.get(self._prefix + "bill:end"))
        return None

    def periods(self, resolution: Resolution) -> list[BillPeriod]:
        with self._keys.reaching() as client:
            return list(_decoded(client.zrange(self._bill(resolution), 0, -1), BillPeriod))

    def _bill(self, resolution: Resolution) -> str:
        return f"{self._prefix}bill:{resolution.seconds}"


def _decoded(values: Iterable[bytes], kind: type[T]) -> Iterator[T]:
    """A value that is damaged, or of a later format, must not hide the rest."""
    decoder = msgspec.msgpack.Decoder(kind)
    for stored in values:
        with suppress(ValueError):
            if (value := decoder.decode(stored)).format == FORMAT:
                yield value
