"""What keeps a node, and for how long."""

import pytest
from msgspec.structs import replace

from tests.planning.disruption.support import NOW, cluster, decide, move, node, pdb, pod, pool
from tests.planning.support import L, S
from tidepack.model.disruption import PauseState
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption import proposal
from tidepack.planning.planner import Planner

PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}
SHRINKS = ("Underutilized", ["a"], [S])
KEPT = {
    "it has do-not-disrupt": [node("a", L, "1", annotations=PROTECTED)],
    "pod default/web has do-not-disrupt": [node("a", L), pod("web", "a", annotations=PROTECTED)],
    "pod default/web has no controller to recreate it": [node("a", L), pod("web", "a", owned=False)],
    "PDB default/web allows no disruption of pod default/web": [node("a", L), pod("web", "a"), pdb("web", allowed=0)],
    "pod default/web cannot be evicted: two PDBs match it, other and web": [
        *(node("a", L), pod("web", "a")),
        *(pdb("web", allowed=1), pdb("web", "other", allowed=1)),
    ],
    "its pool has consolidateAfter: Never": [node("a", L), pool(after="Never")],
    "it is not empty, and its pool has consolidationPolicy: WhenEmpty": [node("a", L, "1"), pool(policy="WhenEmpty")],
    "its pool's budget allows no more Empty nodes to go now": [node("a", L), pool(budgets=[{"nodes": "0"}])],
}


@pytest.mark.parametrize("reason", KEPT)
def test_a_node_that_stays_says_why(reason):
    assert decide(cluster(*KEPT[reason])) == (None, {"a": reason})


def test_other_nodes_go_on_beside_one_that_two_pdbs_block():
    budgets = pdb("web", allowed=1), pdb("web", "other", allowed=1)
    decision, kept = decide(cluster(node("a", L), pod("web", "a", "7"), *budgets, node("b", L, "1500m")))
    assert [source.name for source in decision.proposal.sources] == ["b"]
    assert "two PDBs" in kept["a"]


def test_an_unready_pod_blocks_unless_its_pdb_always_allows_its_eviction():
    sick = node("a", L), pod("web", "a", ready=False)
    assert move(cluster(*sick, pdb("web", allowed=0))) is None
    assert move(cluster(*sick, pdb("web", allowed=0, unhealthyPodEvictionPolicy="AlwaysAllow"))) == SHRINKS


def test_consolidate_after_starts_again_when_the_pods_change():
    state = cluster(pool(after="60s"), node("a", L, "1", "100m"))
    assert [move(state, now=NOW + seconds) for seconds in (0, 59)] == [None, None]
    state.set(Kind.POD, next(iter(state.pods)), None)
    assert [move(state, now=NOW + seconds) for seconds in (61, 120, 122)] == [None, None, SHRINKS]


def test_a_young_node_goes_only_when_empty():
    assert move(cluster(node("a", L, "1")), min_node_age_seconds=3601) is None
    assert move(cluster(node("a", L)), min_node_age_seconds=3601) == ("Empty", ["a"], [])


@pytest.mark.parametrize(
    ("budgets", "nodes"),
    [
        ([{"nodes": "2"}], 2),
        ([{"nodes": "25%"}], 2),
        ([{"nodes": "4"}, {"nodes": "1"}], 1),
        ([{"nodes": "3"}, {"nodes": "0", "reasons": ["Drifted"]}], 3),
        ([{"nodes": "3"}, {"nodes": "1", "schedule": "0 9 * * mon-fri", "duration": "8h"}], 1),
        ([{"nodes": "3"}, {"nodes": "1", "schedule": "0 9 * * sat", "duration": "8h"}], 3),
    ],
)
def test_the_tightest_budget_in_force_counts(budgets, nodes):
    assert len(move(cluster(pool(budgets=budgets), *(node(name, S) for name in "abcde")))[1]) == nodes


def test_a_node_that_is_down_uses_the_budget_up():
    state = cluster(pool(budgets=[{"nodes": "1"}]), node("a", S), node("b", S))
    state.set(Kind.NODE, "b", replace(state.nodes["b"], ready=False))
    assert move(state) is None


def test_a_pause_keeps_every_node():
    assert decide(cluster(node("a", S)), paused=PauseState(disruption=True)) == (None, {"a": "disruption is paused"})


@pytest.mark.parametrize("change", [{"pool_hash": "older"}, {"created": NOW - 31 * 86400}])
def test_a_drifted_or_expired_node_is_replaced_at_the_same_price(change):
    state = cluster(node("a", S, "1500m"))
    state.set(Kind.NODE_CLAIM, "a", replace(state.claims["a"], **change))
    assert move(state) == ("Drifted", ["a"], [S])


def test_less_memory_than_was_planned_is_not_drift():
    state = cluster(node("a", S, "1500m"))
    found = state.nodes["a"]
    less = found.capacity | {"memory": int(found.capacity["memory"] * 0.987)}
    state.set(Kind.NODE, "a", replace(found, capacity=less, allocatable=less))
    assert move(state) is None


def test_a_scan_of_an_unchanged_cluster_plans_nothing_again(monkeypatch):
    state, planner, planned = cluster(node("a", L, "6"), node("b", L, "6")), Planner(Policy()), []
    real = proposal.plan
    monkeypatch.setattr(proposal, "plan", lambda *args, **options: planned.append(1) or real(*args, **options))
    first = decide(state, planner=planner)
    assert first[0] is None and planned
    planned.clear()
    assert decide(state, planner=planner) == first
    assert not planned
    uid, running = next(iter(state.pods.items()))
    small = running.shape.changed(requests=running.shape.requests | {"cpu": 100})
    state.set(Kind.POD, uid, replace(running, shape=small))
    assert decide(state, planner=planner)[0] is not None
