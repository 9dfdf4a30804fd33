"""A worker's own copy of the store. It applies changes, so that a task does not cost a read of the cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter

from tidepack.model.records import RESTORED
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Store, Unreadable
from tidepack.state.cluster import ClusterState

_KIND_AND_VALUE, _KEY = itemgetter(0, 2), itemgetter(1)


class NotReadyError(OutageError):
    """The mirror cannot be trusted now, so nothing may be decided from it."""


class ClusterView:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._state = ClusterState(live=True)
        self.epoch, self.position = "", 0  # other threads read these without the lock
        self._whole = False
        self._reads = self._last_good_read = 0

    @contextmanager
    def current(self, *, restoring: bool = False) -> Iterator[ClusterState]:
        """Up to date, and unchanging inside the block. Threads share it, so do no slow I/O there."""
        reads = self._reads
        with self._lock:
            # A read that another thread began while this one waited for the lock is as fresh as its own would be.
            if self._last_good_read <= reads or self._last_good_read != self._reads:
                self._catch_up()
            if not restoring and RESTORED not in self._state.notes:
                raise NotReadyError("the pods' assignments are being restored")
            yield self._state

    @contextmanager
    def last_read(self) -> Iterator[ClusterState]:
        """Costs no round trip, but may be out of date: act on it only by compare-and-set."""
        with self._lock:
            yield self._state if self._whole else ClusterState(live=True)

    def _catch_up(self) -> None:
        self._reads += 1
        feed = self._store.read(self.epoch if self._whole else "", self.position)
        if not feed.epoch:
            raise NotReadyError("no watcher is keeping the mirror up to date")
        self._whole = False  # if applying fails half-way, the next read starts afresh
        if feed.complete:
            self._state = ClusterState(live=True)
        unreadable = self._state.unreadable
        for (kind, value), alike in groupby(feed.records, _KIND_AND_VALUE):
            keys = list(map(_KEY, alike))
            if isinstance(value, Unreadable):
                unreadable.update({(kind, key): value.problem for key in keys})
                value = None
            elif unreadable:
                for key in keys:
                    unreadable.pop((kind, key), None)
            self._state.set_all(kind, keys, value)
        self.epoch, self.position, self._whole = feed.epoch, feed.position, True
        self._last_good_read = self._reads
