"""The store and the mirror in memory, with the behaviour of the Redis scripts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from greenlet import getcurrent

from tidepack.model.base import encode
from tidepack.model.records import TYPES, Kind
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change, ChangeFeed, CommitGuards, CommitResult
from tidepack.simulation.autoscaler.history import MemoryHistory
from tidepack.simulation.clock import VirtualClock

_DECODERS: dict[Kind, Any] = {kind: msgspec.msgpack.Decoder(record) for kind, record in TYPES.items()}
_CHANGES_KEPT = 50_000
_MARKS_KEPT = 10_000  # before the expired ones are cleared out


class MemoryStore:
    def __init__(self, clock: VirtualClock) -> None:
        self._clock, self._epochs = clock, 0
        self.metrics: dict[str, float] = {}
        self.observers: list[Callable[[Kind, object], None]] = []  # each is told of every record that is put
        self.wipe()

    def wipe(self) -> None:
        """Loses everything, as a Redis that restarts without its data."""
        self._epochs += 1
        self.history = MemoryHistory()
        self.epoch, self.trusted = f"epoch-{self._epochs}", False
        self.records: dict[Kind, dict[str, object]] = {kind: {} for kind in Kind}
        self._changes: list[tuple[Kind, str, object]] = []
        self._position = 0
        self._touched: dict[str, int] = {}
        self._granted, self._numbers = Counter[str](), Counter[str]()
        self._leases: dict[str, tuple[float, object]] = {}  # the end of each, and the process that holds it
        self._shares: dict[str, Sequence[str]] = {}  # by lease
        self._marks: dict[str, float] = {}
        self._buckets: dict[str, tuple[float, float]] = {}

    def put(self, kind: Kind, key: str, value: object) -> None:
        if value is None:
            self.records[kind].pop(key, None)
        else:
            self.records[kind][key] = value
        self._changes.append((kind, key, value))
        for observer in self.observers:
            observer(kind, value)
        self._position += 1
        if len(self._changes) > 2 * _CHANGES_KEPT:
            del self._changes[:_CHANGES_KEPT]

    def read(self, epoch: str, position: int) -> ChangeFeed:
        if not self.trusted:
            return ChangeFeed("", 0, False, ())
        behind = self._position - position
        if epoch == self.epoch and behind <= len(self._changes):
            return ChangeFeed(epoch, self._position, False, self._changes[len(self._changes) - behind :])
        records = [(kind, key, value) for kind, values in self.records.items() for key, value in values.items()]
        return ChangeFeed(self.epoch, self._position, True, records)

    def commit(self, epoch: str, changes: Sequence[Change], guards: CommitGuards | None = None) -> CommitResult:
        self._check(epoch)
        since, reads, writes, grants = guards or CommitGuards()
        if (reads or grants) and self._holder("exclusive") not in (None, getcurrent()):
            return CommitResult("exclusive")
        if changed := next((change for change in changes if not self._as_expected(change)), None):
            return CommitResult(f"{changed.kind}:{changed.key}")
        if touched := next((name for name in reads if self._touched.get(name, 0) > since), ""):
            return CommitResult(touched)
        if over := next((g for g in grants if self._granted[g.key] + g.amount > g.ceiling), None):
            return CommitResult(f"limit:{over.key}")
        for change in changes:
            self.put(change.kind, change.key, _as_stored(change.kind, change.new))
        self._touched |= dict.fromkeys(writes, self._position)
        for grant in grants:
            self._granted[grant.key] += grant.amount
        return CommitResult()

    def apply(self, epoch: str, changes: Sequence[Change]) -> list[bool]:
        self._check(epoch)
        made = []
        for change in changes:
            made.append(self._as_expected(change))
            if made[-1]:
                self.put(change.kind, change.key, _as_stored(change.kind, change.new))
        return made

    def _check(self, epoch: str) -> None:
        if not self.trusted or epoch != self.epoch:
            raise OutageError("the mirror is stale or was rebuilt, so the change was not made")

    def _as_expected(self, change: Change) -> bool:
        stored = self.records[change.kind].get(change.key)
        return stored == change.old or stored == _as_stored(change.kind, change.old)

    def set_aside(self, kind: Kind, key: str) -> bool:
        """Every record here can be read, so there is never one to set aside."""
        return False

    def granted(self) -> dict[str, int]:
        return dict(self._granted)

    def share(self, lease: str, since: int, names: Sequence[str] = ()) -> set[str]:
        others = {held: own for held, own in self._shares.items() if held != lease and self._holder(held) is not None}
        self._shares = others | {lease: names}
        written = (name for name, position in self._touched.items() if position > since)
        return set(written if since < self._position else ()).union(*others.values())

    def _holder(self, name: str) -> object:
        end, holder = self._leases.get(name, (0, None))
        return holder if end > self._clock.time() else None

    @contextmanager
    def lease(self, name: str, seconds: float) -> Iterator[bool]:
        if self._holder(name) is not None:
            yield False
            return
        self._leases[name] = mine = self._clock.time() + seconds, getcurrent()
        try:
            yield True
        finally:
            if self._leases.get(name) is mine:
                del self._leases[name]

    def leased(self, names: Sequence[str]) -> list[bool]:
        return [self._holder(name) is not None for name in names]

    def first(self, names: Sequence[str], seconds: float) -> list[bool]:
        now, answers = self._clock.time(), []
        if len(self._marks) > _MARKS_KEPT:
            self._marks = {name: end for name, end in self._marks.items() if end > now}
        for name in names:
            answers.append(self._marks.get(name, 0) <= now)
            if answers[-1]:
                self._marks[name] = now + max(seconds, 0.001)
        return answers

    def take(self, bucket: str, burst: float, refill: float, amount: float = 1) -> float:
        now, amount = self._clock.time(), min(amount, burst)
        tokens, then = self._buckets.get(bucket, (burst, now))
        if (tokens := min(burst, tokens + (now - then) * refill)) < amount:
            return (amount - tokens) / refill
        self._buckets[bucket] = tokens - amount, now
        return 0

    def next_number(self, counter: str) -> int:
        self._numbers[counter] += 1
        return self._numbers[counter]

    def add_metrics(self, increments: Mapping[str, float]) -> None:
        for key, amount in increments.items():
            self.metrics[key] = self.metrics.get(key, 0) + amount

    def set_gauges(self, group: str, values: Mapping[str, float]) -> None:
        self.metrics |= values


def _as_stored(kind: Kind, value: object) -> object:
    """The round trip gives a reader the same types and order that it would get from Redis."""
    return None if value is None else _DECODERS[kind].decode(encode(value))


class MemoryMirror:
    """The watcher's side of the store, for one epoch."""

    def __init__(self, store: MemoryStore) -> None:
        self._store, self.epoch = store, store.epoch
        self._known: dict[Kind, dict[str, bytes]] = {kind: {} for kind in Kind}
        self.unsent: list[tuple[Kind, str, bytes]] = []

    def keys_of(self, kind: Kind) -> Iterable[str]:
        return self._known[kind].keys()

    def set(self, kind: Kind, key: str, value: bytes) -> bool:
        if self._known[kind].get(key, b"") == value:
            return False
        if value:
            self._known[kind][key] = value
        else:
            del self._known[kind][key]
        self.unsent.append((kind, key, value))
        return True

    def flush(self, trusted_for: float) -> None:
        """The simulated watcher never dies, so the trust does not run out between its heartbeats."""
        store = self._store
        if store.epoch != self.epoch:
            raise OutageError("the store has lost its data")
        for kind, key, value in self.unsent:
            store.put(kind, key, _DECODERS[kind].decode(value) if value else None)
            if kind is Kind.NODE_CLAIM and key in store.records[Kind.PLANNED]:
                store.put(Kind.PLANNED, key, None)
        self.unsent.clear()
        store.trusted = trusted_for > 0
