"""What a restart costs, when a move repays it, and what no saving may buy."""

import pytest
from msgspec.structs import replace

from tests.planning.disruption.support import NOW, cluster, decide, move, node, pod
from tests.planning.support import L, M, S
from tidepack.model.disruption import CommandStep, DisruptionCommand, NodeTarget, Restart
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.removal_cap import RemovalCap
from tidepack.planning.planner import Planner

PRICE = "tidepack.dev/restart-price"
KEPT = {"karpenter.sh/do-not-disrupt": "true"}
WEB = "default/ReplicaSet/web"
DELETION = ("Underutilized", ["a"], [])


def surplus_for(seconds, *pods):
    """Deleting node a saves $0.192/h. That repays one cent in 187.5 s, of which the first 30 are granted."""
    state = cluster(node("a", M), *pods, node("kept", M, "1", annotations=KEPT), settled=False)
    state.set(Kind.NODE_TARGET, "a", NodeTarget(NOW - seconds, 3))
    return state


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({}, 157.5),
        ({"ready": False}, 532.5),
        ({"annotations": {PRICE: "0.02"}}, 345),
        ({"annotations": {PRICE: " $0.02"}}, 345),
    ],
)
def test_a_move_waits_until_it_would_have_repaid_its_restarts(options, seconds):
    web = pod("web-0", "a", app="web", **options)
    decision, kept = decide(surplus_for(seconds - 1, web), restart_price=0.01)
    assert (decision, kept["a"]) == (None, "its saving would not yet repay its restarts (restartPrice)")
    assert move(surplus_for(seconds + 1, web), restart_price=0.01) == DELETION


def test_with_a_price_of_zero_nothing_waits():
    assert move(cluster(node("a", M, "1"), settled=False), restart_price=0) == ("Underutilized", ["a"], [S])
    assert move(cluster(node("a", M, "1"), settled=False), restart_price=1e-6) is None  # the overlap is not repaid


@pytest.mark.parametrize("text", ["high", "", "-1", "nan", "0,05"])
def test_a_price_that_cannot_be_read_keeps_the_node_and_is_named(text):
    decision, kept = decide(surplus_for(1e6, pod("web-0", "a", annotations={PRICE: text})))
    assert (decision, kept["a"]) == (None, f"the {PRICE} of pod default/web-0 is not a number of dollars such as 0.05")


@pytest.mark.parametrize(("ago", "expected"), [(300, None), (700, DELETION)])
def test_a_pod_that_has_just_moved_is_dearer(ago, expected):
    state = surplus_for(200, pod("web-0", "a", app="web"))
    found = next(found for found in state.pods.values() if found.name == "web-0")
    state.set(Kind.POD, found.uid, replace(found, created=NOW - ago))
    state.set(Kind.RESTARTS, WEB, (Restart(NOW - ago - 1, 1),))
    assert move(state, restart_price=0.01) == expected


@pytest.mark.parametrize(("running", "expected"), [(60, DELETION), (3600, None)])
def test_the_work_that_a_job_would_lose_counts(running, expected):
    state = surplus_for(200, pod("job-0", "a", "2", restartPolicy="Never"))
    found = next(found for found in state.pods.values() if found.name == "job-0")
    state.set(Kind.POD, found.uid, replace(found, scheduled=NOW - running))
    assert move(state, restart_price=0.01) == expected


@pytest.mark.parametrize(("first", "expected"), [(3500, None), (3700, DELETION)])
def test_a_workload_is_restarted_only_so_often_an_hour(first, expected):
    state = surplus_for(1e6, pod("web-0", "a", app="web"))
    state.set(Kind.RESTARTS, WEB, (Restart(NOW - first, 1), Restart(NOW - 1000, 1)))
    assert move(state, max_restarts_per_hour=2) == expected


def test_no_move_brings_a_services_replicas_onto_one_node():
    objects = node("a", S), node("b", S), pod("web-0", "a", app="web"), pod("web-1", "b", app="web")
    assert move(cluster(*objects)) is None
    assert move(cluster(*objects), planner=Planner(Policy(keep_replicas_apart=False))) == DELETION


def test_a_service_that_is_on_one_node_already_may_move():
    replicas = pod("web-0", "a", app="web"), pod("web-1", "a", app="web")
    assert move(cluster(node("a", L), *replicas)) == ("Underutilized", ["a"], [S])


@pytest.mark.parametrize(
    ("reason", "source", "left"),
    [("Drifted", "light", 2), ("Underutilized", "full", 2.5), ("Underutilized", "light", 2.8)],
)
def test_consolidation_counts_against_the_cap_on_removals_by_the_load_that_it_moves(reason, source, left):
    state = cluster(node("light", M, "500m"), node("full", M, *["500m"] * 4))
    command = DisruptionCommand("1", reason, "", (source,), (), (), (), CommandStep.WAITING, NOW, 0)
    state.set(Kind.DISRUPTION_COMMAND, "1", command)
    assert RemovalCap(state, 0.3, 300, NOW).remaining([source]) == left
