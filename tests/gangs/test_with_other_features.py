"""Gangs beside buffers and static pools, and while the watcher cannot list a kind."""

import pytest

from benchmarks import workloads
from tests.gangs.support import A, B, World, consumers, gpu_pool, kueue_job, pod_group, request
from tests.headroom.support import buffer, condition, pod_template
from tests.simulation.support import nodes_of
from tidepack.adapters.kube.publisher import Publisher
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.records import Kind

PROMPT = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
PROVISIONED = {"Accepted", "Provisioned"}


def small_buffer(replicas=1):
    """Each chunk needs an m5.large, which no gang can use."""
    rules = [workloads.requirement("node.kubernetes.io/instance-type", "m5.large")]
    chunk = pod_template("chunk", "1500m", nodeSelector={"karpenter.sh/nodepool": "small"})
    return workloads.pool("small", rules, disruption=PROMPT), chunk, buffer(template="chunk", replicas=replicas)


def has_room(world):
    return condition(world.api["capacitybuffers"].get("default/spare")).get("reason") == "HasRoom"


def lose_redis_and_list_late(world, monkeypatch, kind, seconds):
    """The next watcher's list of that kind takes so long, and the mirror is trusted without it."""
    clock, watcher, absorb = world.run.clock, world.run.autoscaler.watcher, Publisher.absorb

    def slow(publisher, update):
        if RESOURCES[update.kind].plural == RESOURCES[kind].plural and update.listed is not None:
            clock.after(seconds, absorb, publisher, update)
        else:
            absorb(publisher, update)

    monkeypatch.setattr(Publisher, "absorb", slow)
    clock.every(1, watcher._wake)
    world.run.autoscaler.wipe_store()
    world.wait(seconds + 5)


def test_a_static_pool_that_scales_in_keeps_the_nodes_of_a_running_gang():
    world = World(gpu_pool(replicas=2))
    world.until(lambda: len(world.api.nodes.items) == 2).wait(5).cluster.apply(kueue_job(count=2))
    nodes = nodes_of(world.until(lambda: world.bound().total() == 2).cluster, "train")

    world.cluster.apply(gpu_pool(replicas=1))

    assert nodes_of(world.wait(8).cluster, "train") == nodes
    assert "which is a gang" in world.events("ScalingBlocked")[0]


def test_room_on_booked_nodes_is_no_room_for_a_buffer():
    world = World(*request(count=2))
    world.until(lambda: world.holds() == PROVISIONED)

    world.cluster.load([pod_template("chunk", "1"), buffer(template="chunk", replicas=1)])

    assert world.until(lambda: has_room(world), 40).running().total() == 3


@pytest.mark.parametrize("gang", [[kueue_job(count=2)], request(count=2)], ids=["pods", "request"])
def test_a_buffer_gives_up_a_limit_that_a_gang_needs(gang):
    world = World(gpu_pool(), *small_buffer(), settings={"limits": {"nodes": "2"}})
    world.until(lambda: has_room(world)).cluster.load(gang)

    world.until(lambda: world.running() == {A: 2} and world.launched().total() == 3, 90)


def test_a_gang_that_the_limit_can_never_hold_leaves_the_buffer_its_room():
    world = World(gpu_pool(), kueue_job(count=3), *small_buffer(), settings={"limits": {"nodes": "2"}})
    world.until(lambda: has_room(world), 40).wait(11)
    assert has_room(world) and world.launched().total() == 1


def test_a_running_gang_stays_while_the_pod_groups_are_not_listed(monkeypatch):
    pool, settings = gpu_pool(disruption=PROMPT), {"shun_seconds": 5, "restart_price": 0}
    world = World(pool, *pod_group(count=2), stock={A: 1}, settings=settings)
    claims = set(world.settles(B, 2).claims)
    world.ec2.stock.clear()
    pool["spec"]["template"]["metadata"] = {"labels": {"version": "2"}}
    world.cluster.apply(pool)

    lose_redis_and_list_late(world, monkeypatch, Kind.POD_GROUP, 30)

    assert set(world.claims) == claims


@pytest.mark.parametrize("kind", [Kind.PROVISIONING_REQUEST, Kind.POD_TEMPLATE])
def test_a_booking_stays_while_its_objects_are_not_listed(monkeypatch, kind):
    world = World(*request(count=2))
    world.until(lambda: world.holds() == PROVISIONED)

    lose_redis_and_list_late(world, monkeypatch, kind, 45)

    world.cluster.apply(consumers(count=2))
    assert world.settles(A, 2).launched() == {A: 2}


def test_a_request_does_not_fail_for_templates_that_are_not_listed(monkeypatch):
    monkeypatch.setattr("tidepack.stages.gangs.conditions._TEMPLATE_SECONDS", 5)
    world = World(*request(count=2), timings={"boot_seconds": 30}).wait(6)

    lose_redis_and_list_late(world, monkeypatch, Kind.POD_TEMPLATE, 15)

    world.until(lambda: world.holds() == PROVISIONED, 30)


@pytest.mark.parametrize("kind", [Kind.UPSTREAM_BUFFER, Kind.POD_TEMPLATE])
def test_a_buffer_keeps_its_node_while_its_objects_are_not_listed(monkeypatch, kind):
    world = World(*small_buffer())
    claims = set(world.until(lambda: has_room(world)).claims)

    lose_redis_and_list_late(world, monkeypatch, kind, 30)

    assert set(world.claims) == claims
