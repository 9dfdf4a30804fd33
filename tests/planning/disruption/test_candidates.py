"""Which pods keep a node, and which pods are planned in their place."""

import pytest

from tests.planning.disruption.support import cluster, decide, move, node, pdb, pod
from tests.planning.support import L, S
from tests.simulation.support import job
from tests.state.arrivals import mirror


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


@pytest.mark.parametrize("policy", ["Failed", "TerminatingOrFailed"])
def test_a_jobs_terminating_pod_keeps_its_node_if_the_job_waits_for_it(policy):
    leaving = pod("batch", "one")
    leaving["metadata"]["deletionTimestamp"] = "2026-07-06T12:00:20Z"
    leaving["metadata"]["ownerReferences"][0]["kind"] = "Job"
    state = mirror(job("batch", podReplacementPolicy=policy), state=cluster(node("one", S), leaving))
    assert (move(state) is None) == (policy == "Failed")
