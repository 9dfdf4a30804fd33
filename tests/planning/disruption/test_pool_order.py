"""Weights and limits mean in a move what they mean when pods are pending."""

import pytest
from msgspec.structs import replace

from benchmarks.workloads import HOST, pod_rule
from tests.planning.disruption.support import cluster, decide, node, pod, pool
from tests.planning.support import POOL, SAMPLE, L, M, S, taint
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner

CATALOG = make_catalog(
    [
        replace(kind, spot_prices=dict.fromkeys(kind.zones, 0.4 * kind.on_demand_price))
        for kind in SAMPLE.types
        if kind.name in (S, M, L)
    ]
)


def spot(weight, **more):
    return pool("spot", capacity=("spot",), weight=weight, **more)


def drifted(state):
    for name, claim in list(state.claims.items()):
        state.set(Kind.NODE_CLAIM, name, replace(claim, pool_hash="an earlier one"))
    return state


def outcome(state, **options):
    """The pool and type of each new node, or None without a move; and why each node stays."""
    decision, kept = decide(state, **options)
    return decision and [(new.target.pool.name, new.types[0]) for new in decision.proposal.plan.nodes], kept


def launched(*objects):
    return outcome(cluster(*objects, catalog=CATALOG))[0]


@pytest.mark.parametrize(("weight", "moves"), [(100, True), (50, True), (10, False)])
def test_a_full_node_moves_to_a_cheaper_pool_unless_that_is_lighter(weight, moves):
    found = launched(pool(weight=50), spot(weight), node("full", M, "3800m"))
    assert found == ([("spot", M)] if moves else None)


@pytest.mark.parametrize(
    ("options", "spec"),
    [({"limits": {"cpu": 2}}, {}), ({"taints": [taint("spot")]}, {}), ({}, {"nodeSelector": {POOL: "general"}})],
    ids=["a limit", "a taint", "a selector"],
)
def test_a_heavier_pool_that_cannot_take_the_pods_leaves_them_their_own(options, spec):
    objects = pool(), spot(100, **options), node("roomy", L), pod("web", "roomy", "3800m", **spec)
    assert launched(*objects) == [("general", M)]


def test_a_heavier_pool_that_costs_more_takes_no_pods():
    assert launched(pool(weight=50), spot(0), node("full", M, "3800m", pool="spot", capacity="spot")) is None


@pytest.mark.parametrize("cpu", ["3500m", "2"], ids=["full", "half full"])
def test_a_pool_exactly_at_its_limit_loses_no_node_to_a_lighter_one(cpu):
    prepaid = pool(weight=50, limits={"cpu": 8})
    assert launched(prepaid, spot(0), node("a", M, cpu), node("b", M, cpu)) is None


def test_a_pool_without_capacity_loses_no_node_to_a_lighter_one():
    state = cluster(pool(weight=50), spot(0), node("roomy", L, "1500m"), catalog=CATALOG)
    missing = UnavailableOffering(ANY, ANY, "on-demand", until=2**40, cause="InsufficientInstanceCapacity")
    state.set(Kind.UNAVAILABLE_OFFERING, missing.key, missing)
    found, kept = outcome(state)
    assert found is None and "has no capacity, and pool spot has a lower weight" in kept["roomy"]


def test_a_pool_at_its_limit_still_loses_a_node_whose_pods_fit_the_others():
    assert launched(pool(limits={"cpu": 8}), node("a", M, "1500m"), node("b", M, "1500m")) == []


def oversized(count):
    """Each L has one small pod, which may not join another."""
    apart = pod_rule("podAntiAffinity", {"app": "web"}, HOST)
    names = [f"n{number}" for number in range(count)]
    return [made for n in names for made in (*node(n, L), pod(f"web-{n}", n, "1500m", app="web", affinity=apart))]


@pytest.mark.parametrize("nodes", [1, 25])
@pytest.mark.parametrize("others", [[], [spot(0)]], ids=["alone", "beside a lighter pool"])
def test_every_oversized_node_of_a_pool_at_its_limit_is_told_the_limit(nodes, others):
    found, kept = outcome(cluster(pool(weight=50, limits={"nodes": nodes}), others, oversized(nodes), catalog=CATALOG))
    assert found is None
    assert ["limit" in reason for reason in kept.values()] == [True] * nodes


def test_the_cluster_wide_limit_is_told_too():
    found, kept = outcome(cluster(oversized(1)), planner=Planner(Policy(limits={"nodes": 1})))
    assert found is None and "the cluster-wide nodes limit is 1, with 1 in use" in kept["n0"]


def test_room_for_one_small_node_under_the_limit_is_enough_to_begin():
    assert launched(pool(limits={"cpu": 26}), oversized(3)) == [("general", S)]


def test_a_drifted_node_of_a_pool_at_its_limit_goes_where_a_pending_pod_would():
    state = cluster(pool(weight=50, limits={"cpu": 4}), spot(0), node("old", M, "3800m"), catalog=CATALOG)
    assert outcome(drifted(state))[0] == [("spot", M)]
