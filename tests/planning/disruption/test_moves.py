"""Which move a scan chooses."""

import pytest

from benchmarks import catalogs, workloads
from benchmarks.clusters import dealt_evenly
from benchmarks.consolidation import with_fresh_contexts, with_shared_context
from tests.planning.disruption.support import cluster, decide, move, node, pod, pool
from tests.planning.disruption.world import World
from tests.planning.support import SAMPLE, L, M, S
from tidepack.manifests.files.catalog import make_catalog, with_prices
from tidepack.model.disruption import PauseState


def priced(**prices):
    """On demand and spot, by size."""
    named = {{"S": S, "M": M, "L": L}[size]: both for size, both in prices.items()}
    return make_catalog([with_prices(kind, named) for kind in SAMPLE.types if kind.name in (S, M, L)])


def test_empty_nodes_go_together_and_first():
    assert move(cluster(node("a", S), node("b", M), node("c", L, "100m"))) == ("Empty", ["a", "b"], [])


def test_a_node_whose_pods_fit_elsewhere_is_deleted():
    state = cluster(node("full", L, "3", "4"), node("spare", S, "500m"))
    assert move(state) == ("Underutilized", ["spare"], [])


def test_a_node_is_replaced_by_a_smaller_one():
    assert move(cluster(node("a", L, "1500m"))) == ("Underutilized", ["a"], [S])


def test_a_large_node_is_split_when_two_small_ones_cost_less():
    state = cluster(node("a", L, "1500m", "1500m"), catalog=priced(M=(1, None)))
    assert move(state) == ("Underutilized", ["a"], [S, S])


def test_many_nodes_are_repacked_into_fewer():
    state = cluster(*(node(name, M, "2500m") for name in "abc"))
    assert move(state) == ("Underutilized", ["a", "b", "c"], [L])


def test_the_move_that_saves_most_a_pod_comes_first():
    one = pool(budgets=[{"nodes": "1"}])
    state = cluster(one, node("crowded", L, *["150m"] * 10), node("lonely", L, "1500m"))
    assert move(state)[1] == ["lonely"]


def test_a_saving_below_the_least_moves_nothing():
    state = cluster(node("a", M, "1500m"), catalog=priced(S=(0.185, None)))
    assert move(state) is None
    assert move(state, min_saving=0.02, min_saving_per_hour=0.001) == ("Underutilized", ["a"], [S])


def test_spot_replaces_spot_only_with_enough_alternatives():
    catalog = catalogs.broad(spot=True)
    few, many = pool(capacity=("spot",)), pool(capacity=("spot",), types=())
    assert move(cluster(few, node("a", L, "500m", capacity="spot"), catalog=catalog)) is None
    decision, _ = decide(cluster(many, node("a", L, "500m", capacity="spot"), catalog=catalog))
    assert len(decision.proposal.plan.nodes[0].options) >= 5


def test_with_launches_paused_nodes_are_only_deleted():
    assert move(cluster(node("a", L, "1500m")), paused=PauseState(launches=True)) is None
    assert move(cluster(node("a", L, "1"), node("b", L, "1")), paused=PauseState(launches=True))[2] == []


def test_a_pod_that_can_never_be_scheduled_does_not_stop_consolidation():
    hopeless = pod("hopeless", "", "500")
    assert move(cluster(node("a", L, "1500m"), hopeless, waiting=["hopeless"])) == ("Underutilized", ["a"], [S])


def test_room_that_a_pending_pod_needs_is_left_to_it():
    decision, kept = decide(cluster(node("a", L), pod("coming", "", "5"), waiting=["coming"]))
    assert (decision, kept) == (None, {"a": "pending pods need its room"})


@pytest.mark.parametrize("launch", [False, True])
def test_a_shared_context_decides_as_fresh_ones_do(launch):
    def outcome(proposal):
        plan = proposal.plan
        placed = {name: [pod.uid for pod in pods] for name, pods in plan.existing.items()}
        return placed, [(n.types, n.target.zone, [pod.uid for pod in n.pods]) for n in plan.nodes], plan.refused

    records = dealt_evenly(workloads.services(420, seed=3), 12, SAMPLE)
    shared = [outcome(found) for found in with_shared_context(records, launch=launch)]
    assert shared == [outcome(found) for found in with_fresh_contexts(records, 12, launch=launch)]
    assert any(placed for placed, _, _ in shared) and any(new or refused for _, new, refused in shared)


@pytest.mark.parametrize("seed", range(3))
def test_a_halved_workload_comes_to_rest_near_a_fresh_plan(seed):
    objects = workloads.services(200, seed)
    objects[0]["spec"]["disruption"] = {"budgets": [{"nodes": "2"}]}
    world = World(objects, SAMPLE)
    world.halve(seed)
    world.settle()
    assert world.cost() <= 1.15 * world.fresh_cost()
    assert 0 < world.evictions <= 1.5 * len(world.state.pods)
