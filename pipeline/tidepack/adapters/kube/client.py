"""Raw calls to the API server. The kubernetes client does authentication and transport; its models are too slow."""

import os
import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from tidepack import __version__
from tidepack.model.base import InputError
from tidepack.ports.errors import BusyError, ConflictError, OutageError, RefusedError

MERGE, APPLY = "application/merge-patch+json", "application/apply-patch+yaml"
_JSON = "application/json"
CONNECT_SECONDS = 10  # this covers the TLS handshake, which a busy API server is slow at
READ_SECONDS = 30
_PAGE = 1000
_RETRY_SECONDS = (0.05, 0.1)  # before the second and the third try


class NotFoundError(OutageError):
    pass


class ExpiredError(OutageError):
    """The API server no longer has that resource version: list again."""


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    content_type: str = _JSON
    query: Mapping[str, object] = {}

    @classmethod
    def of(cls, method: str, path: str, body: object, content_type: str, query: Mapping[str, object]) -> "Request":
        return cls(method, path, None if body is None else msgspec.json.encode(body), content_type or _JSON, query)

    @property
    def target(self) -> str:
        query = {key: value for key, value in self.query.items() if value}
        path = quote(self.path, safe="/:%")  # a name that may have a slash is quoted already
        return f"{path}?{urlencode(query)}" if query else path


class Reply(NamedTuple):
    """The status is 0 if no answer came, and the reason then says why."""

    status: int
    data: bytes
    reason: str = ""

    @property
    def busy(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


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

    def send(self, method: str, path: str, body: object = None, content_type: str = "", **query: object) -> Reply:
        """One call, whatever its status."""
        [reply] = self.exchange([Request.of(method, path, body, content_type, query)])
        if not reply.status:
            raise _unanswered(reply.reason)
        return reply

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        """The replies, in the same order. The requests may be in flight together."""
        replies = []
        for request in requests:
            try:
                response = self._open(request)
                replies.append(Reply(response.status, response.data, response.reason or ""))
            except urllib3.exceptions.HTTPError as error:
                replies.append(Reply(0, b"", str(error)))
        return replies

    def watch(self, path: str, quiet_seconds: float, **query: object) -> urllib3.BaseHTTPResponse:
        """The body is left unread, and reading it fails once it has been quiet for so long."""
        try:
            response = self._open(Request("GET", path, query=query | {"watch": "true"}), quiet_seconds)
        except urllib3.exceptions.HTTPError as error:
            raise _unanswered(str(error)) from None
        if response.status >= 300:
            with closing(response):
                checked(Reply(response.status, response.data, response.reason or ""), f"watch {path}")
        return response

    def _open(self, request: Request, stream: float = 0) -> urllib3.BaseHTTPResponse:
        api = self._connected()
        response: urllib3.BaseHTTPResponse = api.rest_client.pool_manager.request(
            request.method,
            api.configuration.host + request.target,
            body=request.body,
            headers=self._headers() | {"Content-Type": request.content_type},
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=stream or READ_SECONDS),
            retries=False,
            preload_content=not stream,
        )
        self._last_date = response.headers.get("Date", ""), time.monotonic()
        return response

    def _headers(self) -> dict[str, str]:
        """Reading the credentials renews them if they are due."""
        credentials = self._connected().configuration.auth_settings().values()
        # A token from a file may end in a newline, which would end the headers.
        headers = {c["key"]: c["value"].strip() for c in credentials if c["value"]}
        return headers | {"User-Agent": f"tidepack/{__version__}"}

    def clock_origin(self) -> float | None:
        """The API server's time less our monotonic clock's, going by its last reply."""
        date, received = self._last_date
        with suppress(ValueError):
            return parsedate_to_datetime(date).timestamp() + 0.5 - received  # the header drops the fraction
        return None

    def call(self, method: str, path: str, body: object = None, content_type: str = "", **query: object) -> bytes:
        [reply] = self._persist([Request.of(method, path, body, content_type, query)])
        return checked(reply, f"{method} {path}")

    def post_all(self, bodies: Sequence[tuple[str, object]]) -> list[Exception | None]:
        """Posts each body to its path, all at once. For each, it returns what `call` would raise."""
        replies = self._persist([Request("POST", path, msgspec.json.encode(body)) for path, body in bodies])
        return [_failure(reply, f"POST {path}") for (path, _), reply in zip(bodies, replies, strict=True)]

    def _persist(self, requests: Sequence[Request]) -> list[Reply]:
        """Every write that we make is conditional or idempotent, so each may be repeated."""
        replies = self.exchange(requests)
        for wait in _RETRY_SECONDS:
            if not (busy := [number for number, reply in enumerate(replies) if reply.busy]):
                break
            self._back_off(wait)
            for number, reply in zip(busy, self.exchange([requests[number] for number in busy]), strict=True):
                replies[number] = reply
        return replies

    def _back_off(self, mean_seconds: float) -> None:
        time.sleep(random.uniform(0, 2 * mean_seconds))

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


def error_message(reply: Reply) -> str:
    try:
        return str(msgspec.json.decode(reply.data)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return reply.reason


def _unanswered(why: str) -> BusyError:
    return BusyError(f"the API server did not answer: {why}")


def _failure(reply: Reply, what: str) -> Exception | None:
    if not reply.status:
        return _unanswered(reply.reason)
    if reply.status < 300:
        return None
    errors = {404: NotFoundError, 409: ConflictError, 410: ExpiredError}
    error = BusyError if reply.busy else errors.get(reply.status, RefusedError)
    return error(f"{what}: {reply.status} {error_message(reply)}")


def checked(reply: Reply, what: str) -> bytes:
    if error := _failure(reply, what):
        raise error
    return reply.data
