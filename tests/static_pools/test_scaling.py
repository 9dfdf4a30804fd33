"""A static pool keeps its replicas, whatever the load and whatever fails."""

from collections import Counter

import pytest

from tests.outages.stages.world import MINUTE, pool
from tests.stages.rig import Tampered
from tests.static_pools.support import StaticWorld, started, static_pool
from tidepack.reports.status import status_report
from tidepack.stages.static_pools.scale_out import scale_out
from tidepack.stages.tasks import Task


def status_of(world):
    report = status_report(world.rig.settings, world.rig.state, world.now, mirror_current=True)
    return next(found for found in report.pools if found.name == "fixed")


def test_empty_nodes_are_launched_over_the_zones_and_stay():
    world = started(3, most=4)
    world.run(10 * MINUTE)
    assert len({instance.zone for instance in world.launched()}) == len(world.launched()) == len(world.nodes()) == 3
    assert all(map(world.is_open, world.nodes()))
    assert "static" in world.kept_because(world.nodes()[0])
    status = status_of(world)
    assert (status.nodes, status.replicas, status.limits, status.problem) == (3, 3, {"nodes": "4"}, None)


def test_pods_use_its_room_first_and_buy_nothing_in_it():
    world = StaticWorld(None, static_pool(2), pool())
    world.deploy("web", 3)  # pending before the pool has any node
    assert (len(world.nodes()), len(world.nodes("general"))) == (2, 1)

    world.deploy("pinned", 1, wait=False, nodeSelector={"karpenter.sh/nodepool": "fixed"})
    world.run(20)
    assert len(world.launched()) == 3
    assert "Pool fixed: it is static" in world.events("NoNode")[0]


def test_pods_of_a_dynamic_pool_are_consolidated_onto_it():
    dynamic = pool(consolidate=True)
    dynamic["spec"]["weight"] = 50
    world = started(0, dynamic, settings={"min_node_age_seconds": 0, "restart_price": 0})
    world.deploy("web", 1)
    world.resize(1)
    world.run_until(lambda: world.nodes() and not world.nodes("general"), 5 * MINUTE)
    assert world.nodes_of("web") == world.nodes()


def test_a_scale_in_ignores_budgets_and_takes_the_empty_nodes_first():
    world = started(4, budget="0")
    world.deploy("web", 2)
    busy = world.nodes_of("web")
    world.resize(2)
    world.settle_at(2)
    assert (sorted(world.nodes()), world.removals) == (busy, [])

    world.resize(0)  # as in Karpenter, the pods go although no other node can take them
    world.settle_at(0)
    assert [removal.how for removal in world.removals] == ["evicted"] * 2 and not world.killed()


def test_a_scale_in_keeps_the_zones_even():
    world = started(6)
    world.resize(3)
    world.settle_at(3)
    zones = Counter(world.node(name)["metadata"]["labels"]["topology.kubernetes.io/zone"] for name in world.nodes())
    assert list(zones.values()) == [1, 1, 1]


def test_a_scale_in_waits_for_pdbs_and_do_not_disrupt():
    world = started(3, terminationGracePeriod="10s")
    world.deploy("db", 1, min_available=1)
    [guarded] = world.nodes_of("db")
    protected = next(name for name in world.nodes() if name != guarded)
    world.protect(protected)
    world.resize(0)
    world.run(2 * MINUTE)
    assert (set(world.nodes()), world.removals) == ({guarded, protected}, [])
    assert "has 2 nodes too many" in status_of(world).problem and "do-not-disrupt" in world.events("ScalingBlocked")[0]

    world.protect(protected, None)
    world.settle_at(1)
    world.run(15)
    assert "PDB default/db" in status_of(world).problem
    world.resize(1)
    world.run(5)
    assert (world.nodes(), status_of(world).problem) == ([guarded], None)


