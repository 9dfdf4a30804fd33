"""What the simulated cluster lacks for these tests: grace periods, readiness, PDBs, dead kubelets and the collector."""

import heapq
import itertools
import math
from collections import Counter
from functools import partial

from msgspec.structs import replace

from tidepack.adapters.sim.cluster import SimulatedCluster
from tidepack.adapters.sim.objects import StatusError, key_of
from tidepack.manifests.common import format_time, timestamp
from tidepack.model.resources import parse_amount
from tidepack.ports.cloud import InstanceState

_START_SECONDS = 3  # from a pod's bind to its readiness
_MONITOR_SECONDS = 40  # until the node controller misses a kubelet
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
_UNSCHEDULABLE = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}


def is_ready(document):
    return any(c["type"] == "Ready" and c["status"] == "True" for c in document["status"].get("conditions", ()))


def is_deleted(document):
    return "deletionTimestamp" in document["metadata"]


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def node_of(pod):
    return pod["spec"].get("nodeName", "")


def _cpu(pod):
    return parse_amount("cpu", pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def _tolerates(pod, taint):
    return any(
        toleration.get("key") in (None, taint["key"]) and toleration.get("effect") in (None, taint["effect"])
        for toleration in pod["spec"].get("tolerations", ())
    )


class LiveCluster(SimulatedCluster):
    """Pods use their whole grace period, and stay on a node that is NotReady, as if they tolerated that."""

    def __init__(self, machines):
        super().__init__(machines)
        self.pods, self.nodes, self.now = self.objects["pods"], self.objects["nodes"], machines.now
        self.never_ready, self.never_created = set(), set()  # apps
        self.silent = set()  # nodes whose kubelet does not answer
        self.dead_zones, self.stuck_startup_taints = set(), False
        self.binding, self.prefers_oldest_node = True, False
        self._timers, self._numbers, self._states, self._settled = [], itertools.count(), {}, 0

    def after(self, seconds, action=lambda: None):
        heapq.heappush(self._timers, (self.now() + seconds, next(self._numbers), action))

    def next_timer(self):
        return self._timers[0][0] if self._timers else math.inf

    def step(self):
        self._follow_instances()
        while self.next_timer() <= self.now():
            heapq.heappop(self._timers)[2]()
        self._boot()
        self._keep_replicas()
        while self._settled != self.objects.version:
            self._settled = self.objects.version
            self._collect()
            self._keep_replicas()
            self._schedule()
            self._count_budgets()

    # Kubelets

    def _follow_instances(self):
        for name, box in self.machines.boxes.items():
            if name not in self._states:
                if box.instance.zone in self.dead_zones:
                    box.registers = math.inf
                elif box.registers < math.inf:
                    self.after(box.registers - self.now() + 0.01)
                    self.after(box.ready - self.now() + 0.01)
            if self.stuck_startup_taints and f"/{self.node_name(name)}" in self.nodes.items:
                box.order = replace(box.order, startup_taints=())  # the simulator lifts the ones that it knows of
            if self._states.get(name) is InstanceState.RUNNING and box.instance.state is not InstanceState.RUNNING:
                self.silent.add(self.node_name(name))
                self.after(_MONITOR_SECONDS, partial(self.set_ready, self.node_name(name), False))
            self._states[name] = box.instance.state

    @staticmethod
    def node_name(instance_id):
        return f"node-{instance_id[-4:]}"

    def set_ready(self, name, ready, clock_error=0):
        (self.silent.discard if ready else self.silent.add)(name)
        if node := self.nodes.items.get(f"/{name}"):
            condition = {"type": "Ready", "status": "True" if ready else "Unknown"}
            condition["lastTransitionTime"] = format_time(self.now() + clock_error)
            taints = [taint for taint in node["spec"].get("taints", ()) if taint != _UNREACHABLE]
            spec = {"taints": taints if ready else [*taints, _UNREACHABLE]}
            self.nodes.patch(f"/{name}", {"spec": spec, "status": {"conditions": [condition]}})
            for pod in self.pods_on(name):
                self._report(key_of(pod))

    def pods_on(self, node):
        return [pod for pod in self.pods.items.values() if node_of(pod) == node]

    def _report(self, key, *, starting=False):
        if pod := self.pods.items.get(key):
            ready = not (starting or node_of(pod) in self.silent or pod["status"].get("reason") == "Broken")
            conditions = [c for c in pod["status"]["conditions"] if c["type"] != "Ready"]
            self.pods.patch(key, {"status": {"conditions": [*conditions, {"type": "Ready", "status": str(ready)}]}})

    def bind(self, key, uid, node, annotations):
        super().bind(key, uid, node, annotations)
        if app_of(self.pods.get(key)) in self.never_ready:
            self.pods.patch(key, {"status": {"reason": "Broken"}})
        self._report(key, starting=True)
        self.after(_START_SECONDS, partial(self._report, key))

    def delete_pod(self, key, uid, grace):
        pod = self.pods.get(key)
        grace = pod["spec"].get("terminationGracePeriodSeconds", 30) if grace is None else grace
        if not grace or not node_of(pod):
            return self.pods.delete(key, uid)
        if is_deleted(pod) and timestamp(pod["metadata"]["deletionTimestamp"]) <= self.now() + grace:
            return pod
        self.after(grace, self._collect)
        metadata = {"deletionTimestamp": format_time(self.now() + grace), "deletionGracePeriodSeconds": grace}
        return self.pods.patch(key, {"metadata": metadata})

    # The control plane

    def evict(self, key, uid):
        pod = self.pods.get(key)
        budget = self.objects["poddisruptionbudgets"].items.get(f"default/{app_of(pod)}")
        if budget and not is_deleted(pod) and self._spare(budget) < is_ready(pod):
            raise StatusError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
        self.delete_pod(key, uid, None)

    def _spare(self, budget):
        covered = (pod for pod in self.pods.items.values() if app_of(pod) == budget["metadata"]["name"])
        return sum(is_ready(pod) and not is_deleted(pod) for pod in covered) - budget["spec"]["minAvailable"]

    def _count_budgets(self):
        budgets = self.objects["poddisruptionbudgets"]
        for key, budget in list(budgets.items.items()):
            if budget.get("status") != (status := {"disruptionsAllowed": max(self._spare(budget), 0)}):
                budgets.patch(key, {"status": status})

    def _collect(self):
        for key, pod in list(self.pods.items.items()):
            ended = is_deleted(pod) and timestamp(pod["metadata"]["deletionTimestamp"]) <= self.now()
            lost = node_of(pod) and f"/{node_of(pod)}" not in self.nodes.items
            if lost or (ended and node_of(pod) not in self.silent):
                self.pods.delete(key)
        pools, claims = (
            {pool["metadata"]["uid"] for pool in self.objects["nodepools"].items.values()},
            self.objects["nodeclaims"],
        )
        for key, claim in list(claims.items.items()):
            if any(owner["uid"] not in pools for owner in claim["metadata"].get("ownerReferences") or ()):
                claims.delete(key)

    def _keep_replicas(self):
        for workload in self.workloads.values():
            owner = self._publish(workload)
            pinned = workload.template["spec"].get("nodeName")
            blocked = workload.name in self.never_created or (pinned and f"/{pinned}" not in self.nodes.items)
            while len(workload.pods) < workload.replicas and not blocked:
                named = {"name": f"{workload.name}-{workload.made}", "namespace": "default", "ownerReferences": [owner]}
                pod = self._create_pod(workload.template["metadata"] | named, workload.template["spec"])
                workload.made += 1
                workload.pods[key_of(pod)] = None
                if pinned:
                    self.bind(key_of(pod), pod["metadata"]["uid"], pinned, {})
            while len(workload.pods) > workload.replicas:
                self.delete_pod(min(workload.pods, key=lambda key: is_ready(self.pods.get(key))), "", None)

    def _schedule(self):
        """By CPU, selector and taints. Like kube-scheduler, it takes the emptiest node."""
        used = Counter()
        for pod in self.pods.items.values():
            used[node_of(pod)] += _cpu(pod)
        for pod in [pod for pod in self.pods.items.values() if not node_of(pod)]:
            room = {
                node["metadata"]["name"]: parse_amount("cpu", node["status"]["allocatable"]["cpu"])
                for node in self.nodes.items.values()
                if self.binding and self._admits(node, pod)
            }
            if fitting := [name for name in room if used[name] + _cpu(pod) <= room[name]]:
                name = fitting[0] if self.prefers_oldest_node else min(fitting, key=lambda n: used[n] / room[n])
                self.bind(key_of(pod), pod["metadata"]["uid"], name, {})
                used[name] += _cpu(pod)
            elif "conditions" not in pod["status"]:
                self.pods.patch(key_of(pod), _UNSCHEDULABLE)

    @staticmethod
    def _admits(node, pod):
        taints = [*node["spec"].get("taints", ()), *([_CORDON] if node["spec"].get("unschedulable") else [])]
        selected = pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
        return selected and all(_tolerates(pod, t) or t["effect"] == "PreferNoSchedule" for t in taints)
