"""Plans over many pools are made a few pools at a time. They must be as right and as cheap, and their work linear."""

import copy
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks import shared_clusters
from benchmarks.workloads import REQUIRED, ZONE, deployment, requirement, spread
from tests.planning.oracle import Cluster
from tests.planning.scenarios import scenario
from tests.planning.support import (
    INSTANCE,
    POOL,
    SAMPLE,
    A,
    B,
    C,
    L,
    M,
    bought,
    dropped,
    planned,
    pods_by,
    pool,
    prefers,
    refused,
    taint,
)
from tests.planning.test_properties import options
from tests.planning.world import World, disagreements
from tidepack.manifests.files.catalog import make_catalog
from tidepack.planning import planner, rounds
from tidepack.planning.many_pools import queue


def in_steps(monkeypatch, together=2):
    monkeypatch.setattr(planner, "FEW_POOLS", 0)
    monkeypatch.setattr(queue, "FEW_POOLS", together)


def limited(count, cpu="4", **spec):
    return [pool(f"p{number}", limits={"cpu": cpu}, weight=100 - number, **spec) for number in range(count)]


def test_random_plans_in_steps_can_be_scheduled_and_refuse_only_what_cannot(monkeypatch):
    for seed in range(1000, 1030):
        drawn, rng = scenario(seed), random.Random(seed)
        for original in drawn.of("NodePool"):
            twin = copy.deepcopy(original)
            twin["metadata"]["name"] += "-twin"
            twin["spec"]["weight"] = rng.choice((0, 10, 50))
            drawn.objects.append(twin)
        in_steps(monkeypatch, rng.choice((2, 16)))
        world = World(drawn, drawn.plan())
        assert disagreements(world, Cluster([])) == [], seed
        assert len(world.placements) + len(world.refused) == len(world.pending), seed
        assert world.within_limits([options(node) for node in world.report["nodes"]]), seed


def assorted(teams):
    families = sorted({kind.name.split(".")[0] for kind in SAMPLE.types if kind.name[0] in "cmr"})
    return shared_clusters.assorted_pools(teams, families)


def test_different_pools_of_one_weight_fill_a_few_at_a_time_within_their_limits(monkeypatch):
    pools, collapse = [], rounds.collapse
    monkeypatch.setattr(queue, "_MANY_KINDS", 8)
    monkeypatch.setattr(rounds, "collapse", lambda c, r: pools.append(len(c.snapshot.pools)) or collapse(c, r))
    report = planned(*assorted(18))
    cpus, used = {kind.name: kind.vcpus for kind in SAMPLE.types}, Counter()
    for node in report["nodes"]:
        used[node["nodePool"]] += cpus[node["instanceType"]]
    assert not report["unschedulable"] and max(used.values()) <= 32 and max(pools) <= 4


def test_a_pod_that_no_pool_takes_does_not_cost_a_step_for_each(monkeypatch):
    steps, collapse = [], rounds.collapse
    monkeypatch.setattr(queue, "_MANY_KINDS", 8)
    monkeypatch.setattr(rounds, "collapse", lambda c, r: steps.append(1) or collapse(c, r))
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "absent"}}}
    lonely = deployment("lonely", 30, "1", affinity={"podAffinity": {REQUIRED: [term]}})
    report = planned(*(found for found in assorted(30) if found["kind"] != "Deployment"), lonely)
    assert not report["nodes"] and len(steps) <= 6


@pytest.mark.parametrize("objects", [shared_clusters.weighted_pools, shared_clusters.tainted_pools])
def test_the_work_for_each_team_does_not_grow_with_the_teams(monkeypatch, objects):
    """A round's work is its pods times its offerings."""
    work, collapse = [], rounds.collapse

    def counting(context, request):
        work.append(len(request.pods) * len(context.offerings.price))
        return collapse(context, request)

    monkeypatch.setattr(rounds, "collapse", counting)
    monkeypatch.setattr("tidepack.planning.packing.packer.tighten", lambda problem, bins, *_, **__: bins)
    in_steps(monkeypatch)
    totals = []
    for teams in (6, 24):
        work.clear()
        report = planned(*objects(teams))
        assert not report["unschedulable"] and 0.7 * report["hourlyCost"] < report["lowerBound"] < report["hourlyCost"]
        totals.append(sum(work) / teams)
    assert totals[1] < 1.3 * totals[0]


def test_pools_fill_in_order_of_weight_and_their_alternatives_keep_within_the_limits():
    report = planned(*limited(20), deployment("web", 9, "1"))
    assert pods_by(report, POOL) == {"p0": 3, "p1": 3, "p2": 3}
    assert not any(L in node["alternatives"] for node in report["nodes"])


def test_higher_priority_gets_the_limits_first_even_if_it_must_drop_a_preference():
    wish = prefers((1, requirement("rack", "none")))
    report = planned(*limited(17), deployment("low", 30, "1"), deployment("high", 51, "1", priority=9, affinity=wish))
    assert {name.partition("-")[0] for name in refused(report)} == {"low"}
    assert len(dropped(report)) == 51
    assert refused(report)["low-0"].endswith("within what is left. 11 more pools suit it less.")


def test_the_cheapest_of_equally_heavy_pools_is_filled_first():
    dear = [pool(f"dear{number}", types=("r5.xlarge",)) for number in range(10)]
    cheap = [pool(f"thrifty{number}", types=(M,), limits={"cpu": "4"}) for number in range(10)]
    assert Counter(bought(planned(*dear, *cheap, deployment("web", 36, "1")))) == {M: 10, "r5.xlarge": 2}


def test_metal_comes_after_every_lighter_pool():
    large = next(kind for kind in SAMPLE.types if kind.name == L)
    catalog = make_catalog([*SAMPLE.types, replace(large, name="m5.metal", vcpus=96, on_demand_price=0.01)])
    small = requirement(INSTANCE + "cpu", "2", "96")
    heavy = [pool(f"p{n}", small, requirement(INSTANCE + "family", "m5"), types=(), weight=9) for n in range(17)]
    big = deployment("big", 1, "7")
    assert bought(planned(*heavy, pool("light"), big, catalog=catalog)) == [L]
    assert bought(planned(*heavy, big, catalog=catalog)) == ["m5.metal"]


def test_a_spread_reaches_the_zones_of_lighter_pools():
    zonal = [pool(f"p{n}", requirement(ZONE, (A, B, C)[n // 6]), weight=100 - n) for n in range(18)]
    report = planned(*zonal, deployment("web", 6, "1", topologySpreadConstraints=[spread({"app": "web"})]))
    assert pods_by(report, ZONE) == {A: 2, B: 2, C: 2}


def test_a_spread_counts_the_zone_that_another_team_opens(monkeypatch):
    in_steps(monkeypatch, together=1)
    pools = [pool(team, requirement(ZONE, zone), taints=[taint(team)]) for team, zone in (("a", A), ("b", B))]
    web = deployment("web", 3, "1", tolerations=[taint("a")], topologySpreadConstraints=[spread({"app": "web"})])
    report = planned(*pools, web, deployment("db", 1, tolerations=[taint("b")]))
    assert pods_by(report, ZONE, "web") == {A: 1} and len(refused(report)) == 2


def test_a_refusal_names_the_pool_that_was_meant():
    teams = [pool(f"t{n}", taints=[taint("team", value=f"t{n}")], labels={"team": f"t{n}"}) for n in range(30)]
    (why,) = refused(planned(*teams, deployment("web", 1, nodeSelector={"team": "t27"}))).values()
    assert "Pool t27: the pod does not tolerate its taint team=t27:NoSchedule." in why
    assert why.endswith("24 more pools suit it less.")
