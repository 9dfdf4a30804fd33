"""Raw calls to the API server. The kubernetes client does authentication and transport; its models are too slow."""

import os
import random
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
import urllib3
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from tidepack import __version__
from tidepack.model.base import InputError
from tidepack.ports.errors import BusyError, ConflictError, OutageError, RefusedError

if TYPE_CHECKING:
    from tidepack.adapters.kube.concurrent import ConcurrentSender

MERGE, APPLY = "application/merge-patch+json", "application/apply-patch+yaml"
_CONNECT_SECONDS = 10  # this covers the TLS handshake, which a busy API server is slow at
_READ_SECONDS = 30
_PAGE = 1000
_TRIES, _BACKOFF_SECONDS = 3, 0.1


class NotFoundError(OutageError):
    pass


class ExpiredError(OutageError):
    """The API server no longer has that resource version: list again."""


class Reply(NamedTuple):
    """The status is 0 if no answer came, and the reason then says why."""

    status: int
    data: bytes
    reason: str = ""


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Client:
    """It connects at its first call, so a worker that never needs the cluster needs no credentials."""

    def __init__(self, kubeconfig: str = "", context: str = "", *, simulator: str = "") -> None:
        self._kubeconfig, self._context, self._simulator = kubeconfig, context, simulator
        self._api: Any = None
        self._sender: ConcurrentSender | None = None
        self._lock = threading.Lock()
        self._last_date = "", 0.0

    def _connected(self) -> Any:
        with self._lock:
            if self._api is None:
                from kubernetes import client, config

                settings = client.Configuration()
                try:
                    if self._simulator:
                        settings.host, settings.proxy = self._simulator, None
                    elif not (self._kubeconfig or self._context) and "KUBERNETES_SERVICE_HOST" in os.environ:
                        config.load_incluster_config(settings)
                    else:
                        config.load_kube_config(
                            self._kubeconfig or None, self._context or None, settings, persist_config=False
                        )
                except Exception as error:  # the loader passes on whatever a malformed file causes
                    problem = (
                        str(error) if isinstance(error, config.ConfigException) else "it is not a valid kubeconfig"
                    )
                    if self._context and (known := context_names(self._kubeconfig)) and self._context not in known:
                        problem = f"there is no context {self._context!r}; it has {', '.join(known)}"
                    raise InputError(f"{self._kubeconfig or 'kubeconfig'}: {problem}") from None
                settings.connection_pool_maxsize = 64
                self._api = client.ApiClient(settings)
            return self._api

    def context_namespace(self) -> str:
        """The namespace that the kubeconfig's context names, if any."""
        contexts, current = _contexts(self._kubeconfig)
        return str(contexts.get(self._context or current, {}).get("namespace") or "")

    def send(
        self, method: str, path: str, body: object = None, content_type: str = "", *, stream: float = 0, **query: object
    ) -> urllib3.BaseHTTPResponse:
        """One call, whatever its status. With `stream`, the body is left unread for up to that many quiet seconds."""
        api = self._connected()
        try:
            response: urllib3.BaseHTTPResponse = api.rest_client.pool_manager.request(
                method,
                f"{api.configuration.host}{path}?{urlencode({key: value for key, value in query.items() if value})}",
                body=None if body is None else msgspec.json.encode(body),
                headers=_headers(api.configuration, content_type),
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=stream or _READ_SECONDS),
                retries=False,
                preload_content=not stream,
            )
        except urllib3.exceptions.HTTPError as error:
            raise BusyError(f"the API server did not answer: {error}") from None
        self._last_date = response.headers.get("Date", ""), time.monotonic()
        return response

    def clock_origin(self) -> float | None:
        """The API server's time less our monotonic clock's, going by its last reply."""
        date, received = self._last_date
        with suppress(ValueError):
            return parsedate_to_datetime(date).timestamp() + 0.5 - received  # the header drops the fraction
        return None

    # Every write that we make is conditional or idempotent, so each may be repeated.
    @retry(
        retry=retry_if_exception_type(BusyError),
        stop=stop_after_attempt(_TRIES),
        wait=wait_random_exponential(_BACKOFF_SECONDS),
        reraise=True,
    )
    def call(self, method: str, path: str, body: object = None, content_type: str = "", **query: Any) -> bytes:
        return checked(self.send(method, path, body, content_type, **query), f"{method} {path}")

    def post_all(self, bodies: Mapping[str, object]) -> dict[str, Exception]:
        """Posts each body to its path, all at once, and tries as often as `call`. Returns the failures by path."""
        failures: dict[str, Exception] = {}
        for attempt in range(_TRIES):
            if attempt:
                self._back_off(attempt)
            for path, reply in zip(bodies, self._send_all(bodies), strict=True):
                failures.pop(path, None)
                if error := _failure(reply, f"POST {path}"):
                    failures[path] = error
            if not (bodies := {path: bodies[path] for path, error in failures.items() if isinstance(error, BusyError)}):
                break
        return failures

    def _back_off(self, attempt: int) -> None:
        time.sleep(random.uniform(0, _BACKOFF_SECONDS * attempt))

    def _send_all(self, bodies: Mapping[str, object]) -> list[Reply]:
        api = self._connected()
        with self._lock:
            if self._sender is None:
                from tidepack.adapters.kube.concurrent import ConcurrentSender

                # The kubernetes client has applied NO_PROXY in choosing its pool manager.
                direct = type(api.rest_client.pool_manager) is urllib3.PoolManager
                proxy = None if direct else api.configuration.proxy
                self._sender = ConcurrentSender(api.configuration, proxy, _CONNECT_SECONDS, _READ_SECONDS)
        requests = [(quote(path), msgspec.json.encode(body)) for path, body in bodies.items()]
        return list(map(Reply._make, self._sender.post(requests, _headers(api.configuration))))

    def find(self, path: str) -> bytes | None:
        try:
            return self.call("GET", path)
        except NotFoundError:
            return None

    def pages(self, path: str, **query: str) -> Iterator[Page]:
        more = ""
        while True:
            page = msgspec.json.decode(self.call("GET", path, limit=_PAGE, **query, **{"continue": more}), type=Page)
            yield page
            if not (more := page.metadata.more):
                return

    def items(self, path: str, **query: str) -> Iterator[msgspec.Raw]:
        return (item for page in self.pages(path, **query) for item in page.items or ())


