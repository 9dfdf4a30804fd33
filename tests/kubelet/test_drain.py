"""A drain, where a real kubelet stops the containers and says when they have gone."""

import time

from benchmarks import workloads
from tests.harness.judge import CLAIMS, NODES, is_ready

GRACE = 3600  # longer than the test, which decides when a container exits


def test_a_drain_keeps_the_budget_and_the_instance_outlives_its_containers(scene):
    cluster, api = scene.cluster, scene.api
    web = workloads.deployment(scene.name, 3, "1", terminationGracePeriodSeconds=GRACE, **scene.placement())
    spec = {"minAvailable": 2, "selector": {"matchLabels": scene.own}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": scene.name}, "spec": spec}
    api.apply([scene.node_class(), scene.pool(), web, budget])
    scene.await_running(3)
    (old,) = scene.machines()
    first = old.runtime.running()

    serving, counts = {}, []

    def count(change, pod):
        serving[pod["metadata"]["uid"]] = change != "DELETED" and is_ready(pod)
        counts.append(sum(serving.values()))

    watch = api.watch("/api/v1/namespaces/default/pods", count, labelSelector=f"scene={scene.name}")
    try:
        scene.until(watch.synced.is_set, "the watch")
        old.runtime.may_exit.clear()
        claim = scene.claim(old)["metadata"]["name"]
        api.delete(f"{NODES}/{old.name}")

        # Every pod is evicted and replaced while the old containers are still shutting down.
        scene.until(lambda: old.runtime.grace.keys() == first, "the kubelet to stop the containers")
        scene.await_running(3)
        time.sleep(5)  # some rounds of the drain, any of which could end the instance too early
        assert old.running_at_power_off is None and old.runtime.running() == first
        assert all(GRACE - 30 < seconds <= GRACE for seconds in old.runtime.grace.values())

        old.runtime.may_exit.set()
        scene.until(lambda: old.running_at_power_off is not None, "the instance to end")
        scene.until(lambda: not api.find(f"{NODES}/{old.name}") and not api.find(f"{CLAIMS}/{claim}"), "the node to go")
    finally:
        watch.stop()

    assert old.running_at_power_off == set()
    assert min(counts[3:]) == 2
    (new,) = (machine for machine in scene.machines() if machine is not old)
    # The kubelet may not have had the time to delete a pod that it has reported as ended.
    left = {pod["metadata"]["name"] for pod in scene.pods() if pod["status"]["phase"] != "Succeeded"}
    assert new.runtime.running() == left
    assert len(new.runtime.running()) == 3 and len(cluster.judge.evicted) == 3
