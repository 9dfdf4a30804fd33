"""What overlays make of offerings, nodes and plans."""

import pytest
import yaml

from benchmarks.workloads import ZONE, deployment, requirement
from tests.overlays.support import FUSE, THEIRS, overlay
from tests.planning.disruption.support import cluster, move, node, pool
from tests.planning.support import CAPACITY, POOL, SAMPLE, A, B, L, M, S
from tests.reports.support import report_of, tidepack, warned
from tidepack.manifests.crds.overlays import read_overlay
from tidepack.model.base import InputError
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner

approx = pytest.approx


def price_of(*overlays):
    """Of an m5.large in zone A, which must be the same for a running node and for a new one."""
    state = cluster(pool(labels={"team": "a"}), node("a", S), *overlays)
    offerings, running = Planner(Policy()).prepare(state.snapshot(), []).offerings, state.state_nodes["a"]
    [row] = [
        row
        for row in range(len(offerings.price))
        if (offerings.type_of(row).name, offerings.target_of(row).zone) == (S, A)
    ]
    assert (running.price, running.list_price) == (offerings.price[row], 0.096)
    return running.price, sorted(state.overlays.conflicts)


def fixed(name, price, *rules, **more):
    return overlay(name, *rules, price=str(price), **more)


@pytest.mark.parametrize(
    ("overlays", "price", "conflicts"),
    [
        ([fixed("a", 2)], 2, []),
        ([overlay("a", priceAdjustment="+5.00")], 5.096, []),
        ([overlay("a", priceAdjustment="-10%", version=THEIRS)], 0.0864, []),
        ([overlay("a", priceAdjustment="-1")], 0.0000096, []),
        ([fixed("a", 2, M)], 0.096, []),
        ([fixed("a", 2, requirement(ZONE, B))], 0.096, []),
        ([fixed("a", 2, requirement(CAPACITY, "spot"))], 0.096, []),
        ([fixed("a", 2, requirement("team", "a"), requirement(POOL, "general"))], 2, []),
        ([fixed("a", 2, requirement("team", "b"))], 0.096, []),
        ([fixed("a", 2, requirement("other", "x"))], 0.096, []),
        ([fixed("a", 2, requirement("other", "x", operator="NotIn"))], 2, []),
        ([fixed("a", 2, requirement("karpenter.k8s.aws/instance-cpu", "4", operator="Lt"))], 2, []),
        ([overlay("a", priceAdjustment="+100%", weight=2), fixed("b", 3, weight=1)], 0.192, []),
        ([overlay("a", capacity={FUSE: 1}, weight=2), fixed("b", 3)], 3, []),
        ([fixed("a", 2), fixed("b", 3, M)], 0.096, ["a"]),
        ([fixed("a", 2), fixed("b", 3), fixed("c", 4, weight=1)], 4, ["a"]),
        ([fixed("a", 2, requirement(ZONE, A)), fixed("b", 3, requirement(ZONE, B))], 2, []),
        ([fixed("a", 2, capacity={FUSE: 1}), overlay("b", capacity={FUSE: 2})], 0.096, ["a"]),
        ([fixed("a", 2), fixed("a", 3, version=THEIRS)], 2, []),
    ],
)
def test_the_price(overlays, price, conflicts):
    assert price_of(*overlays) == (approx(price), conflicts)


def test_a_label_that_a_node_gains_does_not_change_its_price():
    labelled = node("a", S)
    labelled[0]["metadata"]["labels"]["late"] = "yes"
    assert cluster(labelled, fixed("a", 2, requirement("late", "yes"))).state_nodes["a"].price == 0.096


def test_consolidation_follows_an_overlay_and_its_removal():
    state, planner = cluster(node("a", S, "1")), Planner(Policy())
    assert move(state, planner=planner) is None
    state.set(Kind.OVERLAY, "licence", read_overlay(overlay("licence", S, priceAdjustment="+1")))
    assert move(state, planner=planner) == ("Underutilized", ["a"], [M])
    state.set(Kind.OVERLAY, "licence", None)
    assert move(state, planner=planner) is None


def test_free_nodes_are_still_chosen_by_their_real_price():
    state = cluster(node("a", L, "1"), overlay("free", requirement(ZONE, B), priceAdjustment="-100%"))
    assert move(state)[1] == ["a"]


