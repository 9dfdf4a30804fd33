"""The promises of docs/steering.md."""

from collections import Counter

import pytest

from benchmarks.workloads import ZONE, spread
from tests.stages.steering.world import SteeredWorld
from tidepack.model import labels as keys
from tidepack.model.taints import SURPLUS
from tidepack.simulation.availability import busiest_window
from tidepack.state.readiness import is_undeclared
from tidepack_workers.cli import release


@pytest.fixture
def world():
    made = SteeredWorld(deletion_costs=True)
    made.shrink()
    assert made.tainted() and len(made.costs()) == 6
    return made


def test_a_steady_load_makes_no_write_to_the_cluster_or_the_store(world):
    world.run(120)
    before = len(world.patches), world.store_position
    world.run(1800)
    assert (len(world.patches), world.store_position) == before


def test_new_pods_avoid_a_surplus_node_until_only_it_has_room_and_none_is_bought_for_them(world):
    (surplus,) = (node.node for node in world.status().target.surplus)
    world.deploy("few", 2, "450m")
    assert surplus not in world.nodes_of("few")
    world.deploy("rest", 4, "450m")
    assert surplus in world.nodes_of("rest") and len(world.launched()) == 3


def test_surplus_taints_are_neither_drift_nor_a_correction_of_the_pool(world):
    world.run(1200)
    claim = next(iter(world.state.claims.values()))
    assert not any(is_undeclared(taint, claim, None) for taint in SURPLUS)
    assert world.tainted() and not world.state.pool_corrections and not world.removals
    assert not any(node.taints for node in world.state.state_nodes.values())


def test_a_scale_in_empties_the_surplus_node_without_an_eviction(world):
    (surplus,) = (node.node for node in world.status().target.surplus)
    world.scale("web", 4)
    world.run_until(lambda: surplus not in world.alive(), 300)
    assert not world.removals


def test_a_scale_in_keeps_a_required_spread():
    world = SteeredWorld(deletion_costs=True)
    world.deploy("web", 15, "450m", topologySpreadConstraints=[spread({"app": "web"})])
    for replicas in (11, 9, 4, 3):
        world.run(40)
        world.scale("web", replicas)
        world.run(1)
        pods = [pod for pod in world.state.pods.values() if pod.movable]
        zones = Counter(world.state.nodes[pod.node].labels[ZONE] for pod in pods)
        assert len(pods) == replicas and len(zones) == 3 and max(zones.values()) - min(zones.values()) <= 1


def test_a_users_cost_stays_and_its_replica_set_is_left_to_the_user(world):
    name = min(world.costs())
    world.annotate(name, {keys.DELETION_COST: "-3"})
    world.run(30)
    assert world.costs() == {name: {keys.DELETION_COST: "-3"}}


def test_a_cost_that_a_user_writes_between_our_read_and_our_patch_stays():
    world, raced = SteeredWorld(deletion_costs=True), []

    def race(method, path, body):
        if method == "PATCH" and "/pods/" in path and not raced:
            raced.append(path.rpartition("/")[2])
            world.annotate(raced[0], {keys.DELETION_COST: "9"})

    world.refuse(race)
    world.shrink()
    assert world.costs() == {raced[0]: {keys.DELETION_COST: "9"}}


@pytest.mark.parametrize(
    "stop",
    [
        lambda world: world.pause("disruption"),
        lambda world: world.configure(soft_taints=False, deletion_costs=False),
        lambda world: world.configure(dry_run=True),
        lambda world: (world.lose_records(), world.configure(soft_taints=False, deletion_costs=False)),
    ],
    ids=["pause", "settings", "dry run", "settings, after a loss of Redis"],
)
def test_no_mark_is_left(world, stop):
    name, theirs = min(world.tainted()), {"key": "theirs", "effect": "PreferNoSchedule"}
    world.set_taints(name, [theirs, *world.node(name)["spec"]["taints"]])
    stop(world)
    world.run(25)
    assert not world.tainted() and not world.costs() and world.node(name)["spec"]["taints"] == [theirs]


