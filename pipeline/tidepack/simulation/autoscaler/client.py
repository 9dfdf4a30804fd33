"""The real Kubernetes adapter's way to the simulated API server, without a socket."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import msgspec
import urllib3

from tidepack.adapters.kube.client import Client, Reply, checked
from tidepack.ports.errors import BusyError
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.simulation.clock import VirtualClock

Handler = Callable[[str, str, Any, Mapping[str, Any]], object]
_LATENCY_SECONDS = 0.005
_RETRY_SECONDS = (0.05, 0.1)


class InProcessClient(Client):
    """Bodies go through JSON both ways, and other tasks run while a call is under way."""

    def __init__(self, clock: VirtualClock, handle: Handler) -> None:
        super().__init__()
        self.clock, self._handle = clock, handle

    def send(
        self, method: str, path: str, body: object = None, content_type: str = "", *, stream: float = 0, **query: object
    ) -> urllib3.BaseHTTPResponse:
        self.clock.sleep(_LATENCY_SECONDS)
        return cast(urllib3.BaseHTTPResponse, self._exchange(method, path, body, query))

    def call(  # type: ignore[override]  # tenacity's decorator hides the same signature
        self, method: str, path: str, body: object = None, content_type: str = "", **query: Any
    ) -> bytes:
        """It tries as often as the real client, but waits in virtual time."""
        for wait in _RETRY_SECONDS:
            try:
                return checked(self.send(method, path, body, content_type, **query), f"{method} {path}")
            except BusyError:
                self.clock.sleep(wait)
        return checked(self.send(method, path, body, content_type, **query), f"{method} {path}")

    def _back_off(self, attempt: int) -> None:
        self.clock.sleep(_RETRY_SECONDS[attempt - 1])

    def _send_all(self, bodies: Mapping[str, object]) -> list[Reply]:
        """Together they take the time of one call."""
        self.clock.sleep(_LATENCY_SECONDS)
        with self.clock.atomic():
            return [self._exchange("POST", path, body, {}) for path, body in bodies.items()]

    def _exchange(self, method: str, path: str, body: object, query: Mapping[str, object]) -> Reply:
        try:
            reply = self._handle(method, path, msgspec.json.decode(msgspec.json.encode(body)), query)
            return Reply(200, msgspec.json.encode(reply))
        except StatusError as error:
            return Reply(error.code, msgspec.json.encode({"code": error.code, "message": str(error)}))
