"""Serves a simulated cluster and its cloud over HTTP, on the wall clock. All of their state lives on one thread."""

import asyncio
import gc
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from tidepack.manifests.common import Document
from tidepack.model.catalog import Catalog
from tidepack.simulation.apiserver.server import ApiServer, Request
from tidepack.simulation.apiserver.storage import StatusError, merged
from tidepack.simulation.clock import WallClock
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.scenario import Timings

T = TypeVar("T")
# Somebody is waiting, so nodes boot in seconds, and the control plane is hardly held back by its rate limits.
QUICK = Timings(boot_seconds=1, node_ready_seconds=0.8, scheduler_qps=1000, controller_qps=2000)
_LONGEST_PAUSE = 0.02  # seconds; a request can schedule something while the clock waits for its next event
_HISTORY = 20_000  # events kept for each collection; an older watch gets a 410


class _WatchCache:
    """The recent events of one collection, and the watches that wait for more."""

    def __init__(self, api: ApiServer, plural: str) -> None:
        self.watches: set[asyncio.Queue[bytes]] = set()
        self._api, self._oldest = api, api.version
        self._history: deque[tuple[int, bytes]] = deque()
        api[plural].observers.append(self._observe)

    def since(self, version: int) -> bytes:
        if not self._oldest <= version <= self._api.version:
            raise StatusError(410, "too old resource version")
        return b"".join(line for written, line in self._history if written > version)

    def _observe(self, old: Document | None, new: Document | None) -> None:
        change = "DELETED" if new is None else "MODIFIED" if old else "ADDED"
        document = new or merged(old, {"metadata": {"resourceVersion": str(self._api.version)}})
        line = msgspec.json.encode({"type": change, "object": document}) + b"\n"
        self._history.append((self._api.version, line))
        if len(self._history) > _HISTORY:
            self._oldest = self._history.popleft()[0]
        for watch in self.watches:
            watch.put_nowait(line)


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
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        while not self._stopping.is_set():
            started = time.thread_time()
            self._clock.catch_up()
            # A scheduler with a backlog is never idle, and must leave most of the time to the requests.
            rest = 4 * (time.thread_time() - started)
            await asyncio.sleep(min(max(self._clock.next_event - self._clock.time(), rest), _LONGEST_PAUSE))
        await runner.cleanup()

    def _on_request(self, request: Request) -> None:
        if request.method == "GET" and not request.key:  # a watch may follow, from the version of this list
            self._cache(request.plural)

    def _cache(self, plural: str) -> _WatchCache:
        if plural not in self._caches:
            self._caches[plural] = _WatchCache(self._cluster.api, plural)
        return self._caches[plural]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if "watch" in request.query:
                return await self._watch(request, self._cache(request.path.rpartition("/")[2]))
            body = msgspec.json.decode(await request.read()) if request.can_read_body else {}
            return _json(self._cluster.handle(request.method, request.path, body, request.query))
        except StatusError as error:
            return _json({"kind": "Status", "code": error.code, "message": str(error)}, error.code)

    async def _watch(self, request: web.BaseRequest, cache: _WatchCache) -> web.StreamResponse:
        watch: asyncio.Queue[bytes] = asyncio.Queue()
        watch.put_nowait(cache.since(int(request.query["resourceVersion"])))
        cache.watches.add(watch)
        response = web.StreamResponse()
        try:
            await response.prepare(request)
            with suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(float(request.query["timeoutSeconds"])):
                    while True:
                        lines = [await watch.get(), *(watch.get_nowait() for _ in range(watch.qsize()))]
                        await response.write(b"".join(lines))
                        await asyncio.sleep(0.01)  # fewer, larger writes
        finally:
            cache.watches.discard(watch)
        return response


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