def test_a_dry_run_leaves_the_marks_of_another_installation(world):
    marks = world.tainted(), world.costs()
    world.lose_records()
    world.configure(dry_run=True)
    world.run(120)
    assert (world.tainted(), world.costs()) == marks


def test_a_pause_also_clears_a_node_whose_drain_is_stuck(world):
    name = min(world.tainted())
    world.refuse(lambda method, path, body: path.endswith("/eviction"))
    world.delete_node(name)
    world.run(10)
    world.pause("disruption")
    world.run(25)
    assert world.node(name) and not world.tainted()


def test_a_node_whose_move_was_called_off_loses_its_taints(world):
    (surplus,) = (node.node for node in world.status().target.surplus)
    world.refuse(lambda method, path, body: path.endswith("/eviction"))
    world.configure(restart_price=0, move_timeout_seconds=20)
    world.run_until(lambda: world.events("DisruptionCalledOff"), 300, longest_stride=2)
    world.run(15)
    assert world.is_open(surplus)


def test_release_removes_our_marks_past_an_object_that_is_refused(world, monkeypatch):
    monkeypatch.setattr(release, "_AT_A_TIME", 1)  # the simulator is for one thread at a time
    refused, users, *_ = sorted(world.costs())
    world.annotate(users, {keys.DELETION_COST: "-3"})
    world.refuse(lambda method, path, body: method == "PATCH" and path.endswith(f"/{refused}"))
    run, tainted = release.Release(world.client), len(world.tainted())
    assert (run.soft_taints(), run.deletion_costs()) == (tainted, 5)
    assert not world.tainted() and world.costs().keys() == {refused, users}
    assert world.costs()[users] == {keys.DELETION_COST: "-3"}
    assert len(run.problems) == 1 and refused in run.problems[0]


def test_writes_keep_to_the_rate_and_all_are_made_in_the_end():
    world = SteeredWorld(steering_writes_per_minute=12)
    world.deploy("web", 40, "40m")
    world.run(10)
    world.patches.clear()
    world.configure(deletion_costs=True)
    world.run_until(lambda: len(world.costs()) == 40, 400, longest_stride=5)
    assert busiest_window(((moment, 1) for moment, _ in world.patches), 60) <= 12 + 12 / 6


@pytest.mark.parametrize("code", [403, 422, 500])
def test_refused_pods_neither_stop_the_others_nor_use_up_the_rate(code):
    world = SteeredWorld(steering_writes_per_minute=12)
    world.deploy("guarded", 30, "20m")
    world.deploy("web", 6, "20m")
    allow = world.refuse(lambda method, path, body: method == "PATCH" and "/guarded-" in path, code)
    world.configure(deletion_costs=True)
    world.run_until(lambda: len(world.costs()) == 6, 50, longest_stride=5)
    world.run(60)
    refused = world.status().steering.refused
    assert refused and all(key.startswith("pod/default/guarded-") and "no-touching" in refused[key] for key in refused)
    allow()
    world.run_until(lambda: len(world.costs()) == 36 and not world.status().steering.refused, 900, longest_stride=10)


def test_a_refused_node_is_tried_less_and_less_often():
    world = SteeredWorld(deletion_costs=True)
    world.refuse(lambda method, path, body: method == "PATCH" and "surplus" in str(body))
    world.shrink()
    world.patches.clear()
    world.run_until(lambda end=world.now + 600: world.now >= end, 700, longest_stride=10)
    assert len(world.costs()) == 6 and 0 < max(Counter(path for _, path in world.patches).values()) <= 5


def test_a_missing_permission_is_named_once_and_taints_go_on():
    world, calls = SteeredWorld(deletion_costs=True), []
    denial = 'pods "web" is forbidden: User "launch" cannot get resource "pods" in API group "" in the namespace "x"'
    world.refuse(
        lambda method, path, body: method == "GET" and "/pods/" in path and not calls.append(path), 403, denial
    )
    world.shrink()
    ((key, why),) = world.status().steering.refused.items()
    assert key == "namespace/default" and "settings.deletionCosts" in why
    assert world.tainted() and len(calls) <= 2
