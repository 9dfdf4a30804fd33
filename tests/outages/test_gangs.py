"""A gang of 16 GPU pods, with capacity for 12 in the cheapest zone: on real processes, and write by write."""

import os
import threading
from collections import Counter

import pytest
from structlog.testing import capture_logs

from benchmarks import workloads
from tests.gangs.crashes import play
from tests.gangs.support import TYPE, A, B, C, World, consumers, gpu_pool, kueue_job, pod_group, request
from tests.harness.foreign_crds import definition
from tests.harness.process import wait_for
from tests.outages.system import OutageSystem
from tidepack.simulation.autoscaler.faults import FaultRates

pytestmark = pytest.mark.timeout(900)
EVERY = int(os.environ.get("GANG_EVERY", "1"))  # with N, only every Nth write is tried
SETTINGS = {"drainNoticeSeconds": 0, "taskDeadlineSeconds": 5, "shunSeconds": 20}


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    """The CRDs come after the watcher has started, and Volcano's never does."""
    shared_aws.reset()
    for zone, price in ((A, 0.2), (B, 0.25), (C, 0.3)):
        shared_aws.set_price(price, TYPE, zone, "spot")
    with OutageSystem(tmp_path_factory.mktemp("gangs"), shared_aws, settings=SETTINGS) as system:
        system.await_sweeps(1)
        system.api.apply([definition(found["kind"], found["apiVersion"]) for found in (request()[1], pod_group()[0])])
        yield system


def start(system, name, **class_spec):
    """Returns the rule by which pods select the new pool."""
    wait_for(lambda: not system.aws.calls_to("CreateFleet") or is_forgotten(system), 60, "the last shortage to lapse")
    system.aws.set_capacity(12, TYPE, A)
    pool = gpu_pool(name, node_class=name, labels={"lane": name})
    system.api.apply([workloads.node_class(name, **class_spec), pool])
    return {"nodeSelector": {"lane": name}}


def is_forgotten(system):
    return all(kind != "shun" for kind, _, _ in system.store.read("", 0).records)


def zones(system, name, state=None):
    return Counter(found.zone for found in system.aws.instances(state) if found.tags["tidepack.dev/nodepool"] == name)


def ends_whole(system, name):
    wait_for(lambda: system.judge.zones_of(name).total() == 16, 180, "the gang to run", 0.5)
    assert system.verdict() == []
    assert system.judge.zones_of(name) == zones(system, name, "running") == {B: 16}
    assert zones(system, name) == {A: 12, B: 16}


def test_real_workers_killed_half_way(system):
    """They die when EC2 has launched the 12, and before they have its answer."""
    killed = threading.Event()

    def kill(call, launched):
        if not killed.is_set():
            system.kill("launch")
            system.kill("pack")
            killed.set()

    system.aws.on_fleet = kill
    system.api.apply(kueue_job("killed", **start(system, "killed")))
    assert killed.wait(120)
    system.start("launch")
    system.start("pack")

    ends_whole(system, "killed")


def test_real_request_in_a_cluster_placement_group_with_redis_lost(system):
    group = system.aws.placement_groups.add("close", "cluster")
    rule = start(system, "booked", placementGroupSelector={"id": group})
    path = system.api.path_of(system.api.apply(request("booked", **rule))[1])

    def holds(kind):
        conditions = system.api.get(path).get("status", {}).get("conditions", ())
        return any((found["type"], found["status"]) == (kind, "True") for found in conditions)

    wait_for(lambda: holds("Provisioned"), 180, "the request", 0.5)
    system.redis.client.flushall()
    system.await_sweeps(3)
    system.api.apply(consumers("booked", **rule))

    ends_whole(system, "booked")
    wait_for(lambda: holds("BookingExpired"), 30, "the booking's end", 0.5)


@pytest.mark.parametrize(("count", "capacity", "booked"), [(16, 12, False), (3, 2, True)])
@pytest.mark.parametrize("wipe", [False, True])
def test_in_virtual_time_after_every_write(count, capacity, booked, wipe):
    with capture_logs():
        for step in range(1, play(count, capacity, -1, booked=booked) + 1, EVERY):
            play(count, capacity, step, wipe=wipe, booked=booked)


@pytest.mark.parametrize("seed", range(0, 60, EVERY))
def test_in_virtual_time_under_seeded_faults(seed):
    rates = FaultRates(no_capacity=0.2, wipes_per_hour=30, stale_watches_per_hour=60)
    with capture_logs():
        world = World(kueue_job(count=4), *pod_group("second", 3), stock={A: 3}, fault_rates=rates, fault_seed=seed)
        world.until(lambda: world.bound().total() + world.bound("second").total() == len(world.ec2.running) == 7, 900)
    assert len(world.bound()) == len(world.bound("second")) == 1
