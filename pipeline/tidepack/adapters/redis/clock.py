"""One clock for all of tidepack's processes, whatever their machines' clocks say.

It is the API server's, so that our timestamps can be compared with those that it puts on objects. Workers read it
as Redis's time plus an offset, which the leading watcher measures.
"""

import time
from collections import deque
from contextlib import suppress

from tidepack.adapters.redis.connection import Keyspace
from tidepack.ports.errors import OutageError

_FIELD = "clock-offset"
_READ_SECONDS = 5  # between two readings; the monotonic clock carries on from the last
_SLOWEST_READING = 0.25
_TOLERANCE = 2  # seconds; the API server states its time in whole seconds


class ClusterClock:
    def __init__(self, keys: Keyspace) -> None:
        self._keys = keys
        self._origin: float | None = None  # the cluster's time when our monotonic clock was at zero
        self._next_reading = 0.0
        self._samples: deque[float] = deque(maxlen=5)

    def time(self) -> float:
        if self._origin is None:
            self._origin = sum(self._read()[:2])
        elif time.monotonic() > self._next_reading:
            with suppress(OutageError):
                redis_origin, offset, took = self._read()
                self._origin = redis_origin + offset if took < _SLOWEST_READING else self._origin
        return self._origin + time.monotonic()

    def sleep(self, seconds: float, /) -> None:
        time.sleep(seconds)

    def follow(self, api_server_origin: float) -> None:
        """Sets the clock of all processes. The argument is the API server's time less our monotonic clock's."""
        redis_origin, offset, took = self._read()
        if took < _SLOWEST_READING:
            self._samples.append(api_server_origin - redis_origin)
        # A reply that was slow to arrive makes the server's clock look slow, so the highest sample is the best.
        best = max(self._samples, default=offset)
        if abs(best - offset) > _TOLERANCE:
            with self._keys.reaching() as client:
                client.hset(self._keys.prefix + "meta", _FIELD, best if abs(best) > _TOLERANCE else 0)

    def _read(self) -> tuple[float, float, float]:
        """Redis's time less our monotonic clock's, the stored offset, and how long the reading took."""
        started = time.monotonic()
        self._next_reading = started + _READ_SECONDS
        with self._keys.reaching() as client, client.pipeline(transaction=False) as pipeline:
            (seconds, microseconds), offset = pipeline.time().hget(self._keys.prefix + "meta", _FIELD).execute()
        ended = time.monotonic()
        return seconds + microseconds / 1e6 - ended, float(offset or 0), ended - started
