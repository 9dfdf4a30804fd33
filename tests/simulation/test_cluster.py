"""The simulated cluster by itself."""

import math

import pytest

from benchmarks.workloads import HOST, daemon_set, deployment, pod, pod_rule, spread
from tests.simulation.support import cluster, job, node, nodes_of, pdb, pods, ready, stateful_set
from tidepack.simulation.apiserver.pods import condition, is_active, labels_of, node_of
from tidepack.simulation.apiserver.storage import StatusError, key_of, merged

STORAGE = {
    "kind": "StorageClass",
    "metadata": {"name": "ebs", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
}


def restarted(manifest):
    return merged(manifest, {"spec": {"template": {"metadata": {"annotations": {"restartedAt": "now"}}}}})


def extremes(made, app, seconds):
    """The fewest ready pods, and the most pods that are not terminating, at any change in that time."""
    seen = []
    made.api.pods.observers.append(
        lambda *_: seen.append((len(ready(made, app)), sum(map(is_active, pods(made, app)))))
    )
    made.clock.run(seconds)
    return min(fewest for fewest, _ in seen), max(most for _, most in seen)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ({}, (8, 13)),
        ({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}, (10, 11)),
        ({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "50%"}}, (5, 10)),
        ({"type": "Recreate"}, (0, 10)),
    ],
)
def test_a_rollout_keeps_to_its_strategy(strategy, expected):
    web = merged(deployment("web", 10), {"spec": {"strategy": strategy}})
    made = cluster(node("a"), web, pod_start_seconds=1)
    before = {key_of(found) for found in ready(made, "web")}
    made.apply(restarted(web))
    assert extremes(made, "web", 30) == expected
    assert len(ready(made, "web")) == len(before) == 10
    assert before.isdisjoint(made.api.pods.items)
    assert len(made.api["replicasets"].items) == 1