def _headers(settings: Any, content_type: str = "") -> dict[str, str]:
    """Reading the credentials renews them if they are due."""
    headers = {"Content-Type": content_type or "application/json", "User-Agent": f"tidepack/{__version__}"}
    return headers | {auth["key"]: auth["value"] for auth in settings.auth_settings().values() if auth["value"]}


def context_names(kubeconfig: str) -> list[str]:
    return sorted(_contexts(kubeconfig)[0])


def _contexts(kubeconfig: str) -> tuple[dict[str, dict[str, object]], str]:
    """The contexts by name, and the current one. A file that cannot be read has none; a call will say why."""
    from kubernetes.config import kube_config

    try:
        merged = kube_config.KubeConfigMerger(kubeconfig or kube_config.KUBE_CONFIG_DEFAULT_LOCATION).config
        contexts = {str(entry["name"]): dict(entry["context"].value) for entry in merged["contexts"]}
        return contexts, merged.safe_get("current-context") or ""
    except Exception:  # the loader passes on whatever a malformed file causes
        return {}, ""


def error_message(response: urllib3.BaseHTTPResponse | Reply) -> str:
    try:
        return str(msgspec.json.decode(response.data)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return str(response.reason)


def _failure(response: urllib3.BaseHTTPResponse | Reply, what: str) -> Exception | None:
    if not response.status:
        return BusyError(f"the API server did not answer: {response.reason}")
    if response.status < 300:
        return None
    message = f"{what}: {response.status} {error_message(response)}"
    if response.status == 429 or response.status >= 500:
        return BusyError(message)
    return {404: NotFoundError, 409: ConflictError, 410: ExpiredError}.get(response.status, RefusedError)(message)


def checked(response: urllib3.BaseHTTPResponse, what: str) -> bytes:
    if error := _failure(response, what):
        raise error
    return response.data
