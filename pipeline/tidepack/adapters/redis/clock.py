"""One clock for all of tidepack's processes, whatever their machines' clocks say.

It is the API server's, so that our timestamps can be compared with those that it puts on objects. Workers read it
as Redis's time plus an offset, which the leading watcher measures.
"""

import math
import time
from collections import deque
from contextlib import suppress

from tidepack.adapters.redis.connection import Keyspace
from tidepack.ports.errors import OutageError

_FIELD = "clock-offset"
_READ_SECONDS = 5  # between two readings; the monotonic clock carries on from the last
_SLOWEST_READING = 0.25
_STEP_SECONDS = 60  # longer than a change of the leading watcher takes
_TOLERANCE = 2  # seconds; the API server states its time in whole seconds


class ClusterClock:
    def __init__(self, keys: Keyspace) -> None:
        self._keys = keys
        self._origin: float | None = None  # the cluster's time when our monotonic clock was at zero
        self._next_reading = 0.0
        self._offset = 0.0  # as it was when the origin was last set
        self._stepped = math.inf  # when Redis's clock was first seen to have jumped
        self._samples: deque[float] = deque(maxlen=5)

    def time(self) -> float:
        if self._origin is None:
            redis_origin, self._offset, _ = self._read()
            self._origin = redis_origin + self._offset
        elif time.monotonic() > self._next_reading:
            with suppress(OutageError):
                redis_origin, offset, took = self._read()
                if took < _SLOWEST_READING and not self._is_new_step(redis_origin + offset - self._origin, offset):
                    self._origin, self._offset, self._stepped = redis_origin + offset, offset, math.inf
        return self._origin + time.monotonic()

    def _is_new_step(self, jump: float, offset: float) -> bool:
        """A jump that the watcher did not make is Redis's own. The watcher is given time to correct it."""
        if abs(jump) <= _TOLERANCE or offset != self._offset:
            return False
        self._stepped = min(self._stepped, time.monotonic())
        return time.monotonic() < self._stepped + _STEP_SECONDS

    def sleep(self, seconds: float, /) -> None:
        time.sleep(seconds)

    def follow(self, api_server_origin: float) -> None:
        """Sets the clock of all processes. The argument is the API server's time less our monotonic clock's."""
        redis_origin, offset, took = self._read()
        self._samples.append(api_server_origin)
        if took >= _SLOWEST_READING:
            return
        # A reply that was slow to arrive makes the server's clock look slow, so the highest sample is the best.
        best = max(self._samples) - redis_origin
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
