"""An offering's billed price, cost, availability and supply are four separate things."""

import math

import pytest
from msgspec.structs import replace

from benchmarks.running import parse
from benchmarks.workloads import deployment, pod
from tests.planning.support import POOL, SAMPLE, TYPE, A, B, L, M, S, bought, full_node, planned, pool
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.catalog import ANY, Offering, UnavailableOffering
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.capacity.limits import limits, terms_within
from tidepack.planning.planner import Planner
from tidepack.state.cluster import ClusterState

TYPES = {found.name: found for found in SAMPLE.types}


def terms_in_zone_a(*objects, unavailable=(), **settings):
    """Each of the terms, by instance type."""
    records = [(Kind.CATALOG, ONLY, SAMPLE), *((Kind.UNAVAILABLE_OFFERING, u.key, u) for u in unavailable)]
    context = Planner(Policy(**settings)).prepare(ClusterState([*parse(list(objects)), *records]).snapshot(), [])
    terms, offerings = terms_within(context, list(limits(context))), context.offerings
    rows = {offerings.type_of(o).name: o for o in range(len(terms.price)) if offerings.target_of(o).zone == A}
    fields = ("price", "cost", "available", "supply", "launchable")
    return {field: {name: getattr(terms, field)[row] for name, row in rows.items()} for field in fields}


def test_a_type_has_an_offering_only_where_it_has_a_zone_and_a_price():
    small = replace(TYPES[S], zones=(A, B), spot_prices={A: 0.03, "elsewhere": 0.01})
    assert small.offering(A, "on-demand") == Offering(S, A, "on-demand", 0.096)
    assert small.offering(A, "spot") == Offering(S, A, "spot", 0.03)
    assert small.offering(B, "spot") is None
    assert small.offering("elsewhere", "spot") is None
    assert replace(small, on_demand_price=None).offering(A, "on-demand") is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pods", [[pod("web")], [deployment(f"app-{n}", 30, f"{n + 1}00m") for n in range(9)]])
def test_a_free_offering_is_offered_and_chosen(pods):
    report = planned(*pods, catalog=make_catalog([TYPES[S], replace(TYPES[L], on_demand_price=0.0)]))
    assert (set(bought(report)), report["hourlyCost"], report["lowerBound"]) == ({L}, 0, 0)


def test_the_node_overhead_is_part_of_the_cost_but_not_of_the_price():
    terms = terms_in_zone_a(pool(), node_overhead_price=0.5)
    assert (terms["price"][S], terms["cost"][S]) == (0.096, pytest.approx(0.596))
    web = deployment("web", 3, "1500m")
    assert bought(planned(web)) == [S, M]
    with_overhead = planned(web, node_overhead_price=0.5)
    assert (bought(with_overhead), with_overhead["hourlyCost"]) == ([L], 0.384)


def test_an_unavailable_offering_keeps_its_price_and_supply():
    terms = terms_in_zone_a(pool(), unavailable=[UnavailableOffering(S, A, ANY, until=1)])
    assert terms["available"] == terms["launchable"] == {S: False, M: True, L: True}
    assert (terms["price"][S], terms["supply"][S]) == (0.096, math.inf)


def test_the_supply_is_what_the_tightest_limit_leaves():
    running = full_node("old", labels={POOL: "general", TYPE: M}, capacity={"cpu": "4"})
    terms = terms_in_zone_a(pool(limits={"cpu": 10}), running, limits={"nodes": 3})
    assert terms["supply"] == {S: 2, M: 1, L: 0}
    assert (terms["available"][L], terms["launchable"]) == (True, {S: True, M: True, L: False})


def test_one_pools_limit_leaves_another_pools_supply_unlimited():
    terms = terms_in_zone_a(pool("capped", types=[S], limits={"cpu": 0}), pool("open", types=[M]))
    assert terms["supply"] == {S: 0, M: math.inf}
