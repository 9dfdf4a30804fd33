"""The excess over the bound, and its causes."""

import pytest
from msgspec.structs import replace

from benchmarks.workloads import daemon_set
from tests.planning.disruption.support import NOW, cluster, node, pod
from tests.planning.support import L, S
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.excess import Cause, excess_by_cause, excess_record
from tidepack.planning.planner import Planner

PRICE = 0.384  # of an L, whose room is the cheapest
HALF = "3955m"


def causes(state, surplus=(), pinned=()):
    found = excess_by_cause(state, Planner(Policy()).prepare(state.snapshot(NOW), []), surplus, pinned)
    assert found.keys() == set(Cause)
    return {cause: amount for cause, amount in found.items() if amount}


def test_a_full_node_of_the_best_type_has_none():
    assert causes(cluster(node("a", L, HALF, HALF))) == {}


@pytest.mark.parametrize(
    ("surplus", "pinned", "cause"), [("", "", "packing"), ("a", "", "waiting"), ("a", "a", "stragglers")]
)
def test_unused_room_counts_for_the_reason_why_its_node_is_there(surplus, pinned, cause):
    state = cluster(node("a", L, HALF))
    found = causes(state, set(surplus), set(pinned))
    assert found == {cause: PRICE / 2}
    assert excess_record(state, found).bound == PRICE / 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"initialized": 0}, "booting"), ({"initialized": 0, "move": "1"}, "overlap"), ({"removal": "Empty"}, "overlap")],
)
def test_a_node_that_comes_or_goes_counts_in_full(fields, cause):
    state = cluster(node("a", L))
    state.set(Kind.NODE_CLAIM, "a", replace(state.claims["a"], **fields))
    assert causes(state) == {cause: PRICE}


def test_daemon_sets_count_only_where_a_node_is_too_small_for_them():
    agent = daemon_set("agent", "500m")
    assert causes(cluster(agent, node("a", L, "1"))).keys() == {"packing"}
    small = causes(cluster(agent, node("a", S, "1430m")))
    assert small == {"daemonSets": pytest.approx(0.096 - PRICE * 1430 / 7410, abs=0.001)}


def test_a_node_whose_pool_is_gone_or_whose_device_is_not_on_offer_does_not_stop_the_sum():
    state = cluster(node("a", L, HALF), node("b", L), pod("gpu", "b", more={"example.com/device": "1"}))
    state.set(Kind.NODE_CLAIM, "a", replace(state.claims["a"], pool="gone"))
    assert causes(state) == {"packing": 2 * PRICE}
