"""What steering relies on in the simulated cluster: patches of pods, the order of a scale-in, and soft taints."""

import pytest

from benchmarks.workloads import deployment, pod
from tests.simulation.support import cluster, node, nodes_of, pods
from tidepack.simulation.apiserver.pods import node_of, with_condition
from tidepack.simulation.apiserver.storage import StatusError, key_of, uid_of

COST = "controller.kubernetes.io/pod-deletion-cost"


def set_cost(made, found, cost, **preconditions):
    path = f"/api/v1/namespaces/default/pods/{found['metadata']['name']}"
    return made.handle("PATCH", path, {"metadata": {"annotations": {COST: cost}, **preconditions}}, {})


def scale_in(made, replicas):
    """The pod that goes."""
    before = {key_of(found): found for found in pods(made, "web")}
    made.apply(deployment("web", replicas, "1"))
    made.clock.run(1)
    (gone,) = before.keys() - made.api.pods.items.keys()
    return before[gone]


def soft_taints(count):
    return [{"key": f"soft-{number}", "effect": "PreferNoSchedule"} for number in range(count)]


@pytest.mark.parametrize(("field", "stale", "code"), [("resourceVersion", "1", 409), ("uid", "another", 422)])
def test_an_annotation_is_patched_only_under_a_precondition_that_holds(field, stale, code):
    made = cluster(node("a"), pod("web"))
    (found,) = pods(made, "web")
    with pytest.raises(StatusError) as refusal:
        set_cost(made, found, "-5", **{field: stale})
    assert refusal.value.code == code and pods(made, "web") == [found]
    assert set_cost(made, found, "-5", **{field: found["metadata"][field]})["metadata"]["annotations"] == {COST: "-5"}
    assert set_cost(made, found, None)["metadata"]["annotations"] == {}


@pytest.mark.parametrize("cost", ["", "+1", "01", "1.5", "2147483648", -1])
def test_a_deletion_cost_must_be_a_32_bit_integer_in_a_string(cost):
    made = cluster(node("a"), pod("web"))
    with pytest.raises(StatusError) as refusal:
        set_cost(made, pods(made, "web")[0], cost)
    assert refusal.value.code == 422


def test_scale_in_goes_by_readiness_then_cost_then_age():
    made = cluster(node("a"), deployment("web", 4, "1"))
    made.clock.run(1000)
    unready, cheapest, cheap, _ = pods(made, "web")
    old = set(made.api.pods.items)
    made.apply(deployment("web", 5, "1"))
    made.clock.run(10)
    (young,) = [found for found in pods(made, "web") if key_of(found) not in old]
    made.api.pods.patch(key_of(unready), with_condition(unready, "Ready", "False", made.clock.time()))
    for found, cost in ((unready, "100"), (cheapest, "-2147483648"), (cheap, "-9")):
        set_cost(made, found, cost)
    order = [uid_of(scale_in(made, replicas)) for replicas in (4, 3, 2, 1)]
    assert order == [uid_of(found) for found in (unready, cheapest, cheap, young)]


def test_of_pods_that_became_ready_together_the_one_created_last_goes_first():
    made = cluster()
    for replicas, seconds in enumerate((4000, 1000, 200, 30, 5), 1):
        made.apply(deployment("web", replicas, "1"))
        made.clock.run(seconds)
    made.apply(node("a"))
    made.clock.run(2)
    created = [scale_in(made, replicas)["metadata"]["creationTimestamp"] for replicas in (4, 3, 2, 1)]
    assert (
        created == sorted(created, reverse=True) and pods(made, "web")[0]["metadata"]["creationTimestamp"] < created[-1]
    )


def test_a_replica_set_without_a_deployment_ignores_how_crowded_a_node_is():
    def web(replicas):
        return deployment("web", replicas, "1") | {"kind": "ReplicaSet"}

    made = cluster(node("crowded", "2"), web(2))
    made.clock.run(1000)
    made.load([node("other"), web(3)])
    made.clock.run(5)
    made.apply(web(2))
    made.clock.run(1)
    assert nodes_of(made, "web") == ["crowded", "crowded"]


def test_nodes_fill_in_the_order_of_their_soft_taints_and_none_blocks_a_pod():
    made = cluster(node("last", "2"), node("first", "2"), node("second", "2"))
    for name, count in (("second", 1), ("last", 2)):
        made.handle("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": soft_taints(count)}}, {})
    chosen = []
    for number in range(6):
        made.apply(pod(f"pod-{number}", "1"))
        made.clock.run(1)
        chosen.append(node_of(pods(made, f"pod-{number}")[0]))
    assert chosen == ["first", "first", "second", "second", "last", "last"]
