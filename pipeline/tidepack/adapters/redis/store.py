"""Records, leases, buckets and metrics in Redis."""

import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, groupby, repeat
from typing import Any

import msgspec

from tidepack.adapters.redis.codec import Codec
from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.history import RedisHistory
from tidepack.model.assignments import Confirmation
from tidepack.model.base import digest
from tidepack.model.records import MIRRORED, Kind
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change, ChangeFeed, CommitGuards, CommitResult

_PAGE = 5000
_GAUGE_SECONDS = 300
_GAUGE_GROUPS = "sweep", "reap", "account"
_SET_ASIDE_SECONDS = 600  # also the least time between two rebuilds of the mirror for the same bytes
_KINDS: dict[str, Kind] = {kind: kind for kind in Kind}
_OF_PODS = frozenset((Kind.POD, Kind.ASSIGNMENT))
_Run = tuple[str, Sequence[str], bytes]  # a kind, and the keys that have this value
_PAGE_HEADER = msgspec.msgpack.Decoder(tuple[list[str], list[str], list[int], list[int]])


class RedisStore:
    def __init__(self, keys: Keyspace) -> None:
        self.keys, self._prefix = keys, keys.prefix
        self._tokens: dict[tuple[int, str], str] = {}
        self._codec = Codec()
        self.history = RedisHistory(keys)

    def read(self, epoch: str, position: int) -> ChangeFeed:
        if epoch and (changes := self._changes(epoch, position)):
            return ChangeFeed(epoch, changes[0], False, self._decoded(_without_superseded(changes[1])))
        # Scanned while it changes; replaying those changes afterwards makes the copy whole.
        found, position, _ = self.keys.run("read", 0, 0)
        if epoch := found.decode():
            records: list[_Run] = [(kind, (key,), value) for kind in Kind for key, value in self.keys.scan(kind)]
            if changes := self._changes(epoch, position):
                return ChangeFeed(epoch, changes[0], True, self._decoded(records + changes[1]))
        return ChangeFeed("", 0, False, ())

    def trusted_epoch(self) -> str:
        return str(self.keys.run("read", 0, 0)[0].decode())

    def _changes(self, epoch: str, position: int) -> tuple[int, list[_Run]] | None:
        changes: list[_Run] = []
        mode = ""
        while True:
            found, last, reached, *listed = self.keys.run("read", position, _PAGE, mode)
            if found.decode() != epoch or reached == position != last:
                return None
            if (pages := self._with_large_pages(epoch, listed)) is None:
                mode = "unpaged"
                continue
            for header, values in pages:
                changes += _runs(header, values)
            if (position := reached) == last:
                return position, changes

    def _with_large_pages(self, epoch: str, pages: list[Any]) -> list[Any] | None:
        """Fetches the pages that are given by id. None if one has been dropped since it was listed."""
        if not (ids := [page for page in pages if isinstance(page, bytes)]):
            return pages
        with self.keys.reaching() as client:
            entries = client.xrange(f"{self._prefix}pages:{epoch}:large", ids[0], ids[-1])
        large = {place: (fields[b"header"], fields[b"values"]) for place, fields in entries}
        if not large.keys() >= set(ids):
            return None
        return [large[page] if isinstance(page, bytes) else page for page in pages]

    def commit(self, epoch: str, changes: Sequence[Change], guards: CommitGuards | None = None) -> CommitResult:
        since, reads, writes, grants = guards or CommitGuards()
        # Amounts go as text, since Lua's JSON would round large ones.
        stated = msgspec.json.encode([since, reads, writes, [list(map(str, grant)) for grant in grants]])
        token = self._tokens.get((threading.get_ident(), "exclusive"), "")
        return CommitResult(_trusted(self.keys.run("commit", epoch, token, stated, *self._flat(changes))).decode())

    def apply(self, epoch: str, changes: Sequence[Change]) -> list[bool]:
        pages = (changes[start : start + _PAGE] for start in range(0, len(changes), _PAGE))
        return [bool(made) for page in pages for made in _trusted(self.keys.run("apply", epoch, *self._flat(page)))]

    def _decoded(self, records: list[_Run]) -> Iterator[tuple[Kind, str, object]]:
        """A kind that a newer release added is skipped."""
        return chain.from_iterable(
            zip(repeat(kind), keys, repeat(self._codec.decode(kind, keys, stored)))
            for name, keys, stored in records
            if (kind := _KINDS.get(name))
        )

    def _flat(self, changes: Sequence[Change]) -> Iterator[str | bytes]:
        for (kind, (old, new), confirmation), alike in groupby(changes, self._effect):
            yield from (kind.value, msgspec.msgpack.encode([change.key for change in alike]), old, new)
            yield msgspec.json.encode(confirmation) if confirmation else b""

    def _effect(self, change: Change) -> tuple[Kind, tuple[bytes, bytes], Confirmation | None]:
        return change.kind, self._codec.encode(change), change.confirmation

    def set_aside(self, kind: Kind, key: str) -> bool:
        stored = self._codec.unreadable(kind, key)
        name = f"{self._prefix}set-aside:{kind}:{key}:{digest(stored)}"
        with self.keys.reaching() as client:
            first = bool(stored and client.set(name, stored, nx=True, ex=_SET_ASIDE_SECONDS))
            if first and kind in MIRRORED:
                client.hdel(self._prefix + "meta", "watcher")  # a watcher that is fenced off lists everything again
        return first

    def granted(self) -> dict[str, int]:
        with self.keys.reaching() as client:
            return {key.decode(): int(total) for key, total in client.hgetall(self._prefix + "granted").items()}

    def share(self, lease: str, since: int, names: Sequence[str] = ()) -> set[str]:
        others, written = self.keys.run("share", lease, since, msgspec.json.encode(names) if names else "")
        return {name.decode() for name in written}.union(*map(msgspec.json.decode, others))

    @contextmanager
    def lease(self, name: str, seconds: float) -> Iterator[bool]:
        token, mine = secrets.token_hex(8), (threading.get_ident(), name)
        with self.keys.reaching() as client:
            held = client.set(f"{self._prefix}lease:{name}", token, nx=True, px=int(seconds * 1000))
        if not held:
            yield False
            return
        self._tokens[mine] = token
        try:
            yield True
        finally:
            del self._tokens[mine]
            with suppress(OutageError):  # it runs out by itself
                self.keys.run("unlock", name, token)

    def leased(self, names: Sequence[str]) -> list[bool]:
        with self.keys.reaching() as client:
            return (
                [bool(token) for token in client.mget(f"{self._prefix}lease:{name}" for name in names)] if names else []
            )

    def first(self, names: Sequence[str], seconds: float) -> list[bool]:
        with self.keys.reaching() as client, client.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.set(f"{self._prefix}asked:{name}", 1, nx=True, px=max(int(seconds * 1000), 1))
            return [bool(first) for first in pipeline.execute()]

    def take(self, bucket: str, burst: float, refill: float, amount: float = 1) -> float:
        return float(self.keys.run("take", bucket, burst, refill, min(amount, burst)))

    def next_number(self, counter: str) -> int:
        with self.keys.reaching() as client:
            return int(client.hincrby(self._prefix + "numbers", counter))

    def add_metrics(self, increments: Mapping[str, float]) -> None:
        with self.keys.reaching() as client, client.pipeline(transaction=False) as pipeline:
            for key, amount in increments.items():
                pipeline.hincrbyfloat(self._prefix + "metrics", key, float(amount))
            pipeline.execute()

    def set_gauges(self, group: str, values: Mapping[str, float]) -> None:
        with self.keys.reaching() as client:
            client.set(f"{self._prefix}gauges:{group}", msgspec.json.encode(values), ex=_GAUGE_SECONDS)

    def metrics(self) -> dict[str, float]:
        with self.keys.reaching() as client:
            values = {key.decode(): float(value) for key, value in client.hgetall(self._prefix + "metrics").items()}
            for stored in filter(None, client.mget(f"{self._prefix}gauges:{group}" for group in _GAUGE_GROUPS)):
                values |= msgspec.json.decode(stored)
        return values

    def confirmations(self, after: str = "0") -> list[tuple[str, Confirmation]]:
        """One page, oldest first, each with its place in the stream."""
        with self.keys.reaching() as client:
            return _confirmations(client.xrange(self._prefix + "confirmations", f"({after}", count=_PAGE))

    def last_confirmation(self) -> str:
        with self.keys.reaching() as client:
            newest = client.xrevrange(self._prefix + "confirmations", count=1)
        return str(newest[0][0].decode()) if newest else "0"

    def all_confirmations(self) -> Iterator[Confirmation]:
        after = "0"
        while page := self.confirmations(after):
            after = page[-1][0]
            yield from (confirmed for _, confirmed in page)


