"""The real Kubernetes adapter's way to the simulated API server, without a socket."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import msgspec
import urllib3

from tidepack.adapters.kube.client import Client, checked
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.model.pods import Pod
from tidepack.ports.errors import BusyError
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.simulation.clock import VirtualClock

Handler = Callable[[str, str, Any, Mapping[str, Any]], object]
_LATENCY_SECONDS = 0.005
_RETRY_SECONDS = (0.05, 0.1)


class _Response(NamedTuple):
    """What the adapter reads of an HTTP response."""

    status: int
    data: bytes
    reason: str = ""
    headers: Mapping[str, str] = {}


class InProcessClient(Client):
    """Bodies go through JSON both ways, and other tasks run while a call is under way."""

    def __init__(self, clock: VirtualClock, handle: Handler) -> None:
        super().__init__()
        self.clock, self._handle = clock, handle

    def send(
        self, method: str, path: str, body: object = None, content_type: str = "", *, stream: float = 0, **query: object
    ) -> urllib3.BaseHTTPResponse:
        self.clock.sleep(_LATENCY_SECONDS)
        try:
            reply = self._handle(method, path, msgspec.json.decode(msgspec.json.encode(body)), query)
            response = _Response(200, msgspec.json.encode(reply))
        except StatusError as error:
            response = _Response(error.code, msgspec.json.encode({"code": error.code, "message": str(error)}))
        return cast(urllib3.BaseHTTPResponse, response)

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


class InProcessCluster(KubeCluster):
    def __init__(self, client: InProcessClient) -> None:
        super().__init__(client)
        self._virtual_clock = client.clock

    def bind(self, pods: Sequence[Pod], node: str) -> list[bool]:
        """Threads would make the order a matter of chance. The binds still take the time of one call together."""
        self._virtual_clock.sleep(_LATENCY_SECONDS)
        with self._virtual_clock.atomic():
            return [self._bind(pod, node) for pod in pods]
