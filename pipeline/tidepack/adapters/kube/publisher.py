"""Writes what the watches report into the mirror, and sends the tasks that should look at it."""

from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from typing import Protocol

import structlog

from tidepack.adapters.kube.reflector import Update
from tidepack.manifests.kinds import OPTIONAL, RESOURCES
from tidepack.model.base import encode
from tidepack.model.records import Kind
from tidepack.ports.errors import OutageError
from tidepack.ports.queue import Queue
from tidepack.stages.hints import Hints
from tidepack.stages.tasks import Task
from tidepack.state.unlisted import NOT_LISTED

log = structlog.get_logger()
_HEARTBEAT = 1
_TRUSTED_SECONDS = 5  # how stale the mirror can be while workers still act on it
_OPTIONAL_SECONDS = 5  # how long an optional kind may hold the mirror up
_DOUBT_SECONDS = 300  # how long a 403 or a 404 may be the passing fault of a restart or an upgrade
# Nothing else would keep a buffer's empty nodes, so the last known of these outlast any refusal.
_KEPT_WHILE_REFUSED = Kind.CAPACITY_BUFFER, Kind.UPSTREAM_BUFFER, Kind.POD_TEMPLATE


class MirrorWriter(Protocol):
    @property
    def unsent(self) -> Sized: ...
    def keys_of(self, kind: Kind) -> Iterable[str]: ...
    def set(self, kind: Kind, key: str, value: bytes) -> bool: ...
    def flush(self, trusted_for: float) -> None: ...


class Publisher:
    """It reads no clock: `now` may come from any clock that only goes forward."""

    def __init__(
        self, mirror: MirrorWriter, tasks: Queue[Task], now: float, on_heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self._mirror, self._tasks, self._on_heartbeat = mirror, tasks, on_heartbeat
        self._behind, self._hints = set(RESOURCES), Hints()
        self._unheard = set(OPTIONAL)  # neither listed nor refused in this term
        self._trusted = False
        self._beat_at = 0.0
        self._started = self._now = now
        self._failing_since: dict[Kind, float] = {}
        self._doubted: dict[Kind, Update] = {}  # the last failure of each kind, until it is believed

    def absorb(self, update: Update) -> None:
        if update.failed:
            update = self._weighed(update)
        elif update.current:  # not at the end of a list, since the watch may be refused where the list is not
            self._failing_since.pop(update.kind, None)
        # From a list's first page on, since to believe the failure then would delete what the list has brought.
        if update.objects or update.listed is not None or update.kind not in self._failing_since:
            self._doubted.pop(update.kind, None)
        kind, mirror = update.kind, self._mirror
        for key, value, problem in update.objects:
            try:
                self._set(kind, key, value)
            except OverflowError:  # one bad object must never stop the others
                problem = "one of its numbers does not fit in 64 bits"
                self._set(kind, key, None)
            if self._set(Kind.PROBLEM, f"{kind}/{key}", problem or None) and problem:
                log.warning("an object is left out", kind=RESOURCES[kind].name, key=key, problem=problem)
        if update.listed is not None or update.problem is not None:
            self._unheard.discard(kind)
        if update.listed is not None:
            for key in [key for key in mirror.keys_of(kind) if key not in update.listed]:
                self._set(kind, key, None)
            restated = f"{kind}/*" if update.problem else ""  # else each refusal would count as news
            for key in list(mirror.keys_of(Kind.PROBLEM)):
                if key.startswith(f"{kind}/") and key.partition("/")[2] not in update.listed and key != restated:
                    self._set(Kind.PROBLEM, key, None)
        if (
            update.problem is not None
            and self._set(Kind.PROBLEM, f"{kind}/*", update.problem or None)
            and update.problem
        ):
            log.warning(update.problem, kind=kind)
        if update.current is not None:
            (self._behind.discard if update.current else self._behind.add)(kind)

    def _weighed(self, failure: Update) -> Update:
        """At first the last known objects stay, and so do the nodes that may depend on unknown ones."""
        kind, refused = failure.kind, bool(failure.problem)
        lasting = self._now > self._failing_since.setdefault(kind, self._now) + _DOUBT_SECONDS
        # A CRD's objects are deleted before it is. A refusal says nothing about them, and Redis may have lost them.
        if not lasting and (refused or any(self._mirror.keys_of(kind))):
            self._doubted[kind] = failure
            return failure._replace(listed=None, problem=f"{NOT_LISTED} {failure.problem}".strip())
        self._doubted.pop(kind, None)
        return failure._replace(listed=None) if refused and kind in _KEPT_WHILE_REFUSED else failure

    def _set(self, kind: Kind, key: str, value: object) -> bool:
        changed = self._mirror.set(kind, key, b"" if value is None else encode(value))
        if changed or (self._behind and kind is not Kind.PROBLEM):  # a list tells the hints what there is
            self._hints.note(kind, key, value)
        return changed

    def publish(self, now: float, *, in_touch: bool = True) -> None:
        """While the API server is silent, the watches may be dead without showing it, so workers must wait."""
        self._now = now
        for kind in [kind for kind in self._doubted if now > self._failing_since[kind] + _DOUBT_SECONDS]:
            self.absorb(self._doubted[kind])
        if now > self._started + _OPTIONAL_SECONDS:
            self._behind -= OPTIONAL
            while self._unheard:
                self._set(Kind.PROBLEM, f"{self._unheard.pop()}/*", NOT_LISTED)
        trusted = in_touch and not self._behind
        if self._mirror.unsent or trusted != self._trusted or now > self._beat_at:
            self._mirror.flush(_TRUSTED_SECONDS if trusted else 0)
            if now > self._beat_at:
                self._beat_at = now + _HEARTBEAT
                self._on_heartbeat()
        if trusted and not self._trusted:
            log.info("the mirror is current")
            self._send(Task.SWEEP)
        elif self._trusted and not trusted:
            why = f"the watch of {min(self._behind)} is behind" if in_touch else "the API server does not answer"
            log.warning("workers must wait for the mirror", why=why)
        self._trusted = trusted
        for task, *ids in self._hints.take() if trusted else ():
            self._send(task, *ids)

    @property
    def has_hints(self) -> bool:
        """Whether some are still to be sent."""
        return bool(self._hints)

    def _send(self, task: Task, *ids: str) -> None:
        with suppress(OutageError):  # the sweep makes up for a lost hint
            self._tasks.send(task, *ids)
