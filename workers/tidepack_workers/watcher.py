"""The watcher: while it leads, it keeps the mirror and says which tasks should look. It plans nothing."""

import gc
import os
import queue
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from tidepack.adapters.kube.client import Client
from tidepack.adapters.kube.discovery import Discovery
from tidepack.adapters.kube.election import Election
from tidepack.adapters.kube.publisher import Publisher
from tidepack.adapters.kube.reflector import ABSENT_SECONDS, Reflector, Update
from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError
from tidepack.ports.queue import Queue
from tidepack.stages.tasks import Task
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue
from tidepack_workers.exporter import Exporter
from tidepack_workers.services import start, touch
from tidepack_workers.settings import Settings, load_settings

log = structlog.get_logger()
# The longest waits for a change, with hints left to send and without. Every second idle one ends in a heartbeat.
_TICK, _IDLE_TICK = 0.05, 0.51
# Seconds between two writes to the mirror. Each sends its own tasks, and a burst would bury the workers.
_REST, _REST_A_RECORD, _LONGEST_REST = 0.1, 0.0005, 0.3


def run() -> None:
    settings = load_settings()
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    watcher = Watcher(settings, start(settings), lambda: touch(settings))
    gc.freeze()
    watcher.run(stopping)


class Watcher:
    """Making one raises InputError if its port is taken or its kubeconfig is bad."""

    def __init__(self, settings: Settings, app: Any, alive: Callable[[], None]) -> None:
        self._settings, self._alive = settings, alive
        self._client, self._keys = wiring.kube_client(settings), wiring.keyspace(settings)
        self._tasks, self._clock = CeleryQueue(app, self._keys), ClusterClock(self._keys)
        identity = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self._election = Election(self._client, settings.namespace, identity, settings.lease_seconds)
        if settings.metrics_port:
            try:
                Exporter(settings, RedisStore(self._keys), self._tasks, lambda: self._election.leading).serve()
            except OSError as error:
                raise InputError(f"metricsPort: cannot listen on {settings.metrics_port}: {error.strerror}") from None
        self._campaign()

    def run(self, stopping: threading.Event) -> None:
        election = self._election
        campaigner = threading.Thread(target=self._keep_campaigning, args=(stopping,), daemon=True)
        campaigner.start()
        while not stopping.is_set():
            self._alive()
            if election.leading:
                try:
                    term = Term(self._settings, self._client, Mirror(self._keys), self._tasks, self._alive)
                    term.run(election, stopping)
                except OutageError as error:
                    log.warning("the mirror must be checked afresh", why=str(error))
                    election.doubt()  # or two watchers that both think they lead would fence each other off in turn
            stopping.wait(0.5)
        campaigner.join(5)
        election.resign()

    def _campaign(self) -> None:
        try:
            self._election.campaign()
            if self._election.leading and (origin := self._client.clock_origin()) is not None:
                self._clock.follow(origin)
        except OutageError as error:
            log.warning("leader election failed", why=str(error))

    def _keep_campaigning(self, stopping: threading.Event) -> None:
        while not stopping.wait(min(self._settings.lease_seconds / 5, 2)):
            self._campaign()


class Term:
    """From taking the mirror over until something goes wrong. The next term lists everything and mends it."""

    def __init__(
        self, settings: Settings, client: Client, mirror: Mirror, tasks: Queue[Task], alive: Callable[[], None]
    ) -> None:
        self._mirror = mirror
        self._updates: queue.Queue[Update] = queue.Queue(maxsize=16)
        discovery = Discovery(client, ABSENT_SECONDS)
        self._reflectors = [Reflector(client, kind, settings.namespace, self._updates, discovery) for kind in RESOURCES]
        self._publisher = Publisher(mirror, tasks, time.monotonic(), alive)

    def run(self, election: Election, stopping: threading.Event) -> None:
        log.info("leading", epoch=self._mirror.epoch)
        for reflector in self._reflectors:
            reflector.start()
        resting_until = 0.0
        try:
            while (election.leading or not election.rival) and not stopping.is_set():
                tick = _TICK if self._publisher.has_hints or self._mirror.unsent else _IDLE_TICK
                with suppress(queue.Empty):
                    update = self._updates.get(timeout=max(resting_until - time.monotonic(), 0) or tick)
                    for found in (update, *(self._updates.get_nowait() for _ in range(self._updates.qsize()))):
                        self._publisher.absorb(found)
                if (now := time.monotonic()) >= resting_until:
                    unsent = len(self._mirror.unsent)
                    resting_until = now + min(_REST + unsent * _REST_A_RECORD, _LONGEST_REST) if unsent else 0
                    self._publisher.publish(now, in_touch=election.leading)
            log.info("no longer leading", why=f"{election.rival} holds the Lease" if election.rival else "stopping")
        finally:
            for reflector in self._reflectors:
                reflector.stop()
