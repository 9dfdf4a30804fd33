"""The watcher: while it leads, it keeps the mirror and says which tasks should look. It plans nothing."""

import gc
import os
import queue
import secrets
import signal
import socket
import threading
import time
from contextlib import suppress

import structlog

from tidepack.adapters.kube.client import Client
from tidepack.adapters.kube.election import Election
from tidepack.adapters.kube.reflector import OPTIONAL, Reflector, Update
from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.base import InputError, encode
from tidepack.model.records import Kind
from tidepack.ports import OutageError, Queue, Task
from tidepack.stages.hints import Hints
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue
from tidepack_workers.exporter import Exporter
from tidepack_workers.services import start, touch
from tidepack_workers.settings import Settings, load_settings

log = structlog.get_logger()
_TICK = 0.05
_BATCHER_REST = 0.25  # between two hints for the batcher, as each look goes through all pending pods
_HEARTBEAT = 1
_TRUSTED_SECONDS = 5  # how stale the mirror can be while workers still act on it
_OPTIONAL_SECONDS = 5  # how long another project's kind may hold the mirror up


def run() -> None:
    settings = load_settings()
    client, keys = wiring.kube_client(settings), wiring.keyspace(settings)
    tasks = CeleryQueue(start(settings), keys)
    identity = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
    election, stopping = Election(client, settings.namespace, identity, settings.lease_seconds), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    if settings.metrics_port:
        try:
            Exporter(settings, RedisStore(keys), tasks, lambda: election.leading).serve()
        except OSError as error:
            raise InputError(f"metricsPort: cannot listen on {settings.metrics_port}: {error.strerror}") from None
    clock = ClusterClock(keys)
    _campaign(election, client, clock)  # here first, so that a bad kubeconfig ends the process
    campaigner = threading.Thread(
        target=_keep_campaigning, args=(election, client, clock, settings, stopping), daemon=True
    )
    campaigner.start()
    gc.freeze()
    while not stopping.is_set():
        touch(settings)
        if election.leading:
            try:
                Term(settings, client, Mirror(keys), tasks).run(election, stopping)
            except OutageError as error:
                log.warning("the mirror must be checked afresh", why=str(error))
                election.doubt()  # or two watchers that both think they lead would fence each other off in turn
        stopping.wait(0.5)
    campaigner.join(5)
    election.resign()


def _campaign(election: Election, client: Client, clock: ClusterClock) -> None:
    try:
        election.campaign()
        if election.leading and (origin := client.clock_origin()) is not None:
            clock.follow(origin)
    except OutageError as error:
        log.warning("leader election failed", why=str(error))


def _keep_campaigning(
    election: Election, client: Client, clock: ClusterClock, settings: Settings, stopping: threading.Event
) -> None:
    while not stopping.wait(min(settings.lease_seconds / 5, 2)):
        _campaign(election, client, clock)


class Term:
    """From taking the mirror over until something goes wrong. The next term lists everything and mends it."""

    def __init__(self, settings: Settings, client: Client, mirror: Mirror, tasks: Queue) -> None:
        self._settings, self._mirror, self._tasks = settings, mirror, tasks
        self._updates: queue.Queue[Update] = queue.Queue(maxsize=16)
        self._reflectors = [Reflector(client, kind, settings.namespace, self._updates) for kind in RESOURCES]
        self._behind, self._hints = set(RESOURCES), Hints()
        self._trusted = False
        self._beat_at = self._batch_at = 0.0
        self._started = time.monotonic()

    def run(self, election: Election, stopping: threading.Event) -> None:
        log.info("leading", epoch=self._mirror.epoch)
        for reflector in self._reflectors:
            reflector.start()
        try:
            while (election.leading or not election.rival) and not stopping.is_set():
                with suppress(queue.Empty):
                    update = self._updates.get(timeout=_TICK)
                    for found in (update, *(self._updates.get_nowait() for _ in range(self._updates.qsize()))):
                        self.absorb(found)
                self._publish(election.leading)
            log.info("no longer leading", why=f"{election.rival} holds the Lease" if election.rival else "stopping")
        finally:
            for reflector in self._reflectors:
                reflector.stop()

    def absorb(self, update: Update) -> None:
        kind, mirror = update.kind, self._mirror
        for key, value, problem in update.objects:
            self._set(kind, key, value)
            if self._set(Kind.PROBLEM, f"{kind}/{key}", problem or None) and problem:
                log.warning("an object is left out", kind=RESOURCES[kind].name, key=key, problem=problem)
        if update.listed is not None:
            for key in [key for key in mirror.keys_of(kind) if key not in update.listed]:
                self._set(kind, key, None)
            for key in list(mirror.keys_of(Kind.PROBLEM)):
                if key.startswith(f"{kind}/") and key.partition("/")[2] not in update.listed:
                    self._set(Kind.PROBLEM, key, None)
        if (
            update.problem is not None
            and self._set(Kind.PROBLEM, f"{kind}/*", update.problem or None)
            and update.problem
        ):
            log.warning(update.problem)
        if update.current is not None:
            (self._behind.discard if update.current else self._behind.add)(kind)

    def _set(self, kind: Kind, key: str, value: object) -> bool:
        changed = self._mirror.set(kind, key, b"" if value is None else encode(value))
        if changed or (self._behind and kind is not Kind.PROBLEM):  # a list tells the hints what there is
            self._hints.note(kind, key, value)
        return changed

    def _publish(self, in_touch: bool) -> None:
        """While the API server is silent, the watches may be dead without showing it, so workers must wait."""
        now = time.monotonic()
        if now > self._started + _OPTIONAL_SECONDS:
            self._behind.discard(OPTIONAL)
        trusted = in_touch and not self._behind
        if self._mirror.unsent or trusted != self._trusted or now > self._beat_at:
            self._mirror.flush(_TRUSTED_SECONDS if trusted else 0)
            if now > self._beat_at:
                self._beat_at = now + _HEARTBEAT
                touch(self._settings)
        if trusted and not self._trusted:
            log.info("the mirror is current")
            self._send(Task.SWEEP)
        elif self._trusted and not trusted:
            why = f"the watch of {min(self._behind)} is behind" if in_touch else "the API server does not answer"
            log.warning("workers must wait for the mirror", why=why)
        self._trusted = trusted
        for task, *ids in self._hints.take(batch=now > self._batch_at) if trusted else ():
            self._send(task, *ids)
            self._batch_at = now + _BATCHER_REST if task is Task.BATCH else self._batch_at

    def _send(self, task: Task, *ids: str) -> None:
        with suppress(OutageError):  # the sweep makes up for a lost hint
            self._tasks.send(task, *ids)
