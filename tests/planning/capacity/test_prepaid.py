"""Plans under capacity reservations and commitments."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import catalogs, workloads
from benchmarks.prepaid import allowing_reserved, cases, measure
from benchmarks.running import parse
from benchmarks.workloads import ZONE, deployment, requirement
from tests.planning.prepaid import (
    ID,
    PRICE,
    RESERVATION_TYPE,
    WITH_RESERVED,
    WITH_SPOT,
    instances,
    planned,
    prepared,
    reservation,
    savings_plan,
)
from tests.planning.support import CAPACITY, POOL, SAMPLE, TYPE, A, B, L, M, S, full_node, pool
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.policy import Policy
from tidepack.model.quotas import QuotaReading, QuotaSupply, quota_of
from tidepack.planning.capacity.reservations import paid_amounts
from tidepack.planning.packing.cover import Cover
from tidepack.planning.packing.solver import LinearProgramme, SolverError
from tidepack.planning.plan import over_bound
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.simulation.autoscaler.store import MemoryStore
from tidepack.simulation.clock import VirtualClock
from tidepack.stages.provisioning.commit import guards, make_claims
from tidepack.state.nodes import StateNode

BOTH = pool(capacity=WITH_RESERVED)


def web(replicas, cpu="3", **spec):
    """By default each pod fills an M."""
    return deployment("web", replicas, cpu, **spec)


def bought(made):
    return Counter((node.types[0], node.target.labels.get(ID, node.target.capacity_type)) for node in made.nodes)


def pods_in(made, name):
    return sum(len(node.pods) for node in made.nodes if node.target.labels.get(ID) == name)


def reserved_node(name, kind=M, within="cr-1"):
    return full_node(name, labels={TYPE: kind, POOL: "general", CAPACITY: "reserved", ID: within})


def claims_of(made):
    context = SimpleNamespace(random=random.Random(0), clock=VirtualClock(), view=SimpleNamespace(epoch=""))
    return make_claims(context, made, "Batch 1")


@pytest.mark.parametrize("replicas", [5, 300])
def test_a_reservation_is_filled_and_the_rest_is_bought(replicas):
    made = planned([BOTH, web(replicas), reserved_node("old")], reservation(M, 4))
    assert bought(made)[M, "cr-1"] == 3
    assert made.cost == made.billed_cost == pytest.approx((replicas - 3) * PRICE[M])
    assert 0.7 * made.cost < made.lower_bound == made.billed_bound <= made.cost + 1e-6


def test_reserved_claims_have_one_option_no_price_and_a_fleet_for_each_reservation():
    block = reservation(M, 1, "cr-2", reservation_type="capacity-block", interruptible=True)
    claims = claims_of(planned([BOTH, web(3)], reservation(M, 2), block))
    assert {(claim.capacity_type, claim.options, claim.price) for claim in claims} == {("reserved", (M,), 0)}
    labels = ID, RESERVATION_TYPE, "karpenter.k8s.aws/capacity-reservation-interruptible"
    assert Counter(tuple(map(claim.labels.get, labels)) for claim in claims) == {
        ("cr-1", "default", "false"): 2,
        ("cr-2", "capacity-block", "true"): 1,
    }
    assert len({claim.attempt.token for claim in claims}) == len({(c.attempt.token, c.labels[ID]) for c in claims}) == 2


@pytest.mark.parametrize(
    ("own", "paid", "used"),
    [
        (workloads.pool("general", [requirement(TYPE, S, M, L)]), reservation(M, 1), True),
        (pool(), reservation(M, 1), False),
        (BOTH, reservation(M, 1, classes=("other",)), False),
        (BOTH, reservation("c5.2xlarge", 1), False),
        (BOTH, reservation("unknown.large", 1), False),
        (pool("general", requirement(ZONE, B), capacity=WITH_RESERVED), reservation(M, 1), False),
        (
            pool("general", requirement(TYPE, S, M, L) | {"minValues": 2}, capacity=WITH_RESERVED),
            reservation(M, 1),
            True,
        ),
    ],
)
def test_a_pool_uses_the_reservations_that_it_allows_and_its_class_selects(own, paid, used):
    made = planned([own, web(1)], paid)
    assert not made.refused
    assert pods_in(made, "cr-1") == used


def test_a_pool_can_require_the_labels_of_a_reservation():
    blocks = pool("general", requirement(RESERVATION_TYPE, "capacity-block"), capacity=WITH_RESERVED)
    made = planned([blocks, web(2)], reservation(M, 5), reservation(M, 1, "cr-2", reservation_type="capacity-block"))
    assert (bought(made), len(made.refused)) == ({(M, "cr-2"): 1}, 1)


@pytest.mark.parametrize("others", [3, 400])
def test_pods_that_select_a_reservation_get_it_first_and_hear_when_it_is_full(others):
    picky = deployment("picky", 5, "2500m", nodeSelector={ID: "cr-1"})
    made = planned([BOTH, picky, web(others)], reservation(M, 3))
    assert bought(made)[M, "cr-1"] == 3
    assert [refusal.pod.name[:5] for refusal in made.refused] == ["picky"] * 2
    assert "capacity reservation cr-1 is full, with 3 of its 3 instances" in made.refused[0].reason


def test_a_pool_of_reserved_capacity_says_that_it_has_none():
    (refusal,) = planned([pool(capacity=("reserved",)), web(1)]).refused
    assert refusal.reason == "Pool general: it allows only reserved capacity, and no active reservation suits it."


def test_pods_that_must_be_alone_for_min_values_use_a_commitment():
    own = pool("general", requirement(TYPE, "c5.2xlarge", "r5.xlarge") | {"minValues": 2}, types=())
    made = planned([own, web(2)], instances("c5.2xlarge", 1))
    assert sorted(node.types for node in made.nodes) == [["c5.2xlarge", "r5.xlarge"], ["r5.xlarge", "c5.2xlarge"]]


def test_pools_share_a_reservation_and_a_lighter_pool_takes_the_rest():
    pools = [pool(name, capacity=("reserved",), weight=10) for name in ("one", "two")]
    made = planned([*pools, pool(), web(7)], reservation(M, 3))
    assert (pods_in(made, "cr-1"), len(made.refused)) == (3, 0)


def test_services_and_jobs_share_a_reservation():
    job = workloads.pod("job", "3", restartPolicy="Never")
    assert bought(planned([BOTH, web(1), job], reservation(M, 1))) == {(M, "cr-1"): 1, (M, "on-demand"): 1}


@pytest.mark.parametrize(("capacity_type", "used"), [("reserved", 0), (ANY, 0), ("on-demand", 1)])
def test_a_reservation_has_its_own_availability(capacity_type, used):
    closed = UnavailableOffering(M, A, capacity_type, until=1e12)
    assert pods_in(planned([BOTH, web(1)], reservation(M, 1), unavailable=[closed]), "cr-1") == used


def test_a_reserved_node_needs_no_vcpu_quota():
    context, made = prepared([BOTH, web(3)], reservation(M, 2))
    spent = QuotaSupply({quota_of(M, "on-demand").code: QuotaReading(8, 8)})
    context = SchedulingContext(replace(context.snapshot, quotas=spent), context.offerings, context.policy)
    made = plan(context, PlanRequest([pod for node in made.nodes for pod in node.pods]))
    assert (bought(made), len(made.refused)) == ({(M, "cr-1"): 2}, 1)


def test_a_planner_follows_the_reservations_and_keeps_its_offerings_when_only_a_size_changes():
    planner = Planner(Policy())
    runs = [prepared([BOTH, web(3)], *paid, planner=planner) for paid in ([], [reservation(M, 1)], [reservation(M, 2)])]
    assert [pods_in(made, "cr-1") for _, made in runs] == [0, 1, 2]
    assert runs[1][0].offerings is runs[2][0].offerings


@pytest.mark.parametrize(
    ("paid", "second"), [(reservation(M, 3), "cr-1"), (instances(M, 3), "commitment:ri-m5.xlarge")]
)
def test_of_two_plans_that_count_on_the_same_supply_only_one_commits(paid, second):
    store = MemoryStore(VirtualClock())
    store.trusted = True
    context, made = prepared([BOTH, web(2)], paid)
    results = [store.commit(store.epoch, [], guards(context, made, 0, {})._replace(reads=[])) for _ in range(2)]
    assert [result.conflict for result in results] == ["", f"limit:(account)/{second}"]


def test_a_commitment_never_stops_a_plan_that_needs_more():
    context, made = prepared([BOTH, web(9)], instances(M, 3))
    assert [(grant.amount, grant.ceiling) for grant in guards(context, made, 0, {}).grants] == [(3e6, 3e6)]
    assert made.billed_cost == pytest.approx(6 * PRICE[M])


def test_an_unused_commitment_beats_spot_and_spot_beats_the_list_price():
    made = planned([pool(capacity=("spot", "on-demand")), web(3)], instances(M, 1), catalog=WITH_SPOT)
    assert Counter(node.target.capacity_type for node in made.nodes for _ in node.pods) == {"on-demand": 1, "spot": 2}
    assert made.billed_cost == pytest.approx(PRICE[M])


def test_running_nodes_use_a_commitment_and_the_rest_covers_a_node_in_part():
    old = full_node("old", labels={TYPE: M, POOL: "general"})
    made = planned([old, web(1)], savings_plan(0.75 * PRICE[M]))
    assert (made.cost, made.billed_cost) == pytest.approx((PRICE[M], PRICE[M] / 2))


def test_a_commitment_with_room_to_spare_is_not_wasted():
    made = planned([pool(types=()), web(3, "500m")], savings_plan(100, {"m5": 0.5, "r5": 0.6}))
    assert (made.billed_cost, made.cost) == (0, PRICE[S])


def test_zones_are_not_balanced_away_from_a_zonal_commitment():
    assert [node.target.zone for node in planned([web(3)], instances(M, 3, B)).nodes] == [B] * 3


def test_a_covered_node_keeps_only_the_alternatives_that_are_covered_too():
    family = savings_plan(1, {"r5": 0.5})
    (claim,) = claims_of(planned([pool(types=("r5.xlarge", M, "c5.xlarge")), web(1)], family))
    assert claim.options == ("r5.xlarge",)
    assert claim.reason.endswith("Commitments pay $0.252/h of the $0.252/h of this r5.xlarge.")
    (claim,) = claims_of(planned([pool(types=(M, "c5.xlarge")), web(1)], savings_plan(1)))
    assert claim.options == ("c5.xlarge", M)


def test_without_the_solver_a_reservation_is_still_filled_and_not_exceeded(monkeypatch):
    def fail(programme):
        raise SolverError

    monkeypatch.setattr(LinearProgramme, "solve", fail)
    made = planned([BOTH, web(300)], reservation(M, 4))
    assert (made.solver_failed, bought(made)[M, "cr-1"], made.refused) == (True, 4, [])


def test_a_large_batch_with_a_third_paid_for_is_near_its_bound():
    inventory, catalog = list(parse(allowing_reserved(workloads.services(1000, 0)))), catalogs.broad()
    plain, _ = measure(inventory, catalog)
    made, _ = measure(inventory, catalog, **dict(cases(plain, 0))["one of each"])
    assert made.billed_bound <= made.billed_cost <= min(1.03 * made.billed_bound, 0.8 * plain.cost)


@pytest.mark.parametrize("seed", range(5))
def test_the_saving_on_each_kind_is_that_of_adding_it_alone(seed):
    rng = np.random.default_rng(seed)
    rate, rank = rng.random((3, 9)) * (rng.random((3, 9)) < 0.7), np.argsort(rng.random((3, 9)))
    cover = Cover(4 * rng.random(3), rate, rank, rng.random(9), rng.integers(3, size=9).astype(float), 6)
    nodes = rng.integers(1, 5, 6).astype(float)
    assert cover.saving_each(nodes) == pytest.approx(cover.saving(np.diag(nodes)) / nodes)


def test_rounding_never_makes_a_plan_ask_for_more_of_a_commitment_than_is_left():
    context, made = prepared((pool(), web(8), deployment("small", 1, "1500m")))
    for seed in range(100):
        running = random.Random(seed).sample(SAMPLE.types, 16)
        nodes = [StateNode(t.name, {TYPE: t.name, ZONE: A}, (), {}, {}, price=t.on_demand_price) for t in running]
        commitment = savings_plan(round(sum(node.price for node in nodes) / 2 + 0.5, 2))
        snapshot = replace(context.snapshot, state_nodes=nodes, commitments=[commitment])
        [(_, amount, left)] = paid_amounts(SchedulingContext(snapshot, context.offerings, context.policy), made)
        assert 0 < left - 1 <= amount <= left, seed


def test_no_share_is_stated_of_a_bound_that_is_nothing():
    assert [over_bound(cost, 1e-9) for cost in (0, 0.08)] == ["at the bound", "over the bound"]
