"""A 403 or a 404 for an optional kind may pass, so it does not prove that there are no such objects."""

import queue
import threading
from types import SimpleNamespace

import pytest

from tests.gangs.support import A, World, consumers, request
from tests.gangs.test_with_other_features import PROVISIONED, has_room, small_buffer
from tests.headroom.support import buffer
from tests.stages.rig import Clock, Queue
from tidepack.adapters.kube import discovery
from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.adapters.kube.publisher import Publisher
from tidepack.adapters.kube.reflector import Reduced, Reflector, Update
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.gangs import PodGroup
from tidepack.model.records import Kind
from tidepack.ports.errors import BusyError, RefusedError
from tidepack.simulation.autoscaler.store import MemoryMirror, MemoryStore
from tidepack.state.unlisted import NOT_LISTED

BUFFERS = Kind.CAPACITY_BUFFER, Kind.UPSTREAM_BUFFER


def failure(kind, error):
    """What the real reflector reports when its list fails so."""

    class Failing(Client):
        def call(self, *args, **query):
            raise error("no")

    reflector = Reflector(Failing(), kind, "", updates := queue.Queue())
    reflector.start()
    try:
        return updates.get(timeout=60)
    finally:
        reflector.stop()


def fail(world, error, *kinds):
    watcher = world.run.autoscaler.watcher
    for kind in kinds:
        watcher._publisher.absorb(failure(kind, error))
    world.run.clock.every(1, watcher._wake)


@pytest.mark.parametrize(("error", "kinds"), [(NotFoundError, BUFFERS), (RefusedError, [Kind.POD_TEMPLATE])])
def test_a_buffer_keeps_its_node(error, kinds):
    world = World(*small_buffer())
    claims = set(world.until(lambda: has_room(world)).claims)

    fail(world, error, *kinds)

    assert set(world.wait(30).claims) == claims


def test_a_booking_stays():
    world = World(*request(count=2))
    world.until(lambda: world.holds() == PROVISIONED)

    fail(world, RefusedError, Kind.PROVISIONING_REQUEST)

    world.wait(45).cluster.apply(consumers(count=2))
    assert world.settles(A, 2).launched() == {A: 2}


class Watcher:
    def __init__(self, kind, *known):
        self.kind, self.store = kind, MemoryStore(clock := Clock())
        self.publisher = Publisher(mirror := MemoryMirror(self.store), Queue(clock), 0)
        self.keys = lambda: list(mirror.keys_of(kind))
        for other in RESOURCES:
            self.publisher.absorb(Update(other, [], set(), current=True))
        self.lists(*known)

    def lists(self, *keys):
        self.publisher.absorb(
            Update(self.kind, [Reduced(key, OBJECTS[self.kind]) for key in keys], set(keys), None, "")
        )
        self.publisher.absorb(Update(self.kind, [], current=True))

    def at(self, now, error=None):
        """Returns the kind's keys in the mirror, whether nodes are kept for it, and whether RBAC is blamed."""
        self.publisher.publish(now)
        if error:
            self.publisher.absorb(failure(self.kind, error))
            self.publisher.publish(now)
        problem = self.store.records[Kind.PROBLEM].get(f"{self.kind}/*", "")
        return self.keys(), problem.startswith(NOT_LISTED), "RBAC" in problem


OBJECTS = {
    Kind.POD_GROUP: PodGroup(2),
    Kind.CAPACITY_BUFFER: RESOURCES[Kind.CAPACITY_BUFFER].read(buffer(template="chunk", replicas=1)),
}


def test_an_error_is_believed_once_it_has_lasted_and_each_new_one_is_doubted_again():
    watcher = Watcher(Kind.POD_GROUP, "a")
    assert watcher.at(1, NotFoundError) == (["a"], True, False)
    watcher.lists("a")
    assert watcher.at(400) == (["a"], False, False)

    assert watcher.at(410, NotFoundError) == watcher.at(700, NotFoundError) == (["a"], True, False)
    assert watcher.at(711) == watcher.at(720, NotFoundError) == ([], False, False)


def test_a_list_that_is_under_way_when_the_doubt_ends_keeps_its_first_pages():
    watcher = Watcher(Kind.POD_GROUP, "a")
    watcher.at(1, RefusedError)
    watcher.publisher.absorb(Update(Kind.POD_GROUP, [Reduced("a", OBJECTS[Kind.POD_GROUP])]))
    watcher.at(302)
    watcher.publisher.absorb(Update(Kind.POD_GROUP, [], {"a"}, None, ""))
    assert watcher.at(303) == (["a"], False, False)


def test_a_crd_that_was_never_there_holds_nothing_up():
    assert Watcher(Kind.CAPACITY_BUFFER).at(1, NotFoundError) == ([], False, False)


def test_a_refusal_keeps_nodes_even_if_redis_knows_no_object_but_not_for_ever():
    watcher = Watcher(Kind.CAPACITY_BUFFER)
    assert watcher.at(1, RefusedError) == ([], True, True)
    assert watcher.at(302) == watcher.at(310, RefusedError) == ([], False, True)


def test_known_buffers_outlast_any_refusal():
    watcher = Watcher(Kind.CAPACITY_BUFFER, "a")
    watcher.at(1, RefusedError)
    assert watcher.at(302) == watcher.at(310, RefusedError) == (["a"], False, True)


def test_the_watches_of_absent_crds_share_one_call_and_each_ends_when_its_api_appears(monkeypatch):
    now, calls = [3], []
    monkeypatch.setattr(discovery, "time", SimpleNamespace(monotonic=lambda: now[0]))

    class Server(Client):
        def call(self, method, path):
            calls.append(now[0])
            if now[0] >= 40:
                raise BusyError("no answer")
            return b'{"groups": [{"versions": [{"groupVersion": "%s/v1"}]}]}' % (b"new" if now[0] > 25 else b"apps")

    class Running(threading.Event):
        def wait(self, seconds):
            now[0] += seconds

    shared = discovery.Discovery(Server(), 10)
    shared.wait_for("new/v1", Running())
    assert calls == [10, 20, 30]

    now[0] = 21  # another watch, which has slept meanwhile, is left to its own list when the server will not say
    shared.wait_for("other/v1", Running())
    assert calls == [10, 20, 30, 40]


def test_a_core_kind_is_listed_again_after_a_404_though_no_api_group_names_it():
    waits = []

    class Server(Client):
        def call(self, method, path):
            return b'{"groups": [{"versions": [{"groupVersion": "apps/v1"}]}]}'

    class Running(threading.Event):
        def wait(self, seconds):
            waits.append(seconds)
            return len(waits) > 3

    discovery.Discovery(Server(), 10).wait_for(RESOURCES[Kind.POD_TEMPLATE].api_version, Running())
    assert len(waits) == 1


def test_a_lasting_refusal_is_written_once():
    watcher = Watcher(Kind.POD_GROUP)
    watcher.at(1, RefusedError)
    watcher.at(302)

    watcher.publisher.absorb(failure(Kind.POD_GROUP, RefusedError))

    assert not watcher.publisher.has_hints
