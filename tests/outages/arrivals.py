"""Scenarios in which a pod or a node is not as its template says. Each pool has S and M."""

from functools import partial

from benchmarks import workloads
from tests.harness.judge import is_ready
from tests.harness.kubelet import Boot
from tests.outages.lanes import OutageLane, scenario
from tests.outages.slow_pods import STOPS_AFTER, annotated
from tests.planning.support import EBS_ZONE, M, S, manifest

ARRIVALS = {}
arrival = partial(scenario, into=ARRIVALS)
BOOTS = {}  # by pool
UNHURRIED = {"refreshSeconds": 120, "reapSeconds": 30}  # no scenario waits for these, and they keep moto busy
EKS_DISK_SHORTFALL_KIB = 20 * 2**20 - 20893676


class ArrivalLane(OutageLane):
    def start(self, node_class="default", **boot):
        BOOTS[self.name] = Boot(**boot)
        self.pool((S, M), node_class=node_class)

    def consolidate(self):
        self.change(disruption={"consolidateAfter": "0s"})

    def bought(self):
        return [instance.type for instance in sorted(self.instances(), key=lambda instance: instance.launch_time)]

    def promise_at_most(self, count):
        self.promise(f"no more than {count} nodes are bought", lambda: len(self.instances()) <= count)

    def selecting(self, labels):
        made = self.deployment(replicas=1)
        made["spec"]["template"]["spec"]["nodeSelector"] = self.rules["nodeSelector"] | labels
        return made

    def daemon_set(self, *args, **options):
        """It is in the lane's own namespace, and its pods are not among the lane's."""
        self.api.apply(manifest("Namespace", self.name))
        made = workloads.daemon_set(self.name, *args, **self.rules, **options)
        made["metadata"]["namespace"] = self.name
        return made

    def rejected(self):
        return [found for found in self.system.kubelets.rejected if self.name in found.pod]


@arrival("a_limit_range", "a_runtime_class")
def a_daemon_set_is_as_large_as_its_live_pod(lane, cause):
    lane.start()
    daemon = lane.daemon_set()
    spec = daemon["spec"]["template"]["spec"]
    if cause == "a_limit_range":
        spec["containers"].append({"name": "unsized", "image": "app"})
        limits = [{"type": "Container", "defaultRequest": {"cpu": "900m"}}]
        lane.api.apply(manifest("LimitRange", "defaults", namespace=lane.name, spec={"limits": limits}))
    else:
        spec["runtimeClassName"], overhead = lane.name, {"podFixed": {"cpu": "900m"}}
        lane.api.apply(manifest("RuntimeClass", lane.name, "node.k8s.io/v1", handler="kata", overhead=overhead))
    lane.api.apply(daemon)
    lane.observe(2)
    lane.run(lane.deployment("first", 1))
    lane.until(lambda: any(map(is_ready, lane.api.list(f"/api/v1/namespaces/{lane.name}/pods"))), "the DaemonSet's pod")
    lane.promise_at_most(2)
    lane.run(lane.deployment("first", 1), lane.deployment("web", 1, "1500m"))
    assert lane.bought() == [S, M]
    lane.await_event("PodsCorrected", lane.name, "1 cpu and not 100m")


@arrival()
def a_pod_that_was_resized_down_is_moved_as_its_template_says(lane):
    lane.start()
    kept = lane.deployment("kept", 1, "1", protected=True)
    lane.run(kept)
    claims = lane.run(kept, lane.deployment("web", 1, "3"))
    [pod] = [pod for pod in lane.pods() if lane.apps([pod]) == ["web"]]
    smaller = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "500m"}}}]}}
    path = f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}/resize"
    lane.api.send("PATCH", path, smaller, "application/strategic-merge-patch+json")
    lane.promise_untouched(claims)
    lane.consolidate()
    [large] = [claim for claim in claims if lane.instance(claim).type == M]
    lane.await_kept_because(large, "the target layout needs its room")
    lane.observe()
    assert lane.bought() == [S, M]


@arrival()
def a_daemon_set_that_asks_for_a_device_stops_no_launch(lane):
    lane.start()
    lane.api.apply(lane.daemon_set(more={"smarter-devices/fuse": "1"}))
    lane.observe(2)
    lane.run(lane.deployment(replicas=1))
    assert lane.bought() == [S]


@arrival()
def a_pod_waits_for_the_late_label_that_it_selects(lane):
    lane.start(late_labels=((EBS_ZONE, None),), late_labels_after=20)
    lane.promise("no kubelet fails a pod", lambda: not lane.rejected())
    lane.run(lane.selecting({EBS_ZONE: "us-east-1b"}))
    assert lane.bought() == [S]


@arrival()
def a_pod_that_selects_initialized_nodes_gets_one(lane):
    lane.start()
    lane.promise_at_most(1)
    lane.run(lane.selecting({"karpenter.sh/initialized": "true"}))
    assert lane.rejected() == []


@arrival("readiness.k8s.io/network", "example.com/warming-up")
def a_taint_that_no_pool_declares_is_waited_out(lane, key):
    lane.start(undeclared_taints=(key,), startup_taints=(key,), startup_taints_after=45)
    lane.promise_at_most(1)
    lane.run(lane.deployment(replicas=1))
    lane.await_bound_by_us(lane.pods())


@arrival()
def a_disk_that_is_smaller_than_its_volume_is_paid_for_once(lane):
    lane.api.apply(workloads.node_class(lane.name))  # what is learned of a class must not reach the other lanes
    lane.start(lane.name, disk_shortfall_kib=EKS_DISK_SHORTFALL_KIB)
    lane.promise_at_most(1)
    lane.api.apply(lane.deployment(replicas=1, more={"ephemeral-storage": "17Gi"}))
    lane.await_event("NoNode", lane.name, "ephemeral-storage")
    lane.await_event("PodsReplanned", lane.name, "ephemeral-storage and not 17Gi")
    lane.observe()


@arrival()
def a_node_waits_for_the_successor_of_a_terminating_stateful_set_pod(lane):
    lane.start()
    database = annotated(lane.deployment("db", 1), {STOPS_AFTER: 45}) | {"kind": "StatefulSet"}
    lane.run(database)
    [old] = lane.pods()
    lane.change(disruption={"consolidateAfter": "15s"})  # it bridges the gap between the pod's end and its successor
    lane.promise_at_most(1)
    lane.promise("the node is not tainted", lambda: not lane.tainted)
    lane.api.delete(f"/api/v1/namespaces/default/pods/{old['metadata']['name']}")
    lane.until(lambda: lane.serving - {old["metadata"]["uid"]}, "its successor")
    assert lane.bought() == [S]
