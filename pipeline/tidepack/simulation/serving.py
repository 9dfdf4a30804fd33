"""Serves a simulated cluster and its cloud over HTTP, on the wall clock. All of their state lives on one thread."""

import asyncio
import gc
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import msgspec
import structlog

from tidepack.manifests.common import Document
from tidepack.model.catalog import Catalog
from tidepack.simulation.apiserver.server import ApiServer, Request
from tidepack.simulation.apiserver.storage import StatusError, merged
from tidepack.simulation.clock import WallClock
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.connection import Connection, HttpRequest
from tidepack.simulation.scenario import Timings

log = structlog.get_logger()
T = TypeVar("T")
# Somebody is waiting, so nodes boot in seconds, and the control plane is hardly held back by its rate limits.
QUICK = Timings(boot_seconds=1, node_ready_seconds=0.8, scheduler_qps=1000, controller_qps=2000)
_LONGEST_PAUSE = 0.02  # seconds; a request can schedule something while the clock waits for its next event
_WRITE_SECONDS = 0.02  # between two writes to a watch, so that a burst comes in few, large pieces
_HISTORY = 20_000  # events kept for each collection; an older watch gets a 410


class _WatchCache:
    """The recent events of one collection, and the watches that wait for more."""

    def __init__(self, api: ApiServer, plural: str, loop: asyncio.AbstractEventLoop) -> None:
        self._watches: set[Connection] = set()
        self._unsent: list[bytes] = []
        self._api, self._oldest, self._loop = api, api.version, loop
        self._history: deque[tuple[int, bytes]] = deque()
        api[plural].observers.append(self._observe)

    def watch(self, connection: Connection, version: int, seconds: float) -> None:
        if not self._oldest <= version <= self._api.version:
            raise StatusError(410, "too old resource version")
        self._write()
        connection.begin_stream()
        connection.write(b"".join(line for written, line in self._history if written > version))
        self._watches.add(connection)
        self._loop.call_later(seconds, self._end, connection)

    def _end(self, connection: Connection) -> None:
        self._write()
        self._watches.discard(connection)
        connection.end_stream()

    def _write(self) -> None:
        lines, self._unsent = b"".join(self._unsent), []
        for watch in self._watches:
            watch.write(lines)

    def _observe(self, old: Document | None, new: Document | None) -> None:
        change = "DELETED" if new is None else "MODIFIED" if old else "ADDED"
        document = new or merged(old, {"metadata": {"resourceVersion": str(self._api.version)}})
        line = msgspec.json.encode({"type": change, "object": document}) + b"\n"
        self._history.append((self._api.version, line))
        if len(self._history) > _HISTORY:
            self._oldest = self._history.popleft()[0]
        if not self._unsent:
            self._loop.call_later(_WRITE_SECONDS, self._write)
        self._unsent.append(line)


class Simulator:
    """It serves inside its `with` block, and the cluster is reached through `ask`."""

    def __init__(
        self, catalog: Catalog, timings: Timings = QUICK, seed: int = 0, address: str = "127.0.0.1", port: int = 0
    ) -> None:
        self._socket = socket.create_server((address, port))
        self.url = f"http://{address}:{self._socket.getsockname()[1]}"
        self._clock = WallClock()
        self._cluster = SimulatedCluster(self._clock, catalog, timings, seed)
        self._cluster.api.request_hooks.append(self._on_request)
        self._caches: dict[str, _WatchCache] = {}
        self._loop = asyncio.new_event_loop()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=lambda: self._loop.run_until_complete(self._serve()), daemon=True)

    def __enter__(self) -> "Simulator":
        # Its objects are many and long-lived, so Python's usual search for cycles would take a fifth of its time.
        self._thresholds = gc.get_threshold()
        gc.set_threshold(50_000, 20, 100)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopping.set()
        self._thread.join(5)
        gc.set_threshold(*self._thresholds)

    def ask(self, question: Callable[[SimulatedCluster], T]) -> T:
        """Reads or changes the simulation from another thread."""

        async def answer() -> T:
            return question(self._cluster)

        return asyncio.run_coroutine_threadsafe(answer(), self._loop).result(60)

    async def _serve(self) -> None:
        connections: set[Connection] = set()
        server = await self._loop.create_server(lambda: Connection(self._handle, connections), sock=self._socket)
        while not self._stopping.is_set():
            started = time.thread_time()
            self._clock.catch_up()
            # A scheduler with a backlog is never idle, and must leave most of the time to the requests.
            rest = 4 * (time.thread_time() - started)
            await asyncio.sleep(min(max(self._clock.next_event - self._clock.time(), rest), _LONGEST_PAUSE))
        server.close()
        for connection in list(connections):
            connection.transport.abort()
        await asyncio.sleep(0)  # the sockets are closed in the loop's next turn

    def _on_request(self, request: Request) -> None:
        if request.method == "GET" and not request.key:  # a watch may follow, from the version of this list
            self._cache(request.plural)

    def _cache(self, plural: str) -> _WatchCache:
        if plural not in self._caches:
            self._caches[plural] = _WatchCache(self._cluster.api, plural, self._loop)
        return self._caches[plural]

    def _handle(self, request: HttpRequest, connection: Connection) -> None:
        method, path, query, body = request
        try:
            if "watch" in query:
                cache = self._cache(path.rpartition("/")[2])
                cache.watch(connection, int(query["resourceVersion"]), float(query["timeoutSeconds"]))
            else:
                reply = self._cluster.handle(method, path, msgspec.json.decode(body) if body else {}, query)
                connection.reply(200, msgspec.json.encode(reply))
        except StatusError as error:
            _refuse(connection, error.code, str(error))
        except Exception as error:  # one request must not end the others
            log.exception("the simulator failed on a request", method=method, path=path)
            _refuse(connection, 500, repr(error))


def _refuse(connection: Connection, code: int, message: str) -> None:
    connection.reply(code, msgspec.json.encode({"kind": "Status", "code": code, "message": message}))
