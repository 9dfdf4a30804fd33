"""What is bought among equals: similar groups, alternatives, minValues, spot and the price of a node."""

from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks.workloads import ZONE, ZONES, daemon_set, deployment, pod, requirement
from tests.planning.support import (
    GPU,
    INSTANCE,
    POOL,
    SAMPLE,
    TYPE,
    B,
    L,
    M,
    S,
    bought,
    full_node,
    needs,
    planned,
    pool,
)
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.policy import Policy
from tidepack.planning.capacity.similarity import Template, similar
from tidepack_workers.settings import Settings

SPOT = make_catalog([replace(k, spot_prices=dict.fromkeys(k.zones, k.on_demand_price / 2)) for k in SAMPLE.types])
FOUR = deployment("web", 4, "3")


def groups(sizes=(1, 3, 6), pools=("general",) * 3, labels=({},) * 3, memory=("16116152Ki",) * 3):
    for zone, size, of, more, reported in zip(ZONES, sizes, pools, labels, memory, strict=True):
        for number in range(size):
            own = {POOL: of, TYPE: M, **more}
            yield full_node(f"{zone}-{number}", zone, labels=own, capacity={"cpu": "4", "memory": reported})


def added(*objects, **settings):
    counts = Counter(bought(planned(*objects, FOUR, **settings), "zone"))
    return [counts[zone] for zone in ZONES]


def zonal(**spec):
    # The largest group's pool sorts first, so that the packer's own choice is the wrong one.
    return [pool(of, requirement(ZONE, zone), types=[M], **spec) for of, zone in zip("zyx", ZONES, strict=True)]


def test_new_nodes_go_to_the_smallest_similar_group():
    assert added(pool(types=[M]), *groups()) == [3, 1, 0]
    assert added(pool(types=[M]), *groups((6, 3, 1))) == [0, 1, 3]


@pytest.mark.parametrize("limits", [{}, {"cpu": 1000}])
def test_also_across_pools_that_differ_only_by_zone(limits):
    assert added(*zonal(limits=limits), *groups(pools="zyx")) == [3, 1, 0]


def test_balancing_keeps_within_each_pools_limit():
    pools = zonal()
    pools[0]["spec"]["limits"] = {"cpu": 8}
    assert added(*pools, *groups(pools="zyx")) == [1, 3, 0]


def test_a_heavier_pool_is_not_balanced_against():
    pools = zonal()
    pools[2]["spec"]["weight"] = 1
    assert added(*pools, *groups(pools="zyx")) == [0, 0, 4]


def test_a_label_parts_groups_unless_it_is_ignored():
    objects = *zonal(), *groups(pools="zyx", labels=[{"rack": rack} for rack in "123"])
    assert added(*objects) == [0, 0, 4]
    assert added(*objects, similar_ignored_labels=("rack",)) == [3, 1, 0]


def test_the_clouds_zonal_labels_are_ignored():
    objects = *zonal(), *groups(pools="zyx", labels=[{"topology.k8s.aws/zone-id": f"use1-az{n}"} for n in "123"])
    assert added(*objects, similar_ignored_labels=Settings().similar_ignored_labels) == [3, 1, 0]


def test_machines_of_one_type_may_report_different_memory():
    objects = *zonal(), *groups(pools="zyx", memory=("15944120Ki", "15944120Ki", "16116152Ki"))
    assert added(*objects) == [3, 1, 0]
    assert added(*objects, similar_memory_ratio=0.01) == [0, 0, 4]


@pytest.mark.parametrize(
    ("change", "settings", "alike"),
    [
        ({"capacity": {"cpu": 1000, "memory": 985}}, {}, True),
        ({"capacity": {"cpu": 1000, "memory": 984}}, {}, False),
        ({"capacity": {"cpu": 999, "memory": 1000}}, {}, False),
        ({"capacity": {"cpu": 1000, "memory": 1000, GPU: 1}}, {}, False),
        ({"allocatable": {"cpu": 950}}, {}, True),
        ({"allocatable": {"cpu": 949}}, {"similar_free_ratio": 1}, False),
        ({"allocatable": {"cpu": 949}}, {"similar_free_ratio": 1, "similar_allocatable_ratio": 0.06}, True),
        ({"daemons": {"cpu": 50}}, {}, True),
        ({"daemons": {"cpu": 51}}, {}, False),
        ({"daemons": {"cpu": 51}}, {"similar_free_ratio": 0.06}, True),
        ({"labels": {"failure-domain.beta.kubernetes.io/zone": B}}, {}, True),
        ({"labels": {TYPE: M}}, {}, False),
    ],
)
def test_the_ratios_are_of_the_larger_amount(change, settings, alike):
    usual = Template({}, {"cpu": 1000, "memory": 1000}, {"cpu": 1000}, {})
    other, policy = usual._replace(**change), Policy(**settings)
    assert similar(usual, other, policy) == similar(other, usual, policy) == alike


def test_alternatives_hold_the_pods_and_their_own_daemon_sets_cheapest_first():
    kinds = [S, M, L, "c5.xlarge", "r5.xlarge", "m6a.xlarge"]
    web = pod("web", "3", affinity=needs([requirement(TYPE, "m6a.xlarge", operator="NotIn")]))
    (found,) = planned(pool(types=kinds), daemon_set("agent", "1", nodeSelector={TYPE: "r5.xlarge"}), web)["nodes"]
    assert (found["instanceType"], found["alternatives"]) == ("c5.xlarge", [M, L])


def test_min_values_keeps_nodes_small_enough_to_leave_the_options():
    flexible = pool("flexible", requirement(TYPE, S, M, L) | {"minValues": 2}, types=())
    report = planned(flexible, deployment("web", 6, "1300m"))
    assert [(found["instanceType"], found["alternatives"]) for found in report["nodes"]] == [(M, [L])] * 2


def test_min_values_on_families_passes_to_the_next_pool_if_it_cannot_be_met():
    families = requirement(INSTANCE + "family", operator="Exists") | {"minValues": 2}
    pools = pool("flexible", families, types=[S, M, L, "c5.xlarge"], weight=10), pool("plain")
    assert [bought(planned(*pools, pod("web", cpu)), "nodePool") for cpu in "35"] == [["flexible"], ["plain"]]


@pytest.mark.parametrize(("least", "kinds"), [(1, [L]), (2, [M, M]), (3, [S] * 6)])
def test_a_spot_node_keeps_enough_types_open(least, kinds):
    report = planned(pool(capacity=["spot"]), deployment("web", 6, "1300m"), catalog=SPOT, min_spot_types=least)
    assert bought(report) == kinds


def test_a_pod_too_large_for_that_many_types_still_gets_spot():
    report = planned(pool(capacity=["spot", "on-demand"]), pod("web", "5"), catalog=SPOT)
    assert [(found["instanceType"], found["capacityType"], found["hourlyPrice"]) for found in report["nodes"]] == [
        (L, "spot", 0.192)
    ]


def test_a_spot_pool_with_few_types_still_mixes_pods():
    pods = pod("anywhere"), pod("pinned", nodeSelector={ZONE: B})
    assert bought(planned(pool(capacity=["spot"]), *pods, catalog=SPOT)) == [S]


@pytest.mark.parametrize(("price", "kinds", "cost"), [(0, [S, M], 0.288), (0.1, [L], 0.384)])
def test_a_price_for_each_node_favours_fewer_but_is_not_in_the_bill(price, kinds, cost):
    report = planned(deployment("web", 3, "1900m"), node_overhead_price=price)
    assert (bought(report), report["hourlyCost"]) == (kinds, cost)
