"""The real Kubernetes adapter's way to the simulated API server, without a socket."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from tidepack.adapters.kube.client import Client, Reply, Request
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.simulation.clock import VirtualClock

Handler = Callable[[str, str, Any, Mapping[str, Any]], object]
_LATENCY_SECONDS = 0.005


class InProcessClient(Client):
    """Bodies go through JSON both ways, and other tasks run while a call is under way."""

    def __init__(self, clock: VirtualClock, handle: Handler) -> None:
        super().__init__()
        self.clock, self._handle = clock, handle

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        self.clock.sleep(_LATENCY_SECONDS)
        return list(map(self._answer, requests))

    def _answer(self, request: Request) -> Reply:
        body = request.body and msgspec.json.decode(request.body)
        try:
            return Reply(200, msgspec.json.encode(self._handle(request.method, request.path, body, request.query)))
        except StatusError as error:
            return Reply(error.code, msgspec.json.encode({"code": error.code, "message": str(error)}))

    def _back_off(self, mean_seconds: float) -> None:
        self.clock.sleep(mean_seconds)
