"""What volumes, spreads, preferences and limits allow a move to do."""

import pytest
from msgspec.structs import replace

from benchmarks.workloads import HOST, ZONE, requirement, spread
from tests.planning.disruption.support import cluster, decide, move, node, pod, pool
from tests.planning.support import TYPE, A, B, C, L, M, S, bound_claim, mounts, pod_wish, prefers, storage_class
from tests.planning.volumes import ephemeral
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.candidates import find_candidates
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.planner import Planner

WEB, KEPT = {"app": "web"}, {"karpenter.sh/do-not-disrupt": "true"}
BY_HOST = {"topologySpreadConstraints": [spread(WEB, HOST, when="ScheduleAnyway")]}
APART = {"affinity": pod_wish("podAntiAffinity", WEB, HOST)}


def replicas(on, count, cpu="100m", **spec):
    return [pod(f"web-{on}-{number}", on, cpu, app="web", **spec) for number in range(count)]


def hosts(counts, zones=(A, A, A, A), **spec):
    """An M for each count, with that many replicas. All but the last are kept."""
    made = []
    for number, (count, zone) in enumerate(zip(counts, zones, strict=False), 1):
        made += node(f"n{number}", M, zone=zone, annotations=KEPT if number < len(counts) else None)
        made += replicas(f"n{number}", count, **spec)
    return made


def drifted(state, name):
    state.set(Kind.NODE_CLAIM, name, replace(state.claims[name], pool_hash="an earlier one"))
    return state


def can_delete(state, name):
    candidates = [found for found in find_candidates(state)[0] if found.name == name]
    context = Planner(Policy()).prepare(state.snapshot(), state.pods.values())
    return not simulate_removal(context, candidates, launch=False).plan.refused


def sharing_one_volume():
    return [*node("old", L), *bound_claim("data", A), *replicas("old", 2, "1500m", volumes=mounts("data"))]


def test_pods_that_share_a_read_write_once_claim_are_not_split():
    assert move(cluster(pool(types=[S, L]), sharing_one_volume())) is None
    assert move(cluster(sharing_one_volume())) == ("Underutilized", ["old"], [M])


def test_they_do_not_move_while_the_scheduler_could_part_them():
    decision, kept = decide(cluster(sharing_one_volume(), node("roomy", S, annotations=KEPT)))
    assert decision is None
    assert kept["old"].endswith(
        "It shares the ReadWriteOnce claim default/data with other pods, and the scheduler could put it on roomy "
        "without them."
    )


@pytest.mark.parametrize(("zones", "goes"), [((), True), ((A,), False)])
def test_an_ephemeral_volume_is_made_anew_where_its_class_allows(zones, goes):
    data, volume = bound_claim("web-scratch", A)
    data["spec"]["storageClassName"] = "disks"
    nodes = node("old", S), node("kept", S, zone=B, annotations=KEPT)
    state = cluster(*nodes, storage_class("disks", *zones), data, volume, pod("web", "old", volumes=ephemeral("disks")))
    assert move(state) == (("Underutilized", ["old"], []) if goes else None)


def test_a_node_goes_if_the_host_spread_is_no_worse_for_it():
    assert move(cluster(hosts((4, 4, 4, 1), **BY_HOST))) == ("Underutilized", ["n4"], [])


@pytest.mark.parametrize(
    ("counts", "wish", "goes"),
    [
        ((4, 4, 4, 4), BY_HOST, True),
        ((1, 1, 1, 1), BY_HOST, False),
        ((4, 4), BY_HOST, False),
        ((1, 1, 2), APART, True),
        ((2, 2, 1), APART, False),
        ((2, 2), APART, False),
    ],
)
def test_replicas_are_not_crowded_more_than_today(counts, wish, goes):
    assert can_delete(cluster(hosts(counts, **wish)), f"n{len(counts)}") == goes


@pytest.mark.parametrize(
    ("counts", "zones", "when", "goes"),
    [
        ((2, 3, 1), (A, B, A), "DoNotSchedule", True),
        ((2, 2, 2), (A, B, C), "DoNotSchedule", False),
        ((2, 2, 2), (A, B, "us-east-1d"), "DoNotSchedule", False),
        ((4, 1, 1), (A, B, A), "ScheduleAnyway", True),
        ((2, 2, 2), (A, B, C), "ScheduleAnyway", False),
    ],
)
def test_a_move_need_not_spread_pods_over_more_zones_and_may_not_leave_one(counts, zones, when, goes):
    state = cluster(hosts(counts, zones, topologySpreadConstraints=[spread(WEB, when=when)]))
    assert can_delete(state, "n3") == goes


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_replacement_opens_no_new_zone(when):
    state = cluster(node("old", L), replicas("old", 4, topologySpreadConstraints=[spread(WEB, when=when)]))
    assert move(state) == ("Underutilized", ["old"], [S])


def test_a_drifted_node_with_eight_replicas_gets_one_replacement():
    assert move(drifted(cluster(node("old", M), replicas("old", 8, **BY_HOST)), "old")) == (
        "Drifted",
        ["old"],
        [S],
    )


def test_replicas_that_prefer_to_be_apart_and_are_not_may_stay_together():
    assert move(cluster(node("old", L), replicas("old", 4, **APART))) == ("Underutilized", ["old"], [S])


@pytest.mark.parametrize(
    ("wish", "goes"),
    [
        (prefers((1, requirement(ZONE, A))), False),
        (prefers((1, requirement(ZONE, C))), True),
        (prefers((9, requirement(ZONE, B)), (1, requirement(ZONE, A))), True),
        (prefers((9, requirement(ZONE, C)), (1, requirement(ZONE, A))), False),
        (pod_wish("podAffinity", {"app": "db"}, ZONE), True),
    ],
)
def test_only_a_preference_that_is_met_keeps_a_pod_in_its_zone(wish, goes):
    assert can_delete(cluster(hosts((0, 1), (B, A), affinity=wish)), "n2") == goes


def test_only_drift_gives_up_a_preference_that_no_new_node_can_meet():
    objects = pool(types=[S]), node("old", L), pod("web", "old", affinity=prefers((1, requirement(TYPE, L))))
    state = drifted(cluster(*objects), "old")
    assert move(state) == ("Drifted", ["old"], [S])
    context = Planner(Policy()).prepare(state.snapshot(), state.pods.values())
    assert simulate_removal(context, find_candidates(state)[0], launch=True).plan.refused


@pytest.mark.parametrize("nodes", [1, 25])
def test_every_drifted_node_of_a_pool_at_its_limit_is_told_the_limit(nodes):
    state = cluster(pool(limits={"nodes": nodes}), *(node(f"n{number}", M, "3") for number in range(nodes)))
    for name in list(state.claims):
        drifted(state, name)
    decision, kept = decide(state)
    assert decision is None
    assert [f"its nodes limit is {nodes}, with {nodes} in use" in reason for reason in kept.values()] == [True] * nodes
