"""Every loop that spends money has a breaker, by zone and by class."""

from collections import Counter

import pytest

from benchmarks.workloads import ZONE, ZONES
from tests.outages.stages.world import HOUR, MINUTE, pool


def launched_since(world, time):
    return [instance for instance in world.launched() if instance.launched >= time]


def test_a_pod_that_can_run_anywhere_leaves_a_zone_whose_nodes_never_register(world):
    world.never_register(ZONES[:1])
    world.deploy("web", 1, wait=False)
    world.run_until(lambda: world.serving("web"), 20 * MINUTE)
    first, second = (instance.zone for instance in world.launched())
    assert first == ZONES[0] != second


def test_a_pod_finds_the_one_zone_whose_nodes_register(world):
    world.never_register(ZONES[:2])
    world.deploy("web", 1, wait=False)
    world.run_until(lambda: world.serving("web"), HOUR)
    assert max(Counter(instance.zone for instance in world.launched()).values()) == 1


def test_a_broken_zone_does_not_hold_the_others_up(world):
    world.never_register(ZONES[:1])
    world.deploy("stuck", 2, nodeSelector={ZONE: ZONES[0]}, wait=False)
    world.run(40 * MINUTE)
    world.deploy("web", 3, wait=False)
    world.run_until(lambda: world.serving("web") == 3, 20 * MINUTE)


def test_a_class_whose_nodes_never_register_tries_one_node_at_a_time_and_recovers(world):
    world.never_register()
    started = world.now
    for number in range(12):
        world.deploy(f"app-{number}", 1, wait=False)
        world.run(5 * MINUTE)
    most = 0
    for _ in range(12):
        world.run(5 * MINUTE)
        most = max(most, len(world.alive()))
    assert most <= 1
    assert len(launched_since(world, started + HOUR)) <= 4
    assert world.events("LaunchBackoff")
    world.never_register(())
    world.run_until(lambda: all(world.serving(f"app-{number}") for number in range(12)), 2 * HOUR)


def test_a_drift_whose_replacements_never_register_backs_off(world):
    world.deploy("web", 3)
    world.never_register()
    world.drift()
    world.run(3 * HOUR)
    later = world.now
    world.run(3 * HOUR)
    assert len(launched_since(world, later)) <= 4
    assert (world.fewest_serving["web"], bool(world.events("LaunchBackoff"))) == (3, True)


def test_a_startup_taint_that_is_never_lifted_backs_the_class_off(start):
    world = start(pool(startupTaints=[{"key": "example.com/agent-not-ready", "effect": "NoSchedule"}]))
    world.never_lift_startup_taints()
    world.deploy("web", 6, wait=False)
    world.run(HOUR)
    later = world.now
    world.run(HOUR)
    assert len(launched_since(world, later)) <= 4
    assert world.events("LaunchBackoff")
    assert any("example.com/agent-not-ready" in message for message in world.warnings())


def test_replacements_that_are_born_drifted_are_not_replaced_without_end(world):
    world.deploy("web", 1)
    world.select_image("ami-other")
    world.run(HOUR)
    assert len(world.launched()) <= 8
    assert world.warnings()


def test_nodes_that_die_as_soon_as_they_have_started_are_not_replaced_without_end(world):
    world.deploy("web", 1)
    end = world.now + HOUR
    while world.now < end and len(world.launched()) <= 12:
        for node in world.nodes_of("web"):
            if node in world.alive():
                world.stop_instance(node)
        world.run(MINUTE)
    assert len(world.launched()) <= 12


def test_pods_whose_binding_is_always_refused_do_not_buy_nodes_without_end(start):
    world = start(pool(consolidate=True))
    world.stop_scheduling()
    world.refuse(lambda method, path, body: path.endswith("/binding"))
    world.deploy("web", 1, wait=False)
    world.run(HOUR)
    assert 1 <= len(world.launched()) <= 12


@pytest.mark.parametrize("cause", ["pause", "backoff"])
def test_whatever_stops_all_launches_while_pods_wait_sets_the_paging_gauge(world, cause):
    if cause == "pause":
        world.pause("launches")
    world.never_register()
    world.run(MINUTE)
    assert world.metric("launches_stopped") == 0
    world.deploy("web", 1, wait=False)
    world.run_until(lambda: world.metric("launches_stopped"), HOUR if cause == "backoff" else 2 * MINUTE)
    world.scale("web", 0)
    world.run(MINUTE)
    assert world.metric("launches_stopped") == 0


def test_a_policy_that_refuses_every_nodeclaim_sets_the_paging_gauge(world):
    world.refuse(lambda method, path, body: method == "POST" and path.endswith("/nodeclaims"))
    world.deploy("web", 1, wait=False)
    world.run_until(lambda: world.metric("launches_stopped"), 10 * MINUTE)
    assert world.launched() == []


def test_a_new_instance_whose_stop_is_announced_counts_as_a_failed_launch(world):
    world.deploy("web", 1, wait=False)
    world.run_until(world.alive, MINUTE)
    world.run(2)
    world.send_notice("stopping", world.alive())
    world.run(20)
    assert world.events("LaunchBackoff", kind="NodePool")
