"""The bounds that spare a scan its hopeless trials never rule out a move that the planner finds."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from benchmarks.workloads import HOST, ZONES, pod_rule, spread
from tests.planning.disruption.support import NOW, cluster, decide, node, pod, pool
from tests.planning.support import L, M, S
from tidepack.model.disruption import NodeTarget
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.bounds import NodePrices, TrialBounds
from tidepack.planning.disruption.candidates import find_candidates
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.planner import Planner


def random_cluster(rng):
    rules = (
        {},
        {},
        {"topologySpreadConstraints": [spread({"app": "app2"}, when="ScheduleAnyway")]},
        {"affinity": pod_rule("podAntiAffinity", {"app": "app3"}, HOST)},
    )
    objects = [pool(capacity=rng.choice((["on-demand"], ["on-demand"], ["spot", "on-demand"])))]
    for number in range(rng.randint(2, 6)):
        name, (kind, cpu) = f"node{number}", rng.choice(((S, 1900), (M, 3900), (L, 7900)))
        objects += node(name, kind, zone=rng.choice(ZONES))
        left = cpu * rng.choice((0, 0.4, 0.8, 1, 1, 1))
        while (size := rng.choice((100, 300, 700, 1200, 1800))) <= left:
            left, app = left - size, rng.randrange(len(rules))
            made = pod(f"{name}-{left:.0f}", name, f"{size}m", app=f"app{app}", **rules[app])
            made["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{size * rng.choice((1, 3))}Mi"
            objects.append(made)
    return cluster(*objects)


def test_no_plan_does_better_than_the_bounds():
    ruled_out = Counter()
    for seed in range(30):
        rng = random.Random(seed)
        state, overhead = random_cluster(rng), rng.choice((0, 0.03))
        candidates, _ = find_candidates(state)
        context = Planner(Policy(node_overhead_price=overhead)).prepare(state.snapshot(), state.pods.values())
        closed = frozenset(c.name for c in candidates if rng.random() < 0.2)
        bounds = TrialBounds(context, closed)
        for sources in (*itertools.combinations(candidates, 1), *itertools.combinations(candidates, 2), candidates):
            if not bounds.may_delete(sources):
                ruled_out["deletions"] += 1
                assert simulate_removal(context, sources, launch=False, closed=closed).plan.refused, seed
            plan = simulate_removal(context, sources, launch=True, closed=closed).plan
            if not plan.refused:
                cost = plan.cost + overhead * len(plan.nodes)
                assert bounds.may_replace(sources, cost), seed
                ruled_out["cheaper replacements"] += bool(cost) and not bounds.may_replace(sources, 0.95 * cost)
    assert min(ruled_out["deletions"], ruled_out["cheaper replacements"]) > 50


def test_a_scan_decides_the_same_without_the_bounds(monkeypatch):
    def outcome(seed):
        rng = random.Random(seed)
        state, planner = random_cluster(rng), Planner(Policy(node_overhead_price=rng.choice((0, 0.03))))
        for name in state.nodes:  # a replacement must have been due for a while to repay its overlap
            state.set(Kind.NODE_TARGET, name, NodeTarget(NOW - 86_400))
        decision, kept = decide(state, planner=planner, min_saving=rng.choice((0, 0.05, 0.3)))
        return decision and (decision.summary, [source.name for source in decision.proposal.sources]), kept

    with_bounds = [outcome(seed) for seed in range(40)]
    monkeypatch.setattr(TrialBounds, "may_delete", lambda *_: True)
    monkeypatch.setattr(TrialBounds, "may_replace", lambda *_: True)
    assert [outcome(seed) for seed in range(40)] == with_bounds
    assert any(move and len(move[1]) > 1 and move[0].startswith("replace") for move, _ in with_bounds)


@pytest.mark.parametrize("seed", range(20))
def test_node_prices_find_the_cheapest_nodes_that_have_the_room(seed):
    rng = np.random.default_rng(seed)
    room, price = rng.integers(2, 12, (4, 2)).astype(float), rng.integers(1, 20, 4).astype(float)
    amounts = rng.integers(1, 15, 2).astype(float)
    counts = np.array(list(itertools.product(range(8), repeat=4)))
    cheapest = (counts @ price)[(counts @ room >= amounts).all(axis=1)].min()
    prices = NodePrices(room, price)
    assert prices.may_hold(amounts, cheapest + 1e-9)
    assert not prices.may_hold(amounts, cheapest - 0.5)


def test_without_offerings_only_nothing_can_be_held():
    prices = NodePrices(np.zeros((0, 2)), np.zeros(0))
    assert prices.may_hold(np.zeros(2), 1)
    assert not prices.may_hold(np.ones(2), 1)


def test_a_search_that_runs_long_rules_nothing_out():
    assert NodePrices(np.ones((1, 2)), np.zeros(1)).may_hold(np.full(2, 1e12), 1)
