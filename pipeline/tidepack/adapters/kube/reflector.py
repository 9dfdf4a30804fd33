"""Lists and watches one kind of object, and reduces each to a record."""

import queue
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
import structlog
import urllib3

from tidepack.adapters.kube.client import Client, ExpiredError, NotFoundError
from tidepack.adapters.kube.discovery import Discovery
from tidepack.manifests.common import Metadata, Object, Source, decode
from tidepack.manifests.kinds import OPTIONAL, PAUSE_CONFIG_MAP, RESOURCES, Resource
from tidepack.model.base import InputError
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.ports.errors import BusyError, OutageError, RefusedError

log = structlog.get_logger()
_WATCH_SECONDS = 60  # then it is opened again, which bounds how long a dead connection can look quiet
ABSENT_SECONDS = 10  # between looks for a CRD or a permission that is missing


class Reduced(NamedTuple):
    key: str
    value: object  # None once it is gone or no longer counts
    problem: str = ""


class Update(NamedTuple):
    kind: Kind
    objects: list[Reduced]
    listed: set[str] | None = None  # at the end of a list: all the keys that there are
    current: bool | None = None  # whether the watch is running, when that changes
    problem: str | None = None  # why the kind cannot be read; empty once it can
    failed: bool = False  # `listed` is empty only because of a 403 or a 404, which may pass


class Change(NamedTuple):
    """An Update without its kind."""

    objects: list[Reduced]
    listed: set[str] | None = None
    current: bool | None = None
    problem: str | None = None
    failed: bool = False


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class ListWatch(threading.Thread, ABC):
    """Lists a collection and then watches it. It resumes a dropped watch, and lists again if that is too late."""

    def __init__(self, client: Client, resource: Resource, namespace: str = "", selector: str = "") -> None:
        super().__init__(name=f"watch-{resource.plural}", daemon=True)
        self._client, self._resource = client, resource
        self._path, self._selector = resource.path(namespace), selector
        self._version = ""
        self._stopped = threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None

    @abstractmethod
    def _report(self, change: Change) -> None:
        """It is called on this thread."""

    def _on_failure(self, error: Exception) -> float | None:
        """Returns the seconds until the next try, or None for the usual backoff."""
        self._report(Change([], current=False))
        return None

    def _rest(self, error: Exception, seconds: float) -> None:
        self._stopped.wait(seconds)

    def stop(self) -> None:
        self._stopped.set()
        if self._response:
            with suppress(OSError, ValueError, RuntimeError):  # it may have just ended
                self._response.shutdown()

    def run(self) -> None:
        failures = 0
        while not self._stopped.is_set():
            try:
                if not self._version:
                    self._list()
                self._watch()
                failures = 0
            except ExpiredError:
                self._version = ""
                self._report(Change([], current=False))
            except (OutageError, urllib3.exceptions.HTTPError, OSError, msgspec.DecodeError) as error:
                if not self._stopped.is_set():
                    failures = min(failures + 1, 10)
                    backoff = random.uniform(0.5, 1) * min(0.2 * 2**failures, 3)
                    self._rest(error, self._on_failure(error) or backoff)

    def _list(self) -> None:
        listed: set[str] = set()
        for page in self._client.pages(self._path, fieldSelector=self._selector):
            objects = [reduce(self._resource, item, decode(item, Object).metadata) for item in page.items or ()]
            listed.update(reduced.key for reduced in objects)
            self._report(Change(objects))
        self._version = page.metadata.resource_version
        self._report(Change([], listed, problem=""))

    def _watch(self) -> None:
        query = {"resourceVersion": self._version, "fieldSelector": self._selector, "allowWatchBookmarks": "true"}
        response = self._client.watch(self._path, _WATCH_SECONDS + 10, timeoutSeconds=_WATCH_SECONDS, **query)
        self._response = response
        try:
            self._report(Change([], current=True))
            for lines in _lines(response):
                if self._stopped.is_set():
                    return
                self._take(lines)
        finally:
            self._response = None
            response.close()

    def _take(self, lines: Iterable[bytes]) -> None:
        objects = []
        try:
            for line in lines:
                event = msgspec.json.decode(line, type=_Event)
                if event.type == "ERROR":
                    status = msgspec.json.decode(event.object, type=_Status)
                    # A version from the future means that etcd was restored; only a new list can follow that.
                    gone = status.code == 410 or "Too large resource version" in status.message
                    raise ExpiredError(status.message) if gone else BusyError(status.message)
                meta = decode(event.object, Object).metadata
                self._version = meta.resource_version
                if event.type == "DELETED":
                    objects.append(Reduced(self._resource.key(meta), None))
                elif event.type != "BOOKMARK":
                    objects.append(reduce(self._resource, event.object, meta))
        finally:
            self._report(Change(objects))


def reduce(resource: Resource, source: Source, meta: Metadata) -> Reduced:
    key = resource.key(meta)
    try:
        value = resource.read(source)
    except Exception as error:  # one bad object must never stop the others
        return Reduced(key, None, str(error) if isinstance(error, InputError) else f"cannot be read: {error!r}")
    # A node's version changes with every heartbeat of its kubelet; the mirror has no use for it.
    return Reduced(key, msgspec.structs.replace(value, version="") if isinstance(value, Node) else value)


class Reflector(ListWatch):
    """Feeds the mirror."""

    def __init__(
        self,
        client: Client,
        kind: Kind,
        namespace: str,
        updates: "queue.Queue[Update]",
        discovery: Discovery | None = None,
    ) -> None:
        scope = (namespace, f"metadata.name={PAUSE_CONFIG_MAP}") if kind is Kind.PAUSE else ()
        super().__init__(client, RESOURCES[kind], *scope)
        self._kind, self._updates, self._discovery = kind, updates, discovery

    def _report(self, change: Change) -> None:
        while change != Change([]) and not self._stopped.is_set():  # a bookmark need not wake the watcher
            with suppress(queue.Full):
                return self._updates.put(Update(self._kind, *change), timeout=0.5)
        return None

    def _on_failure(self, error: Exception) -> float | None:
        listed: set[str] | None = set()
        if self._kind in OPTIONAL and isinstance(error, NotFoundError):  # its CRD is not installed
            problem = ""
        elif self._kind is Kind.KARPENTER_POOL:
            listed, problem = None, f"Karpenter's pools cannot be listed, so the last known count: {error}"
        elif self._kind in OPTIONAL and isinstance(error, RefusedError):
            problem = f"The watcher may not read {self._resource.plural}. Upgrade the chart's RBAC: {error}"
        else:
            log.warning("watch failed", kind=self._kind, error=str(error))
            return super()._on_failure(error)
        self._version = ""
        self._report(Change([], listed, current=True, problem=problem, failed=listed is not None))
        return ABSENT_SECONDS

    def _rest(self, error: Exception, seconds: float) -> None:
        if self._discovery and self._kind in OPTIONAL and isinstance(error, NotFoundError):
            self._discovery.wait_for(self._resource.api_version, self._stopped)
        else:
            super()._rest(error, seconds)


def _lines(response: urllib3.BaseHTTPResponse) -> Iterator[list[bytes]]:
    """As many whole lines as have arrived."""
    rest = b""
    while chunk := response.read1(1 << 18):
        *lines, rest = (rest + chunk).split(b"\n")
        yield lines