def _runs(header: bytes, values: bytes) -> Iterator[_Run]:
    """Reads a page, as `page_of` in common.lua writes it."""
    keys, kinds, ends, sizes = _PAGE_HEADER.decode(header)
    start = offset = 0
    for kind, end, size in zip(kinds, ends, sizes, strict=True):
        yield kind, keys[start:end], values[offset : offset + size]
        start, offset = end, offset + size


def _without_superseded(changes: list[_Run]) -> list[_Run]:
    """A pod changes several times as it starts, and a worker that reads seldom needs only its last state."""
    kept, seen = [], set()
    for run in reversed(changes):
        kind, keys, _ = run
        if len(keys) == 1 and kind in _OF_PODS:
            if (kind, keys[0]) in seen:
                continue
            seen.add((kind, keys[0]))
        kept.append(run)
    return kept[::-1]


def _confirmations(entries: Any) -> list[tuple[str, Confirmation]]:
    found = []
    for place, fields in entries:
        with suppress(KeyError, ValueError):  # an entry that someone else wrote must not hide the rest
            found.append((place.decode(), msgspec.json.decode(fields[b"json"], type=Confirmation)))
    return found


def _trusted(reply: Any) -> Any:
    if reply is None or reply is False:
        raise OutageError("the mirror is stale or was rebuilt, so the change was not made")
    return reply
