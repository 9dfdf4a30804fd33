"""Watches Queries and writes their answers. It needs no Redis, so it can also say that Redis is down."""

import gzip
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import structlog

from tidepack.adapters.kube.client import MERGE, Client, NotFoundError
from tidepack.adapters.kube.queries import ANSWER_SECONDS
from tidepack.adapters.kube.reflector import Change, ListWatch
from tidepack.manifests.common import Source, decode
from tidepack.manifests.crds.queries import PLURAL, QueryObject, QuerySpec, query_path
from tidepack.manifests.kinds import OURS, Resource
from tidepack.model.base import InputError
from tidepack.ports.errors import ConflictError, OutageError, RefusedError

log = structlog.get_logger()
MAX_ANSWER_BYTES = 750_000  # compressed; in base64 that is two thirds of what etcd takes
_ABANDONED_SECONDS = ANSWER_SECONDS + 60
_HOLD_SECONDS, _RETRY_SECONDS = 20, 0.5  # a Query for news waits so long for some, which spares etcd a poll's writes
_ABSENT_SECONDS = 5  # between looks for a CRD or a permission that is missing
_WAITING = 64  # Queries in one lane; further ones are left to another worker
_LONGEST_REST = 2


class Answers(NamedTuple):
    # Its second argument says whether the Query may still wait. If so, None means that there is nothing to say yet.
    answer: Callable[[QuerySpec, bool], bytes | None]
    failure: Callable[[str], bytes]
    is_slow: Callable[[QuerySpec], bool]  # such Queries have a lane of their own
    fault: Callable[[str], bytes] | None = None  # in place of `failure`, after an error that nothing expected


class _Work(NamedTuple):
    query: QueryObject
    taken: float | None = None


def _read(source: Source) -> QueryObject:
    return decode(source, QueryObject)


class Responder(ListWatch):
    """Every launch worker runs one. The first to write its name on a Query answers it."""

    def __init__(self, client: Client, namespace: str, identity: str, answers: Answers) -> None:
        super().__init__(client, Resource("Query", OURS, PLURAL, _read))
        self._namespace, self._identity, self._answers = namespace, identity[:253], answers
        self._lanes: dict[bool, queue.Queue[_Work]] = {slow: queue.Queue(_WAITING) for slow in (False, True)}
        self._first_seen: dict[str, float] = {}  # by our own clock
        self._failure = ""

    def start(self) -> None:
        for lane in self._lanes.values():
            threading.Thread(target=self._serve, args=(lane,), name="queries", daemon=True).start()
        super().start()

    def run(self) -> None:
        try:
            super().run()
        except InputError as error:  # its tasks fail for the same reason
            log.warning("Queries cannot be answered", error=str(error))

    def _report(self, change: Change) -> None:
        now = time.monotonic()
        for name, query, _ in change.objects:
            if not isinstance(query, QueryObject):
                self._first_seen.pop(name, None)
                continue
            self._first_seen.setdefault(name, now)
            if not query.status.worker and query.spec.installation in ("", self._namespace):
                self._enqueue(_Work(query))
        if change.listed is not None:
            self._first_seen = {name: seen for name, seen in self._first_seen.items() if name in change.listed}
            self._failure = ""
        # The watch is opened again every minute, so this also runs when nobody asks anything.
        for name in [name for name, seen in self._first_seen.items() if now > seen + _ABANDONED_SECONDS]:
            with suppress(NotFoundError):
                self._client.call("DELETE", query_path(name))
            del self._first_seen[name]

    def _on_failure(self, error: Exception) -> float | None:
        if not isinstance(error, NotFoundError | RefusedError):
            return None
        if str(error) != self._failure:
            log.warning("Queries cannot be answered until the chart's CRDs and RBAC are upgraded", error=str(error))
        self._version, self._failure = "", str(error)
        return _ABSENT_SECONDS

    def _enqueue(self, work: _Work) -> None:
        with suppress(queue.Full):
            self._lanes[self._answers.is_slow(work.query.spec)].put_nowait(work)

    def _serve(self, lane: "queue.Queue[_Work]") -> None:
        while not self._stopped.is_set():
            work = lane.get()
            started = time.thread_time()
            try:
                self._handle(work)
            except (ConflictError, NotFoundError):
                pass  # another worker has taken it, or its user has given up
            except OutageError as error:
                log.warning("a Query was not answered", query=work.query.metadata.name, error=str(error))
            # Answers share a process with launches and drains, which must keep most of it whatever readers ask.
            self._stopped.wait(min(3 * (time.thread_time() - started), _LONGEST_REST))

    def _handle(self, work: _Work) -> None:
        query, taken = work
        path = f"{query_path(query.metadata.name)}/status"
        if taken is None:
            precondition = {"resourceVersion": query.metadata.resource_version}
            self._client.call("PATCH", path, {"metadata": precondition, "status": {"worker": self._identity}}, MERGE)
            taken = time.monotonic()
        try:
            answer = self._answers.answer(query.spec, time.monotonic() < taken + _HOLD_SECONDS)
        except Exception as error:  # one bad Query must not end the lane
            log.exception("a Query failed", command=query.spec.command)
            failure = self._answers.fault or self._answers.failure
            answer = failure(f"{type(error).__name__} in {self._identity}; its log has the traceback")
        if answer is None:
            if query.metadata.name in self._first_seen:
                retry = threading.Timer(_RETRY_SECONDS, self._enqueue, [_Work(query, taken)])
                retry.daemon = True
                retry.start()
            return
        if len(packed := gzip.compress(answer, 6)) > MAX_ANSWER_BYTES:
            problem = "the answer is too large for the API server; ask for less, or run the command in a pod"
            packed = gzip.compress(self._answers.failure(problem))
        self._client.call("PATCH", path, {"status": {"answer": packed}}, MERGE)
