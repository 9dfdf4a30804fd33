"""A move is done when the successors serve, not when the old pods are gone."""

import pytest

from tests.outages.stages.world import HOUR, MINUTE, ON_REDIS, pool
from tidepack.model.records import Kind

FAULTS = pytest.mark.parametrize("fault", ["never created", "never Ready"])


def test_a_healthy_drift_replaces_every_node_and_keeps_three_of_four_serving(start):
    world = start(pool(budget="100%"))
    world.deploy("web", 4)
    old = set(world.alive())
    world.drift()
    world.run_until(lambda: not old & set(world.alive()), 15 * MINUTE)
    assert world.fewest_serving["web"] == 3
    assert (world.serving("web"), len(world.launched()), world.killed()) == (4, 8, [])


@FAULTS
@pytest.mark.parametrize("budget", ["10%", "100%"])
def test_drift_stops_after_the_first_pod_whose_successor_does_not_serve(start, fault, budget):
    world = start(pool(budget=budget))
    world.deploy("web", 4)
    world.break_new_pods("web", fault)
    world.drift()
    world.run(HOUR)
    assert world.fewest_serving["web"] == 3
    assert any("web" in message for message in world.events("ReplacementsNotReady", kind="NodePool"))
    assert len(world.launched()) <= 9


@FAULTS
def test_consolidation_stops_after_the_first_pod_whose_successor_does_not_serve(start, fault):
    world = start(pool(budget="100%", consolidate=True))
    world.deploy("filler", 4)
    world.deploy("web", 4, "300m")
    assert len(world.nodes_of("web")) == 4
    world.break_new_pods("web", fault)
    world.scale("filler", 0)
    world.run(HOUR)
    assert world.fewest_serving["web"] == 3
    assert world.events("ReplacementsNotReady", kind="NodePool")


@FAULTS
def test_drift_goes_on_once_the_successors_serve(world, fault):
    world.deploy("web", 4)
    old = set(world.alive())
    world.break_new_pods("web", fault)
    world.drift()
    world.run(20 * MINUTE)
    world.break_new_pods("web", None)
    world.run_until(lambda: not old & set(world.alive()) and world.serving("web") == 4, HOUR)
    assert world.fewest_serving["web"] == 3


def test_an_owner_that_is_scaled_down_meanwhile_is_not_waited_for(world):
    world.deploy("web", 4)
    old = set(world.alive())
    world.break_new_pods("web", "never created")
    world.drift()
    world.run_until(lambda: world.removals, 5 * MINUTE)
    world.scale("web", 3)
    world.break_new_pods("web", None)
    world.run_until(lambda: not old & set(world.alive()) and world.serving("web") == 3, 9 * MINUTE)
    assert (world.fewest_serving["web"], world.events("ReplacementsNotReady")) == (2, [])


@pytest.mark.parametrize("first_eviction", ["in the notice", "refused"])
@ON_REDIS
def test_an_owner_that_is_scaled_in_before_the_first_eviction_does_not_stall_the_move(world, first_eviction):
    world.deploy("web", 4, "400m")
    (old,) = world.alive()
    allow = world.refuse(lambda method, path, body: path.endswith("/eviction"), 429)
    world.drift()
    if first_eviction == "refused":  # by then the move has recorded that four pods are Ready
        world.run_until(lambda: world.records(Kind.AWAITED_WORKLOAD), 2 * MINUTE, longest_stride=1)
    else:
        world.run_until(lambda: world.node(old)["spec"].get("unschedulable"), 2 * MINUTE, longest_stride=1)
    world.scale("web", 2)
    world.run(1)
    assert world.removals == []
    allow()
    world.run_until(lambda: old not in world.alive() and world.serving("web") == 2, 3 * MINUTE)
    assert (world.events("ReplacementsNotReady"), world.events("DisruptionCalledOff")) == ([], [])
    assert (world.fewest_serving["web"], len(world.removals)) == (1, 2)


def test_an_owner_with_pods_in_several_pools_loses_one_pod_in_all(start):
    world = start(*(pool(name, budget="100%") for name in "ab"))
    world.patch_pool({"limits": {"cpu": "4"}}, "a")
    world.deploy("web", 4)
    world.patch_pool({"limits": None}, "a")
    assert sorted(world.node(node)["metadata"]["labels"]["karpenter.sh/nodepool"] for node in world.alive()) == [
        *"aabb"
    ]
    world.break_new_pods("web", "never Ready")
    for name in "ab":
        world.drift(name)
    world.run(30 * MINUTE)
    assert world.fewest_serving["web"] == 3


@FAULTS
@ON_REDIS
def test_a_stalled_move_stays_stopped_when_redis_is_emptied(world, fault):
    world.deploy("web", 4)
    world.break_new_pods("web", fault)
    world.drift()
    world.run_until(lambda: world.removals, 5 * MINUTE)
    for _ in range(3):
        world.run(2 * MINUTE)
        world.empty_redis()
    world.run(20 * MINUTE)
    assert world.fewest_serving["web"] == 3


def test_pods_that_have_gained_a_label_move_to_one_replacement(world):
    world.deploy("web", 3, "500m")
    (old,) = world.alive()
    world.label_pods("web", {"role": "replica"})
    world.drift()
    world.run_until(lambda: old not in world.alive() and world.serving("web") == 3, 5 * MINUTE)
    world.run(5 * MINUTE)
    assert len(world.launched()) == 2


def test_a_node_that_a_template_names_is_kept_with_the_reason(world):
    world.deploy("web", 1)
    (node,) = world.alive()
    world.deploy("pinned", 1, "100m", nodeName=node)
    world.drift()
    world.run(5 * MINUTE)
    assert (world.removals, world.alive(), len(world.launched())) == ([], [node], 1)
    assert "nodeName" in world.kept_because(node)


def test_an_owner_of_another_api_group_with_a_built_in_kinds_name_is_paced_like_any_other(start):
    world = start(pool(budget="100%"))
    world.deploy("web", 4, "300m")
    world.refuse(lambda method, path, body: method == "GET" and "/replicasets/" in path, 404)
    world.break_new_pods("web", "never created")
    world.drift()
    world.run(8 * MINUTE)
    assert world.fewest_serving["web"] == 3


@FAULTS
def test_a_pdb_that_waits_for_our_own_eviction_does_not_start_the_termination_grace_period(start, fault):
    world = start(pool(budget="100%", terminationGracePeriod="5m"))
    world.deploy("web", 4, "300m", min_available=3)
    world.break_new_pods("web", fault)
    world.drift()
    world.run(9 * MINUTE)
    assert (world.fewest_serving["web"], world.killed()) == (3, [])


@FAULTS
def test_a_workload_keeps_a_serving_pod_on_a_node_that_is_still_in_the_load_balancers(start, fault):
    def reachable():
        labels = (world.node(node)["metadata"]["labels"] for node in old if node in world.nodes_of("web"))
        return any("node.kubernetes.io/exclude-from-external-load-balancers" not in own for own in labels)

    world = start(pool(budget="100%"))
    world.deploy("web", 3)
    old = world.alive()
    world.break_new_pods("web", fault)
    world.drift()
    world.run_until(lambda: not reachable() or world.events("ReplacementsNotReady"), 5 * MINUTE)
    assert reachable()
