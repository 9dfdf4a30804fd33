"""Serves the simulated cluster and cloud over HTTP. All of their state lives on one event loop."""

import asyncio
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from msgspec.structs import replace

from tidepack.adapters.sim.cluster import SimulatedCluster
from tidepack.adapters.sim.machines import Order
from tidepack.adapters.sim.objects import Collection, StatusError
from tidepack.manifests.common import Document

T = TypeVar("T")
_PATH = re.compile(r"/(?:api/v1|apis/([^/]+)/v1)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")
_TICK = 0.1
_EVENTS_KEPT = 1000


class Simulator:
    def __init__(self, cluster: SimulatedCluster, address: str = "127.0.0.1", port: int = 0) -> None:
        self._cluster = cluster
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
            body = msgspec.json.decode(await request.read()) if request.can_read_body else {}
            if request.path.startswith("/cloud/"):
                return _json(self._cloud(request.path.removeprefix("/cloud/"), body))
            if not (match := _PATH.fullmatch(request.path)) or match[1] == "karpenter.sh":
                raise StatusError(404, "the simulator does not serve this")
            _, namespace, plural, name, action = match.groups("")
            collection = self._cluster.objects[plural]
            if "watch" in request.query:
                return await self._watch(request, collection)
            if not name and request.method == "GET":
                return _json(self._list(collection, namespace, request.query.get("fieldSelector", "")))
            if not name:
                if plural == "events" and len(collection.items) >= _EVENTS_KEPT:
                    collection.delete(next(iter(collection.items)))
                body["metadata"] |= {"namespace": namespace} if namespace else {}
                return _json(collection.create(body))
            return _json(self._one(request.method, collection, f"{namespace}/{name}", action, body))
        except StatusError as error:
            return _json({"kind": "Status", "code": error.code, "message": str(error)}, error.code)

    def _list(self, collection: Collection, namespace: str, selector: str) -> Document:
        items = [item for key, item in collection.items.items() if not namespace or key.startswith(f"{namespace}/")]
        if (node := selector.removeprefix("spec.nodeName=")) != selector:
            items = [collection.items[pod.key] for pod in self._cluster.state.pods_on.get(node, {}).values()]
        return {"metadata": {"resourceVersion": str(self._cluster.objects.version)}, "items": items}

    def _one(self, method: str, collection: Collection, key: str, action: str, body: Any) -> object:
        if action == "binding":
            self._cluster.bind(key, body["metadata"]["uid"], body["target"]["name"], body["metadata"]["annotations"])
            return {}
        if action == "eviction":
            self._cluster.evict(key, body["deleteOptions"]["preconditions"]["uid"])
            return {}
        if method == "GET":
            return collection.get(key)
        if method == "DELETE":
            return collection.delete(key, body.get("preconditions", {}).get("uid", ""))
        if isinstance(body, list):  # the one JSON patch that tidepack sends: a version, and a whole status
            stored, (version, status) = collection.get(key), (step["value"] for step in body)
            return collection.replace(
                stored | {"metadata": stored["metadata"] | {"resourceVersion": version}, "status": status}
            )
        return collection.patch(key, body)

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

    def _cloud(self, action: str, body: Document) -> object:
        machines = self._cluster.machines
        match action:
            case "catalog":
                return replace(machines.catalog, fetched=time.time())
            case "zones":
                return sorted({zone for kind in machines.catalog.types for zone in kind.zones})
            case "launch":
                answer = machines.launch(msgspec.convert(body, Order))
                if self.lost_replies:
                    self.lost_replies -= 1
                    raise StatusError(504, "timed out")
                return answer
            case "instances":
                boxes = filter(None, map(machines.boxes.get, body["ids"])) if body["ids"] else machines.boxes.values()
                return [box.instance for box in boxes if box.tagged and body["token"] in ("", box.instance.token)]
            case "lookup":
                return [box.instance] if (box := machines.boxes.get(body["id"])) else []
            case "name":
                return machines.update(body["id"], claim=body["claim"])
            case "terminate":
                return machines.terminate(body["id"])
            case "notices":
                return list(machines.notices.values())[:10]
            case "acknowledge":
                return machines.notices.pop(body["receipt"], None) is not None
        raise StatusError(404, f"no action {action}")


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")
