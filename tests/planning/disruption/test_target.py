"""The target layout, and how its records follow the scans."""

import pytest

from tests.planning.disruption.support import NOW, cluster, node, pod, pool
from tests.planning.support import M, S
from tidepack.model.disruption import NodeTarget, PauseState
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.target import next_targets
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner

PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}


def targets(state, paused=None):
    thresholds = Thresholds(0.05, 0.01, restart_price=0.005)
    scan = DisruptionScan(state, Planner(Policy()), thresholds, paused or PauseState(), NOW, 0)
    scan.choose()
    return scan.targets()


def surplus(state):
    return {name: target.rank for name, target in targets(state).items() if target.surplus}


def new_cluster(*objects):
    return cluster(*objects, settled=False)


def test_the_node_that_needs_the_fewest_restarts_is_surplus_even_if_it_is_fuller():
    assert surplus(new_cluster(node("few", M, "2"), node("many", M, *["300m"] * 4))) == {"few": 2}


def test_a_nearly_empty_surplus_node_ranks_highest():
    assert surplus(new_cluster(node("a", M, "500m"), node("b", M, "1", "1"))) == {"a": 3}


def test_two_nodes_do_not_count_on_the_same_room():
    state = new_cluster(node("a", S, "1500m"), node("b", S, "1500m"), node("kept", M, "2", annotations=PROTECTED))
    assert list(surplus(state)) == ["a"]


def test_a_node_does_not_stay_only_because_it_has_room_for_the_pods_of_a_surplus_one():
    state = new_cluster(node("a", M, "300m"), node("fullest", M, "800m", "800m"), node("many", M, *["100m"] * 6))
    assert set(surplus(state)) == {"a", "fullest"}


def test_a_node_stays_if_the_pods_that_it_would_take_fit_nowhere_else():
    state = new_cluster(node("a", M, "2"), node("b", M, "500m", "500m"), node("c", M, *["500m"] * 5))
    assert list(surplus(state)) == ["a"]


def test_full_nodes_have_no_rank():
    found = targets(new_cluster(node("a", M, "3800m"), node("b", M, "3800m")))
    assert [target.rank for target in found.values() if target.rank] == []


@pytest.mark.parametrize(("pods_on_b", "expected"), [(4, "b"), (5, "a")])
def test_a_surplus_node_keeps_its_place_until_another_is_clearly_better(pods_on_b, expected):
    state = new_cluster(node("a", M, *["200m"] * 3), node("b", M, *["200m"] * pods_on_b))
    state.set(Kind.NODE_TARGET, "b", NodeTarget(NOW - 100, 3))
    assert [name for name, target in targets(state).items() if target.surplus and not target.lapsed] == [expected]


@pytest.mark.parametrize(("restart_policy", "expected"), [("Never", ["a"]), ("Always", ["b"])])
def test_a_protected_pods_node_is_surplus_only_if_the_pod_will_end(restart_policy, expected):
    protected = pod("work", "a", "500m", annotations=PROTECTED, restartPolicy=restart_policy)
    other = pod("other", "b", "1", annotations=PROTECTED if restart_policy == "Never" else {}, restartPolicy="Never")
    assert list(surplus(new_cluster(node("a", M), protected, node("b", M), other))) == expected


def test_nothing_is_surplus_in_a_pool_that_never_consolidates_or_during_a_pause():
    nodes = node("a", M, "500m"), node("b", M, "1")
    assert surplus(new_cluster(pool(after="Never"), *nodes)) == {}
    assert targets(cluster(*nodes), PauseState(disruption=True)) == {}


def test_a_rank_outlasts_a_short_lapse_and_keeps_its_age():
    stored = next_targets({}, {"a": 2}, 100)
    lapsed = next_targets(stored, {}, 110)
    assert next_targets(lapsed, {"a": 3}, 130) == {"a": NodeTarget(100, 3)}
    assert next_targets(lapsed, {}, 139) == {"a": NodeTarget(100, 2, lapsed=110)}
    assert next_targets(lapsed, {}, 140) == {}


def test_a_nodes_age_starts_again_when_it_becomes_surplus():
    assert next_targets({"a": NodeTarget(100, 0)}, {"a": 2}, 500) == {"a": NodeTarget(500, 2)}
