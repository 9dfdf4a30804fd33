"""Several watches as one stream of changes, each with the time at which it arrived."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec

from tidepack.adapters.kube.client import Client, Page
from tidepack.adapters.kube.reflector import Change, ListWatch
from tidepack.manifests.kinds import Resource


def check_access(client: Client, resource: Resource) -> None:
    """Raises what a list or a watch of the resource would raise, and NotFoundError if its API is not installed."""
    # Every user may ask this, whereas a list without permission is refused whether or not the API exists.
    client.call("GET", resource.path().removesuffix(f"/{resource.plural}"))
    listing = msgspec.json.decode(client.call("GET", resource.path(), limit=1), type=Page)
    version = listing.metadata.resource_version
    client.watch(resource.path(), 30, resourceVersion=version).close()


class _Watch(ListWatch):
    def __init__(self, client: Client, resource: Resource, deliver: Callable[[Resource, Change], None]) -> None:
        super().__init__(client, resource)
        self._deliver = deliver

    def _report(self, change: Change) -> None:
        self._deliver(self._resource, change)


class Watches:
    """The client must have had a reply already, which tells the API server's time."""

    def __init__(self, client: Client, resources: Iterable[Resource]) -> None:
        origin = client.clock_origin()
        # The wall clock, unlike the monotonic one, goes on while a laptop sleeps.
        self._skew = 0 if origin is None else origin + time.monotonic() - time.time()
        self._latest, self._lock = 0.0, threading.RLock()
        self._changes: queue.SimpleQueue[tuple[float, Resource, Change]] = queue.SimpleQueue()
        self._watches = [_Watch(client, resource, self._deliver) for resource in resources]

    def __enter__(self) -> "Watches":
        for watch in self._watches:
            watch.start()
        return self

    def __exit__(self, *_: object) -> None:
        for watch in self._watches:
            watch.stop()

    def now(self) -> float:
        """The API server's time. It never goes back."""
        with self._lock:
            self._latest = max(self._latest, time.time() + self._skew)
            return self._latest

    def _deliver(self, resource: Resource, change: Change) -> None:
        with self._lock:  # so that the queue is in order of time
            self._changes.put((self.now(), resource, change))

    def take(self, timeout: float) -> Iterator[tuple[float, Resource, Change]]:
        """The changes that have arrived. If there is none, it waits that long for one."""
        with suppress(queue.Empty):
            for _ in range(max(self._changes.qsize(), 1)):
                yield self._changes.get(timeout=timeout)
