"""Reservations, commitments and limits count once over all the steps of a plan."""

import random
from collections import Counter

import pytest

from benchmarks.workloads import deployment, requirement
from tests.planning.prepaid import ID, PRICE, WITH_RESERVED, instances, planned, prepared, reservation, savings_plan
from tests.planning.support import A, B, L, M, S, pool, prefers, taint
from tests.planning.test_many_pools import in_steps
from tidepack.planning.capacity.reservations import paid_amounts
from tidepack.planning.static_pools import plan_replicas


@pytest.mark.parametrize("seed", range(6))
def test_teams_in_different_steps_share_what_is_paid_for(monkeypatch, seed):
    in_steps(monkeypatch, together=1)
    rng, objects = random.Random(seed), []
    for team in "abcd":
        objects.append(pool(team, capacity=WITH_RESERVED, taints=[taint(team)], limits={"cpu": "16"}))
        objects.append(deployment(team, rng.randint(1, 4), "3", tolerations=[taint(team)]))
    paid = reservation(M, 2), reservation(L, 1, "cr-2", B), instances(M, 1), savings_plan(rng.uniform(0.05, 0.2))
    context, made = prepared(objects, *paid)
    assert not made.refused
    assert Counter(node.target.labels[ID] for node in made.nodes if node.paid_by and not node.price) == {
        "cr-1": 2,
        "cr-2": 1,
    }
    assert all(amount <= left for _, amount, left in paid_amounts(context, made))
    assert made.lower_bound <= made.cost + 1e-6 and made.billed_bound <= made.billed_cost + 1e-6


def test_the_bounds_count_a_reservation_and_a_commitment_at_their_sizes(monkeypatch):
    objects = pool("a", capacity=WITH_RESERVED), pool("b", capacity=WITH_RESERVED), deployment("web", 6, "3800m")
    paid = reservation(M, 1), instances(M, 2)
    whole = planned(objects, *paid)
    in_steps(monkeypatch)
    made = planned(objects, *paid)
    assert (made.lower_bound, made.billed_bound) == pytest.approx((whole.lower_bound, whole.billed_bound))
    assert made.billed_bound > 2 * PRICE[M]


@pytest.mark.parametrize("stepwise", [False, True])
def test_higher_priority_gets_a_reservation_first_even_if_it_must_drop_a_preference(monkeypatch, stepwise):
    if stepwise:
        in_steps(monkeypatch)
    high = deployment("high", 1, "1500m", priority=9, affinity=prefers((1, requirement("rack", "none"))))
    made = planned((pool(capacity=("reserved",)), deployment("low", 1, "1500m"), high), reservation(S, 1, zone=A))
    assert [refusal.pod.name for refusal in made.refused] == ["low-0"]


@pytest.mark.parametrize("others", [1, 20])
def test_a_static_pool_gets_its_replicas_and_no_more_beside_other_pools(others):
    dynamic = [pool(f"p{n}", limits={"cpu": "4"}, weight=1 + n) for n in range(others)]
    fixed = pool("fixed", capacity=WITH_RESERVED, replicas=2)
    context, made = prepared((fixed, *dynamic, deployment("web", 25, "3")), reservation(L, 1))
    assert Counter(node.target.pool.name for node in made.nodes) == {f"p{n}": 1 for n in range(others)}
    [static] = [found for found in context.snapshot.pools if found.static]
    assert sorted(node.types[0] for node in plan_replicas(context, static, 2).nodes) == [L, S]
