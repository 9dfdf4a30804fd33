"""A watcher whose RBAC is still that of the first release."""

import queue

import pytest

from tests.stages.rig import Clock, Queue
from tidepack.adapters.kube.client import Client
from tidepack.adapters.kube.publisher import Publisher
from tidepack.adapters.kube.reflector import Reflector, Update
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.records import TEMPLATE_KINDS, Kind
from tidepack.ports.errors import RefusedError
from tidepack.simulation.autoscaler.store import MemoryMirror, MemoryStore
from tidepack.stages.tasks import Task


class Forbidden(Client):
    def call(self, method, path, *args, **query):
        raise RefusedError(f"{method} {path}: 403 forbidden")


@pytest.mark.parametrize("kind", [*TEMPLATE_KINDS.values(), Kind.CSI_DRIVER, Kind.STORAGE_CAPACITY, Kind.POD])
def test_the_mirror_is_trusted_without_the_newer_kinds_and_says_what_is_missing(kind):
    clock, updates = Clock(), queue.Queue()
    store, tasks = MemoryStore(clock), Queue(clock)
    publisher, reflector = Publisher(MemoryMirror(store), tasks, 0), Reflector(Forbidden(), kind, "", updates)
    reflector.start()
    try:
        publisher.absorb(updates.get(timeout=60))
    finally:
        reflector.stop()
    for other in RESOURCES.keys() - {kind}:
        publisher.absorb(Update(other, [], set(), current=True))
    publisher.publish(0)

    trusted = Task.SWEEP in [message.task for message in tasks.waiting]
    told = "Upgrade the chart's RBAC" in store.records[Kind.PROBLEM].get(f"{kind}/*", "")
    assert trusted == told == (kind is not Kind.POD)