def test_scale_in_takes_unbound_pods_then_the_lowest_cost_then_the_most_crowded_node():
    made = cluster(node("big", "3"), node("one", "1"), node("two", "1"), deployment("web", 6, "1"))
    cheap = next(found for found in pods(made, "web") if node_of(found) == "two")
    made.api.pods.patch(
        key_of(cheap), {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-1"}}}
    )
    left = []
    for replicas in (5, 4, 3):
        made.apply(deployment("web", replicas, "1"))
        made.clock.run(1)
        left.append(nodes_of(made, "web"))
    assert left == [["big", "big", "big", "one", "two"], ["big", "big", "big", "one"], ["big", "big", "one"]]


def test_the_rate_limits_pace_a_burst():
    made = cluster(deployment("web", 500), controller_qps=20, scheduler_qps=5)
    made.clock.run(8)
    assert len(pods(made, "web")) == pytest.approx(30 + 20 * 10, abs=2)
    assert sum(bool(condition(found, "PodScheduled")) for found in pods(made, "web")) == pytest.approx(60, abs=2)


def test_a_waiting_pod_is_tried_again_when_another_pod_lets_it_in():
    follower = pod("follower", affinity=pod_rule("podAffinity", {"app": "leader"}, HOST))
    made = cluster(node("a"), node("b"), follower)
    assert condition(pods(made, "follower")[0], "PodScheduled")["reason"] == "Unschedulable"
    made.apply(pod("leader"))
    made.clock.run(1)
    assert nodes_of(made, "follower") == nodes_of(made, "leader") != [""]


def test_a_cordoned_zone_counts_for_a_spread_until_its_node_is_gone():
    cordoned = merged(node("b", zone="us-east-1b"), {"spec": {"unschedulable": True}})
    made = cluster(node("a"), cordoned, deployment("web", 2, topologySpreadConstraints=[spread({"app": "web"})]))
    assert nodes_of(made, "web") == ["", "a"]
    made.delete("Node", "b")
    made.clock.run(1)
    assert nodes_of(made, "web") == ["a", "a"]


def test_a_pdb_allows_the_next_eviction_once_the_replacement_is_ready():
    made = cluster(node("a"), deployment("web", 3), pdb("web", maxUnavailable=1), pod_start_seconds=1)
    first, second, _ = map(key_of, pods(made, "web"))
    made.api.evict(first)
    made.clock.run(0.5)
    assert made.api.budgets.items["default/web"]["status"]["disruptionsAllowed"] == 0
    with pytest.raises(StatusError) as refusal:
        made.api.evict(second)
    assert refusal.value.code == 429
    made.clock.run(1)
    made.api.evict(second)


def test_a_pod_stops_within_its_grace_period():
    made = cluster(node("a"), pod("slow", terminationGracePeriodSeconds=10), pod("quick"), pod_stop_seconds=20)
    made.delete("Pod", "default/slow")
    made.delete("Pod", "default/quick")
    left = [made.clock.run(seconds) or len(made.api.pods.items) for seconds in (9, 2, 10)]
    assert left == [2, 1, 0]


def test_a_stateful_set_starts_in_order_and_its_pod_stays_in_its_volumes_zone():
    made = cluster(STORAGE, node("a"), stateful_set("db", 2), pod_start_seconds=5)
    assert list(made.api.pods.items) == ["default/db-0"]
    made.clock.run(10)
    made.apply(node("other-zone", zone="us-east-1b"))
    made.api.nodes.patch("a", {"spec": {"unschedulable": True}})
    made.api.evict("default/db-0")
    made.clock.run(1)
    assert node_of(made.api.pods.items["default/db-0"]) == ""
    made.apply(node("same-zone"))
    made.clock.run(1)
    assert node_of(made.api.pods.items["default/db-0"]) == "same-zone"


@pytest.mark.parametrize("workload", [daemon_set("app"), stateful_set("app", 3)], ids=["DaemonSet", "StatefulSet"])
def test_pods_are_updated_one_at_a_time(workload):
    made = cluster(STORAGE, node("a"), node("b"), node("c"), workload, pod_start_seconds=0.2)
    (old,) = {labels_of(found)["controller-revision-hash"] for found in pods(made, "app")}
    made.apply(restarted(workload))
    assert extremes(made, "app", 10) == (2, 3)
    assert [labels_of(found)["controller-revision-hash"] != old for found in ready(made, "app")] == [True] * 3


def test_a_daemon_set_follows_selectors_and_taints_but_not_cordons():
    wanted, taint = {"role": "web"}, {"key": "dedicated", "effect": "NoSchedule"}
    cordoned = merged(node("cordoned", labels=wanted), {"spec": {"unschedulable": True}})
    nodes = node("plain"), node("tainted", labels=wanted, taints=[taint]), cordoned
    made = cluster(*nodes, daemon_set("agent", nodeSelector=wanted))
    assert nodes_of(made, "agent") == ["cordoned"]
    made.api.nodes.patch("plain", {"metadata": {"labels": wanted}})
    made.clock.run(1)
    assert nodes_of(made, "agent") == ["cordoned", "plain"]


def test_a_job_replaces_an_evicted_pod():
    made = cluster(node("a"), job("batch", parallelism=2))
    made.api.evict(evicted := key_of(pods(made, "batch")[0]))
    made.clock.run(3)
    assert len(ready(made, "batch")) == 2 and evicted not in made.api.pods.items


def test_pods_leave_a_silent_node_after_five_minutes_and_go_with_it():
    made = cluster(node("a"), deployment("web", 1))
    made.apply(node("b"))
    made.kubelets.disconnect("a")
    made.clock.run(340)
    assert condition(made.api.nodes.items["a"], "Ready")["status"] == "Unknown"
    assert (nodes_of(made, "web"), ready(made, "web")) == (["a"], [])
    made.clock.run(20)
    assert nodes_of(made, "web") == ["a", "b"]
    made.delete("Node", "a")
    made.clock.run(60)
    assert nodes_of(made, "web") == ["b"]


def test_deleting_a_deployment_collects_what_it_owns():
    made = cluster(node("a"), deployment("web", 3))
    made.delete("Deployment", "default/web")
    made.clock.run(1)
    assert made.api.pods.items == made.api["replicasets"].items == {}


def test_a_refused_pod_shows_on_its_replica_set_until_admission_relents():
    def refuse(_):
        raise StatusError(403, "exceeded quota")

    made = cluster(node("a"))
    made.api.pod_webhooks.append(refuse)
    made.apply(deployment("web", 1))
    made.clock.run(1)
    (key,) = made.api["replicasets"].items
    assert condition(made.api["replicasets"].items[key], "ReplicaFailure")["status"] == "True"
    made.api.pod_webhooks.clear()
    made.kubelets.start_seconds = lambda _: math.inf
    made.clock.run(10)
    assert condition(made.api["replicasets"].items[key], "ReplicaFailure")["status"] == "False"
    assert (nodes_of(made, "web"), ready(made, "web")) == (["a"], [])


def test_a_limit_range_sizes_a_pod_that_asks_for_nothing():
    limits = [{"type": "Container", "defaultRequest": {"cpu": "3"}}]
    bare = merged(deployment("web", 3), {"spec": {"template": {"spec": {"containers": [{"name": "main"}]}}}})
    made = cluster(node("a"), {"kind": "LimitRange", "metadata": {"name": "all"}, "spec": {"limits": limits}}, bare)
    assert nodes_of(made, "web") == ["", "a", "a"]


def test_a_kubelet_rejects_a_pod_that_does_not_fit():
    made = cluster(node("a", "1"), pod("big", "2", nodeName="a"))
    assert pods(made, "big")[0]["status"]["phase"] == "Failed"
