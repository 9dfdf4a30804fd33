"""A drifted node of a static pool gets a new one first."""

import pytest

from tests.outages.stages.world import MINUTE, pool
from tests.static_pools.support import started

SETTINGS = {"max_removed_share": 1}


def roll(world, within=15 * MINUTE):
    """Runs until every node is new. Returns each number of nodes that the pool had on the way."""
    old, sizes = set(world.nodes()), set()

    def done():
        sizes.add(len(world.nodes()))
        return not old & set(world.nodes())

    world.run_until(done, within, longest_stride=3)
    return sizes


@pytest.mark.parametrize(("budget", "most", "surge"), [("1", None, 1), ("2", None, 2), ("100%", 5, 1)])
def test_it_keeps_within_the_budget_and_the_limit(budget, most, surge):
    world = started(4, pool(), budget=budget, most=most, settings=SETTINGS)
    world.deploy("web", 3, min_available=2)
    world.drift("fixed")
    sizes = roll(world)
    assert (min(sizes), max(sizes)) == (4, 4 + surge)
    world.run(MINUTE)
    assert len(world.launched()) == 8 and len(world.nodes()) == world.status_nodes() == 4
    assert world.fewest_serving["web"] == 2 and world.serving("web") == 3


def test_without_room_under_the_limit_the_node_stays():
    world = started(2, most=2)
    world.drift("fixed")
    world.run(MINUTE)
    assert len(world.launched()) == len(world.nodes()) == 2
    assert "limits.nodes of 2 leaves no room" in world.kept_because(world.nodes()[0])


def test_pods_that_the_new_node_cannot_take_go_to_another_pool():
    world = started(1, pool())
    world.deploy("web", 1)
    taint = {"key": "dedicated", "effect": "NoSchedule"}
    world.patch_pool({"template": {"spec": {"taints": [taint]}}}, "fixed")
    roll(world)
    world.run(30)
    assert len(world.nodes()) == 1 and world.nodes_of("web") == world.nodes("general") and len(world.launched()) == 3


def test_a_node_that_nothing_can_replace_stays():
    world = started(1)
    rule = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["x9.unheard"]}
    world.patch_pool({"template": {"spec": {"requirements": [rule]}}}, "fixed")
    world.run(MINUTE)
    assert len(world.launched()) == len(world.nodes()) == 1
    assert "no replacement can be launched" in world.kept_because(world.nodes()[0])


def test_a_move_that_is_lost_with_redis_costs_no_pod(shared_redis):
    shared_redis.flushall()
    world = started(2, redis=shared_redis, budget="1")
    world.deploy("web", 2)
    world.drift("fixed")
    world.run_until(lambda: len(world.nodes()) == 3, MINUTE)
    world.empty_redis()
    assert min(roll(world)) == 2
    world.settle_at(2)
    assert len(world.removals) == 2
