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
from tidepack.adapters.kube.publisher import Publisher
from tidepack.adapters.kube.reflector import Reflector, Update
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
_TICK = 0.05
_REST = 0.1  # seconds between two writes to the mirror; each sends its own tasks, and a burst would bury the workers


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

    def __init__(self, settings: Settings, client: Client, mirror: Mirror, tasks: Queue[Task]) -> None:
        self._mirror = mirror
        self._updates: queue.Queue[Update] = queue.Queue(maxsize=16)
        self._reflectors = [Reflector(client, kind, settings.namespace, self._updates) for kind in RESOURCES]
        self._publisher = Publisher(mirror, tasks, time.monotonic(), lambda: touch(settings))

    def run(self, election: Election, stopping: threading.Event) -> None:
        log.info("leading", epoch=self._mirror.epoch)
        for reflector in self._reflectors:
            reflector.start()
        resting_until = 0.0
        try:
            while (election.leading or not election.rival) and not stopping.is_set():
                with suppress(queue.Empty):
                    update = self._updates.get(timeout=max(resting_until - time.monotonic(), 0) or _TICK)
                    for found in (update, *(self._updates.get_nowait() for _ in range(self._updates.qsize()))):
                        self._publisher.absorb(found)
                if (now := time.monotonic()) >= resting_until:
                    resting_until = now + _REST if self._mirror.unsent else 0
                    self._publisher.publish(now, in_touch=election.leading)
            log.info("no longer leading", why=f"{election.rival} holds the Lease" if election.rival else "stopping")
        finally:
            for reflector in self._reflectors:
                reflector.stop()
