"""The plan and its bound against exhaustive search."""

import random

import pytest

from benchmarks import catalogs, workloads
from benchmarks.running import parse, plan_inventory
from benchmarks.workloads import HOST, ZONE, ZONES, deployment, pod_rule, pool, requirement
from tests.planning.packing import reference
from tests.planning.packing.exhaustive import optimum
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.policy import Policy
from tidepack.planning.packing import packer
from tidepack.planning.planner import Planner
from tidepack.planning.rounds import NODE_TIE_BREAK

TYPES = catalogs.broad(spot=True).types
ARCH, CAPACITY = "kubernetes.io/arch", "karpenter.sh/capacity-type"
TAINT = {"key": "batch", "effect": "NoSchedule"}
SEEDS = range(60)


def batch(seed):
    """Up to eight pods. Every second batch has three pools, selectors, tolerations and host anti-affinity."""
    rng, objects, ruled = random.Random(seed), workloads.base(), seed % 2
    if ruled:
        objects += [
            pool("arm", [requirement(ARCH, "arm64"), requirement(CAPACITY, "on-demand")]),
            pool("batch", [requirement(CAPACITY, "spot"), requirement(ZONE, *ZONES[:2])], taints=[TAINT]),
        ]
    for number in range(4):
        team = {"team": f"team-{number // 2}"}
        choices = {
            "nodeSelector": rng.choice(({ARCH: "amd64"}, {ARCH: "arm64"}, {ZONE: rng.choice(ZONES)})),
            "tolerations": [TAINT | {"operator": "Exists"}],
            "affinity": pod_rule("podAntiAffinity", team, HOST),
        }
        rules = {name: rule for name, rule in choices.items() if ruled and rng.random() < 0.4}
        size = f"{rng.randrange(100, 7000, 100)}m", f"{rng.randrange(64, 20_000, 64)}Mi"
        labels = team if "affinity" in rules else {}
        objects.append(deployment(f"app-{number}", rng.randint(1, 2), *size, labels=labels, **rules))
    return objects, make_catalog(rng.sample(TYPES, 40))


def planned(seed, node_price=0):
    objects, catalog = batch(seed)
    plan = plan_inventory(parse(objects), catalog, Planner(Policy(min_spot_types=1, node_overhead_price=node_price)))
    assert not plan.refused
    return plan, reference.read_offers(objects, catalog), reference.read_pods(objects)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_plan_and_the_bound_are_the_optimum(seed):
    plan, offers, pods = planned(seed)
    assert plan.cost + NODE_TIE_BREAK * len(plan.nodes) == pytest.approx(optimum(offers, pods, NODE_TIE_BREAK))
    assert plan.lower_bound == pytest.approx(optimum(offers, pods))


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_a_price_for_each_node_counts_in_the_plan_but_not_in_the_bound(seed):
    plan, offers, pods = planned(seed, node_price=0.2)
    each = 0.2 + NODE_TIE_BREAK
    assert plan.cost + each * len(plan.nodes) == pytest.approx(optimum(offers, pods, each))
    assert plan.lower_bound == pytest.approx(optimum(offers, pods))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_linear_programme_stays_below_the_optimum(seed, monkeypatch):
    monkeypatch.setattr(packer, "solve_exactly", lambda problem: None)
    plan, offers, pods = planned(seed)
    best = optimum(offers, pods)
    assert 0.3 * best < plan.lower_bound <= best + 1e-9 <= plan.cost + 2e-9


def test_the_heuristics_alone_come_near_the_optimum(monkeypatch):
    monkeypatch.setattr(packer, "solve_exactly", lambda problem: None)
    ratios = [plan.cost / optimum(offers, pods) for plan, offers, pods in map(planned, SEEDS)]
    assert sum(ratios) / len(ratios) < 1.01