def test_a_scale_in_keeps_to_the_cap_on_removals():
    world = started(5)
    world.deploy("web", 5)
    world.resize(0)
    world.run(2 * MINUTE)
    assert len(world.nodes()) == 2 and "maxRemovedShare" in status_of(world).problem
    world.settle_at(0, 6 * MINUTE)


def test_a_stale_mirror_removes_no_node_too_many():
    world = started(3)
    world.resize(2)
    world.rig.sync()
    world.delete_claim(world.nodes()[-1])  # the mirror does not show this yet
    assert world.rig.call(Task.SCALE, "fixed") == ""

    world.resize(1)
    world.rig.sync()
    world.resize(2)
    assert world.rig.call(Task.SCALE, "fixed") == ""


def test_two_workers_that_saw_the_same_count_launch_once():
    world = started(1)
    world.resize(3)
    world.rig.sync()
    other = world.rig.worker()
    racing = Tampered(world.rig.store, "commit", before=lambda: scale_out(other, "fixed"))
    assert world.rig.call(Task.SCALE, "fixed", store=racing) == ""
    world.settle_at(3)
    assert len(world.launched()) == 3


@pytest.mark.parametrize("seconds", [0, 5])
def test_a_lost_redis_neither_loses_a_node_nor_doubles_one(shared_redis, seconds):
    shared_redis.flushall()
    world = started(1, redis=shared_redis)
    world.resize(3)
    world.rig.sync()
    assert "2 nodes" in world.rig.call(Task.SCALE, "fixed")
    if seconds:
        world.run(seconds)
    world.empty_redis()
    world.settle_at(3)
    world.run(30)
    assert len(world.launched()) == len(world.nodes()) == 3


def test_an_interrupted_node_is_replaced_in_its_own_pool():
    world = started(1, pool(), capacity_type="spot")
    world.deploy("web", 1)
    [old] = world.nodes()
    world.send_notice("spot warning", [old])
    world.run_until(lambda: old not in world.nodes() and world.serving("web"), 3 * MINUTE)
    assert world.nodes_of("web") == world.nodes() and len(world.launched()) == 2


def test_nodes_that_never_start_are_tried_one_at_a_time():
    world = StaticWorld(None, static_pool(6), registration_timeout_seconds=60)
    world.never_register()
    world.run(2 * MINUTE)
    world.resize(9)  # that mends nothing, so it resets no breaker
    world.run(2 * MINUTE)
    assert len(world.nodes()) <= 3 and len(world.launched()) <= 12
    world.never_register(())
    world.settle_at(9, 20 * MINUTE)


def test_it_stops_at_its_limit_and_says_so():
    world = StaticWorld(None, static_pool(3, most=2))
    world.settle_at(2)
    world.run(15)
    assert len(world.launched()) == 2 and "lacks 1 node, as its limits.nodes is 2" in status_of(world).problem


@pytest.mark.parametrize(("what", "replicas"), [("launches", 3), ("disruption", 1)])
def test_a_pause_holds_it(what, replicas):
    world = started(2)
    world.pause(what)
    world.resize(replicas)
    world.run(30)
    assert len(world.nodes()) == 2 and "paused" in status_of(world).problem
    world.resume()
    world.settle_at(replicas)


def test_a_dry_run_launches_nothing():
    world = StaticWorld(None, static_pool(2), dry_run=True)
    world.run(30)
    assert not world.launched() and not world.rig.state.claims
    assert status_of(world).problem == "it lacks 2 nodes, as dryRun is set"


def test_a_deleted_pool_leaves_no_node_and_no_record():
    world = StaticWorld(None, static_pool(2, most=1))
    world.settle_at(1)
    world.delete_pool("fixed")
    world.run_until(lambda: not world.nodes(), 2 * MINUTE)
    world.run(5)
    kept = [key for kind, key, _ in world.rig.state.records() if key.endswith((":fixed", "blocked/fixed"))]
    assert (kept, len(world.launched())) == ([], 1)
