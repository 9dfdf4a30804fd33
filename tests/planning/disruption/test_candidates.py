"""Which pods keep a node, and which pods are planned in their place."""

import pytest

from benchmarks.workloads import deployment
from tests.planning.disruption.support import NOW, cluster, decide, move, node, pdb, pod, pool
from tests.planning.support import L, M, S
from tests.simulation.support import job
from tests.state.arrivals import mirror
from tidepack.model.records import Kind

KEPT = {"karpenter.sh/do-not-disrupt": "true"}


@pytest.mark.parametrize(
    ("ready", "healthy", "desired", "goes"),
    [(False, 2, 2, True), (False, 1, 2, False), (False, 0, 0, False), (True, 2, 2, False)],
)
def test_an_unready_pod_can_be_evicted_while_its_budget_has_the_healthy_pods_that_it_wants(
    ready, healthy, desired, goes
):
    budget = pdb("web", allowed=0)
    budget["status"] |= {"currentHealthy": healthy, "desiredHealthy": desired}
    assert bool(move(cluster(node("one", L), pod("web-0", "one", app="web", ready=ready), budget))) == goes


@pytest.mark.parametrize("kind", ["StatefulSet", "ReplicaSet"])
def test_only_a_stateful_sets_terminating_pod_keeps_its_node(kind):
    leaving = pod("db-0", "one")
    leaving["metadata"]["deletionTimestamp"] = "2026-07-06T12:00:20Z"
    leaving["metadata"]["ownerReferences"][0]["kind"] = kind
    decision, kept = decide(cluster(node("one", S), leaving))
    assert (decision is None) == ("is terminating" in kept.get("one", "")) == (kind == "StatefulSet")


def test_consolidate_after_counts_from_when_a_stateful_sets_pod_is_gone():
    leaving = pod("db-0", "one")
    leaving["metadata"]["deletionTimestamp"] = "2026-07-06T12:00:20Z"
    leaving["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet"
    state = cluster(pool(after="10s"), node("one", S), leaving)
    assert move(state) is None
    state.set(Kind.POD, next(iter(state.pods)), None)
    assert [move(state, now=NOW + seconds) for seconds in (60, 71)] == [None, ("Empty", ["one"], [])]


@pytest.mark.parametrize("policy", ["Failed", "TerminatingOrFailed"])
def test_a_jobs_terminating_pod_keeps_its_node_if_the_job_waits_for_it(policy):
    leaving = pod("batch", "one")
    leaving["metadata"]["deletionTimestamp"] = "2026-07-06T12:00:20Z"
    leaving["metadata"]["ownerReferences"][0]["kind"] = "Job"
    state = mirror(job("batch", podReplacementPolicy=policy), state=cluster(node("one", S), leaving))
    assert (move(state) is None) == (policy == "Failed")


@pytest.mark.parametrize(("priority", "replacement"), [(-100, [S]), (-10, None)])
def test_a_pod_below_the_least_priority_keeps_no_node(priority, replacement):
    found = move(cluster(node("one", L, "500m"), pod("filler", "one", "6", priority=priority)))
    assert (found and found[2]) == replacement


def test_a_pod_below_the_least_priority_is_still_guarded():
    assert move(cluster(node("one", L, "500m"), pod("filler", "one", priority=-100, annotations=KEPT))) is None


@pytest.mark.parametrize(("kind", "name"), [("ReplicaSet", "web-5d9c"), ("Deployment", "web")])
def test_a_dump_that_has_the_owners_is_planned_with_their_templates(kind, name):
    nodes = node("kept", S, "1", annotations=KEPT), node("large", M), pod("web-0", "large", "500m", app="web-5d9c")
    owner = deployment(name, 1, "3", labels={"app": "web-5d9c"}) | {"kind": kind}
    owner["spec"]["selector"]["matchLabels"]["app"] = "web-5d9c"
    assert move(cluster(*nodes)) == ("Underutilized", ["large"], [])
    assert move(cluster(*nodes, owner)) is None
