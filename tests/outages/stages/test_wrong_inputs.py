"""No single wrong input removes much of a cluster: at most three of these ten nodes may go within five minutes."""

import pytest

from tests.outages.stages.world import MINUTE, ON_REDIS, pool

NODES, CAP, WINDOW = 10, 3, 5 * MINUTE


@pytest.fixture
def world(start):
    world = start(pool(budget="100%"))
    world.deploy("web", NODES)
    world.run(6 * MINUTE)
    return world


def most_nodes_hit_in_a_window(world):
    first = {}
    for step in sorted(world.removals + world.terminations, key=lambda step: step.time):
        first.setdefault(step.node, step.time)
    # A node is counted against the cap some seconds before it loses a pod, so the window is taken a little short.
    return max((sum(t <= other < t + WINDOW - MINUTE for other in first.values()) for t in first.values()), default=0)


@pytest.mark.parametrize("report", ["missing", "stopped", "gone"])
def test_ec2_alone_cannot_declare_ready_nodes_dead(world, report):
    world.ec2_reports(report, also_by_id=True)
    world.run(20 * MINUTE)
    assert world.killed() == []
    assert most_nodes_hit_in_a_window(world) <= CAP
    assert world.fewest_serving["web"] >= NODES - CAP


@pytest.mark.parametrize("cause", ["maintenance", "stopping", "spot warning"])
def test_notices_that_name_every_on_demand_instance_are_capped(world, cause):
    world.send_notice(cause, world.alive())
    world.run(6 * MINUTE)
    assert 0 < most_nodes_hit_in_a_window(world) <= CAP
    assert world.killed() == []
    assert world.events("RemovalCapped")


def test_maintenance_that_the_cap_held_back_is_not_forgotten(world):
    old = set(world.alive())
    world.send_notice("maintenance", old)
    world.run_until(lambda: not old & set(world.alive()) and world.serving("web") == NODES, 30 * MINUTE)


@ON_REDIS
def test_emptying_redis_starts_the_cap_afresh_and_does_not_lift_it(world):
    nodes = world.alive()
    for _ in range(2):
        world.empty_redis()
        world.send_notice("maintenance", nodes)
        world.run(2 * MINUTE)
    assert 0 < most_nodes_hit_in_a_window(world) <= 2 * CAP


def test_warnings_for_spot_nodes_are_never_held_back(start):
    world = start(pool(capacity_type="spot"))
    world.deploy("web", NODES)
    world.send_notice("spot warning", world.alive())
    world.run(20)
    assert len(world.removals) == NODES


def test_nodes_that_a_person_deletes_are_never_held_back(world):
    for node in world.alive():
        world.delete_node(node)
    world.run(20)
    assert len(world.removals) == NODES


def test_machines_that_are_dead_by_two_signs_are_never_held_back(world):
    old = set(world.alive())
    for node in old:
        world.stop_instance(node)
    world.run_until(lambda: not old & set(world.alive()) and world.serving("web") == NODES, 4 * MINUTE)


def test_deselecting_every_image_is_capped_at_a_budget_of_all_nodes(start):
    world = start(pool(budget="100%"))
    for number in range(NODES):  # owners of one pod each, so that only the cap holds the moves back
        world.deploy(f"app-{number}", 1, wait=False)
    world.run(6 * MINUTE)
    world.select_image("ami-other")
    world.run(8 * MINUTE)
    assert 0 < most_nodes_hit_in_a_window(world) <= CAP
    assert world.killed() == []


def test_an_expiry_that_is_far_too_short_is_capped(start):
    world = start(pool(budget="100%", expireAfter="1m", terminationGracePeriod="1m"))
    for number in range(NODES):
        world.deploy(f"app-{number}", 1, wait=False)
    world.run(8 * MINUTE)
    assert 0 < most_nodes_hit_in_a_window(world) <= CAP


def test_losing_every_claim_takes_no_workload_down(world):
    for node in world.alive():
        world.delete_claim(node, strip_finalizer=True)
    world.run(6 * MINUTE)
    assert world.killed() == []
    assert most_nodes_hit_in_a_window(world) <= CAP


@ON_REDIS
def test_nodes_whose_pods_are_missing_from_the_mirror_are_not_removed_as_empty(world):
    world.patch_pool({"disruption": {"consolidateAfter": "0s"}})
    for uid in world.records("pod"):
        world.write_record("pod", uid, b"")
    world.run(MINUTE)
    assert (world.killed(), world.fewest_serving["web"]) == ([], NODES)
    assert world.metric("moves") <= 10, "each move taints every node and is called off"


@ON_REDIS
def test_nodes_that_are_not_ready_only_in_the_mirror_are_not_repaired(world):
    name, record = next(iter(world.records("node").items()))
    world.write_record("node", name, record | {"ready": False})
    world.run(30 * MINUTE)
    assert (world.terminations, world.removals) == ([], [])


@ON_REDIS
def test_nodes_that_are_missing_from_the_mirror_are_not_removed(world):
    for name in world.records("node"):
        world.write_record("node", name, b"")
    world.run(30 * MINUTE)
    assert (world.terminations, world.removals) == ([], [])