def test_capacity_merges_and_huge_pages_come_out_of_the_memory(tmp_path):
    light = overlay("light", capacity={FUSE: 9, "hugepages-2Mi": "1Gi"})
    heavy = overlay("heavy", M, capacity={FUSE: 10}, weight=1, version=THEIRS)
    [plain] = report_of("plan", tmp_path, (pool(), deployment("web", 1, "3")))["nodes"]
    [new] = report_of("plan", tmp_path, (pool(), light, heavy, deployment("web", 1, more={FUSE: "10"})))["nodes"]
    memory = f"{int(plain['allocatable']['memory'][:-2]) - 1024}Mi"
    assert new["allocatable"] == plain["allocatable"] | {FUSE: "10", "hugepages-2Mi": "1Gi", "memory": memory}
    assert (new["instanceType"], new["alternatives"]) == (M, [])


def test_capacity_stays_in_its_pool(tmp_path):
    pools = pool("a"), pool("b"), overlay("fuse", requirement(POOL, "b"), capacity={FUSE: 1})
    report = report_of("plan", tmp_path, (*pools, deployment("web", 2, more={FUSE: "1"})))
    assert [new["nodePool"] for new in report["nodes"]] == ["b", "b"]
    assert "billing" not in report


def test_a_plan_ranks_by_the_overlay_and_shows_both_prices(tmp_path):
    objects = pool(), deployment("web", 1), fixed("z", 0.05, L), fixed("loser", 1), fixed("idle", 1, "m55.large")
    report = report_of("plan", tmp_path, objects)
    assert [(new["instanceType"], new["alternatives"]) for new in report["nodes"]] == [(L, [S, M])]
    assert (report["hourlyCost"], report["billing"]["billedCost"]) == (0.05, 0.384)
    assert warned(report, "NodeOverlay loser: spec.price: NodeOverlay z has the same weight")
    assert warned(report, "NodeOverlay idle: spec.requirements")


def test_a_cost_limit_counts_what_ec2_charges(tmp_path):
    objects = pool(limits={"hourlyCost": "0.3"}), node("a", M, "3800m"), deployment("web", 3, "1500m"), fixed("free", 0)
    report = report_of("plan", tmp_path, objects)
    assert ([new["instanceType"] for new in report["nodes"]], len(report["unschedulable"])) == ([S], 2)


def test_an_audit_shows_that_following_a_penalty_raises_ec2s_bill(tmp_path):
    report = report_of("audit", tmp_path, (pool(), node("a", S, "1"), fixed("penalty", 1, S)))
    assert (report["currentCost"], report["reachableCost"]) == (1, 0.192)
    assert [report["billing"][key]["billedCost"] for key in ("current", "reachable")] == [0.096, 0.192]


def test_convert_carries_them_and_names_a_bad_one(tmp_path):
    spec = {"priceAdjustment": "+5.00", "capacity": {FUSE: "1"}, "weight": 3}
    theirs = overlay("a", S, version=THEIRS, **spec) | {"status": {"conditions": []}}
    done = tidepack("convert", tmp_path, (theirs, overlay("b", version=THEIRS, maxCapacity={FUSE: 4})))
    assert list(yaml.safe_load_all(done.stdout)) == [overlay("a", S, **spec)]
    assert done.exit_code == 1 and "NodeOverlay b: spec.maxCapacity" in done.stderr


def test_without_overlays_the_offerings_are_untouched():
    offerings = Planner(Policy()).prepare(cluster(catalog=SAMPLE).snapshot(), []).offerings
    assert offerings.price is offerings.list_price


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"price": "1", "priceAdjustment": "+1"}, "spec.priceAdjustment"),
        ({"price": "-1"}, "spec.price"),
        ({"price": "9" * 400}, "spec.price"),
        ({"priceAdjustment": "10%"}, "spec.priceAdjustment"),
        ({"priceAdjustment": "-101%"}, "spec.priceAdjustment"),
        ({"capacity": {"cpu": 1}}, "spec.capacity.cpu"),
        ({"capacity": {"gpu": 1}}, "did you mean nvidia.com/gpu"),
        ({"capacity": {"hugepages-big": 1}}, "spec.capacity.hugepages-big"),
        ({"capacity": {FUSE: "-1"}}, f"spec.capacity.{FUSE}"),
        ({"weight": 10_001}, "spec.weight"),
        ({"requirements": [requirement("a")]}, r"spec.requirements\[0\]"),
        ({"requirements": [requirement("a", "x", operator="Gt")]}, r"spec.requirements\[0\]"),
    ],
)
def test_a_mistake_is_named(spec, field):
    with pytest.raises(InputError, match=field):
        read_overlay(overlay("a") | {"spec": spec})
