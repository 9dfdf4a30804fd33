"""A worker's own copy of the store. It applies changes, so that a task does not cost a read of the cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tidepack.model.records import RESTORED
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Store, Unreadable
from tidepack.state.cluster import ClusterState


class NotReadyError(OutageError):
    """The mirror cannot be trusted now, so nothing may be decided from it."""


class ClusterView:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._state = ClusterState(live=True)
        self.epoch, self.position = "", 0  # other threads read these without the lock
        self._whole = False

    @contextmanager
    def current(self, *, restoring: bool = False) -> Iterator[ClusterState]:
        """Up to date, and unchanging inside the block. Threads share it, so do no slow I/O there."""
        with self._lock:
            feed = self._store.read(self.epoch if self._whole else "", self.position)
            if not feed.epoch:
                raise NotReadyError("no watcher is keeping the mirror up to date")
            self._whole = False  # if applying fails half-way, the next read starts afresh
            if feed.complete:
                self._state = ClusterState(live=True)
            unreadable = self._state.unreadable
            for kind, key, value in feed.records:
                if isinstance(value, Unreadable):
                    unreadable[kind, key], value = value.problem, None
                elif unreadable:
                    unreadable.pop((kind, key), None)
                self._state.set(kind, key, value)
            self.epoch, self.position, self._whole = feed.epoch, feed.position, True
            if not restoring and RESTORED not in self._state.notes:
                raise NotReadyError("the pods' assignments are being restored")
            yield self._state
