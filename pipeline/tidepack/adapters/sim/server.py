"""Serves the simulated cluster and cloud over HTTP. All of their state lives on one event loop."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web

from tidepack.adapters.sim.api import Api, split_path
from tidepack.adapters.sim.cluster import SimulatedCluster
from tidepack.adapters.sim.objects import Collection, StatusError

T = TypeVar("T")
_TICK = 0.1


class Simulator:
    def __init__(self, cluster: SimulatedCluster, address: str = "127.0.0.1", port: int = 0) -> None:
        self._cluster, self._api = cluster, Api(cluster)
        self._socket = socket.create_server((address, port))
        self.url = f"http://{address}:{self._socket.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=lambda: self._loop.run_until_complete(self._serve()), daemon=True)
        self.lost_replies = 0  # how many of the next fleet calls are carried out and not answered

    def __enter__(self) -> "Simulator":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(5)

    def ask(self, question: Callable[[SimulatedCluster], T]) -> T:
        """Reads or changes the simulation from another thread."""

        async def answer() -> T:
            return question(self._cluster)

        return asyncio.run_coroutine_threadsafe(answer(), self._loop).result(60)

    async def _serve(self) -> None:
        runner = web.ServerRunner(
            web.Server(self._handle, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await runner.setup()
        await web.SockSite(runner, self._socket).start()
        while not self._stopping.is_set():
            self._cluster.tick()
            await asyncio.sleep(_TICK)
        await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if "watch" in request.query:
                return await self._watch(request, self._cluster.objects[split_path(request.path)[1]])
            body = msgspec.json.decode(await request.read()) if request.can_read_body else {}
            answer = self._api.answer(request.method, request.path, body, request.query.get("fieldSelector", ""))
            if request.path == "/cloud/launch" and self.lost_replies:
                self.lost_replies -= 1
                raise StatusError(504, "timed out")
            return _json(answer)
        except StatusError as error:
            return _json({"kind": "Status", "code": error.code, "message": str(error)}, error.code)

    async def _watch(self, request: web.BaseRequest, collection: Collection) -> web.StreamResponse:
        since, history = int(request.query["resourceVersion"]), collection.history
        if since > self._cluster.objects.version or (len(history) == history.maxlen and history[0][0] > since):
            raise StatusError(410, "too old resource version")
        watch: asyncio.Queue[bytes] = asyncio.Queue()
        watch.put_nowait(b"".join(line for version, line in history if version > since))
        collection.watches.add(watch)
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
            collection.watches.discard(watch)
        return response


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
