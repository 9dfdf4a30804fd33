"""What a cluster does by itself: controllers keep replicas, a scheduler fills open nodes, kubelets run pods."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import msgspec

from tidepack.adapters.sim.machines import Box, Machines
from tidepack.adapters.sim.objects import Objects, StatusError, key_of
from tidepack.manifests.common import Document, Object, decode, format_time
from tidepack.manifests.files import controllers
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.pods import Pod
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.model.resources import INTERNAL, Resources, format_resources
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState

_SCHEDULING = (Kind.POD, Kind.NODE, Kind.DAEMON_SET, Kind.NAMESPACE)
_STORED = {
    RESOURCES[kind].name: RESOURCES[kind] for kind in (Kind.POOL, Kind.NODE_CLASS, Kind.DAEMON_SET, Kind.NAMESPACE)
}
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
# For each kind of workload, the object that owns its pods: API version, kind, and the field that counts them.
_OWNERS = {
    "Deployment": ("apps/v1", "ReplicaSet", "replicas"),
    "Job": ("batch/v1", "Job", "parallelism"),
    "CronJob": ("batch/v1", "Job", "parallelism"),
    "ReplicationController": ("v1", "ReplicationController", "replicas"),
}
_UNSCHEDULABLE = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}


@dataclass
class Workload:
    api_version: str
    kind: str
    count_field: str
    name: str
    namespace: str
    template: Document
    replicas: int
    pods: dict[str, None] = field(default_factory=dict)  # the keys of its pods that are not being deleted
    made: int = 0


class SimulatedCluster:
    def __init__(self, machines: Machines) -> None:
        self.objects, self.machines = Objects(machines.now), machines
        self.workloads: dict[tuple[str, str], Workload] = {}
        self.evictions = 0
        self.state = ClusterState()  # the scheduler's own, which knows nothing of tidepack's claims
        self._planner = Planner(Policy())
        self._terminating: list[str] = []
        self._booting: dict[str, Box] = {}
        self._next_box, self._scheduled_at, self._next_pass = 0, 0, 0.0
        for kind in _SCHEDULING:
            self.objects[RESOURCES[kind].plural].observers.append(partial(self._observe, kind))
        self.objects["namespaces"].create({"metadata": {"name": "kube-system"}})

    def _observe(self, kind: Kind, document: Document, gone: bool) -> None:
        resource, meta = RESOURCES[kind], decode({"metadata": document["metadata"]}, Object).metadata
        if gone and kind is Kind.NODE:
            self._terminating += [pod.key for pod in self.state.pods_on.get(meta.name, {}).values()]
        self.state.set(kind, resource.key(meta), None if gone else resource.read(document))
        if (
            kind is Kind.POD
            and (gone or meta.deletion_timestamp)
            and (workload := self.workloads.get((meta.namespace, meta.controller)))
        ):
            workload.pods.pop(key_of(document), None)

    def load(self, documents: Iterable[Document]) -> None:
        """Takes pools, classes, DaemonSets, pods and their controllers. Volumes are left out."""
        for document in documents:
            kind, meta = document["kind"], document.get("metadata", {})
            own = {name: meta[name] for name in ("name", "labels", "annotations") if name in meta}
            namespace = meta.get("namespace", "default")
            if resource := _STORED.get(kind):
                own |= {"namespace": namespace} if resource.namespaced else {}
                stored = {
                    "apiVersion": resource.api_version,
                    "kind": kind,
                    "metadata": own,
                    "spec": document.get("spec", {}),
                }
                collection = self.objects[resource.plural]
                if kind == "Namespace" and key_of(stored) in collection.items:
                    collection.patch(key_of(stored), stored)
                else:
                    collection.create(stored)
            elif kind == "Pod" and not meta.get("ownerReferences"):
                self._create_pod(own | {"namespace": namespace}, document["spec"])
            elif kind in controllers.KINDS and not meta.get("ownerReferences"):
                spec = document["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else document["spec"]
                owner = _OWNERS.get(kind, ("apps/v1", kind, "replicas"))
                replicas = controllers.read_controller(document).replicas
                workload = Workload(*owner, own["name"], namespace, spec["template"], replicas)
                self.workloads[namespace, f"{workload.kind}/{workload.name}"] = workload

    def _create_pod(self, metadata: Document, spec: Document) -> Document:
        spec = {name: value for name, value in spec.items() if name not in ("volumes", "nodeName", "schedulingGates")}
        return self.objects["pods"].create({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}})

    def tick(self) -> None:
        pods, terminating, self._terminating = self.objects["pods"], self._terminating, []
        for key in terminating:
            if key in pods.items:
                pods.delete(key)
        self._keep_replicas()
        self._boot()
        if self.state.pending and self._scheduled_at != self.objects.version and time.monotonic() > self._next_pass:
            started = time.monotonic()
            self._schedule()
            # A tenth of the time at most, so that a large backlog leaves the API responsive.
            self._scheduled_at, self._next_pass = self.objects.version, started + 10 * (time.monotonic() - started)

    def _keep_replicas(self) -> None:
        budget = 1000  # pods a tick
        for workload in self.workloads.values():
            owner = self._publish(workload)
            while len(workload.pods) < workload.replicas and (budget := budget - 1) >= 0:
                named = {
                    "name": f"{workload.name}-{workload.made}",
                    "namespace": workload.namespace,
                    "ownerReferences": [owner],
                }
                workload.made += 1
                workload.pods[
                    key_of(self._create_pod(workload.template.get("metadata", {}) | named, workload.template["spec"]))
                ] = None
            while len(workload.pods) > workload.replicas and (budget := budget - 1) >= 0:
                self.objects["pods"].delete(next(reversed(workload.pods)))

    def _publish(self, workload: Workload) -> Document:
        """Keeps the workload's API object up to date, and returns the owner reference for its pods."""
        collection, key = self.objects[f"{workload.kind.lower()}s"], f"{workload.namespace}/{workload.name}"
        identity = {"apiVersion": workload.api_version, "kind": workload.kind}
        spec = {workload.count_field: workload.replicas, "template": workload.template}
        if key not in collection.items:
            metadata = {"name": workload.name, "namespace": workload.namespace}
            collection.create(identity | {"metadata": metadata, "spec": spec})
        elif collection.items[key]["spec"] != spec:
            collection.replace(collection.items[key] | {"spec": spec})
        return identity | {"name": workload.name, "uid": collection.items[key]["metadata"]["uid"], "controller": True}

    def _schedule(self) -> None:
        held = frozenset(name for name, node in self.state.nodes.items() if node.cordoned)
        setup, waiting = self._planner.prepare(self.state.snapshot(), ()), self.state.pending

        def seats(pods: list[Pod]) -> list[tuple[Pod, str]]:
            placed = plan(setup, PlanRequest(pods, launch=False, closed=held), relax=True)
            return [(pod, node) for node, seated in placed.existing.items() for pod in seated]

        # One pod of each shape goes ahead, since most of a large backlog fits nowhere.
        hopeful = seats([next(iter(same.values())) for same in waiting.values()])
        for pod, node in seats([pod for first, _ in hopeful for pod in waiting[first.shape.id].values()]):
            self.bind(pod.key, pod.uid, node, {})
        for pod in [pod for same in waiting.values() for pod in same.values() if not pod.unschedulable]:
            self.objects["pods"].patch(pod.key, _UNSCHEDULABLE)

    def bind(self, key: str, uid: str, node: str, annotations: Document) -> None:
        pod = self.objects["pods"].get(key)
        if pod["metadata"]["uid"] != uid or "nodeName" in pod["spec"] or "deletionTimestamp" in pod["metadata"]:
            raise StatusError(409, f"pod {key} cannot be bound")
        conditions = [
            {"type": name, "status": "True", "lastTransitionTime": format_time(self.machines.now())}
            for name in ("PodScheduled", "Ready")
        ]
        status = {"phase": "Running", "conditions": conditions}
        self.objects["pods"].patch(
            key, {"metadata": {"annotations": annotations}, "spec": {"nodeName": node}, "status": status}
        )

    def evict(self, key: str, uid: str) -> None:
        if self.objects["pods"].get(key)["metadata"]["uid"] != uid:
            raise StatusError(409, "the UID differs")
        self.objects["pods"].patch(key, {"metadata": {"deletionTimestamp": format_time(self.machines.now() + 1)}})
        self._terminating.append(key)
        self.evictions += 1

    def delete_pod(self, key: str, uid: str, grace: int | None) -> Document:
        """Pods here stop at once, whatever their grace period."""
        return self.objects["pods"].delete(key, uid)

    def _boot(self) -> None:
        now, nodes, boxes = self.machines.now(), self.objects["nodes"], list(self.machines.boxes.values())
        self._booting |= {f"node-{box.instance.id[-4:]}": box for box in boxes[self._next_box :]}
        self._next_box = len(boxes)
        for name, box in list(self._booting.items()):
            node = nodes.items.get(f"/{name}")
            if box.instance.state != "running":
                del self._booting[name]
            elif node is None and now >= box.registers:
                nodes.create(_node(name, box))
            elif node and now >= box.ready:
                passing = {_NOT_READY["key"], *(taint.key for taint in box.order.startup_taints)}
                taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] not in passing]
                nodes.patch(
                    f"/{name}",
                    {"spec": {"taints": taints}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}},
                )
                del self._booting[name]


def _node(name: str, box: Box) -> Document:
    def stated(resources: Resources) -> Document:
        return dict(format_resources({r: amount for r, amount in resources.items() if not r.startswith(INTERNAL)}))

    labels = box.order.labels | {keys.HOSTNAME: name, keys.INSTANCE_TYPE: box.option.instance_type}
    taints = [*msgspec.to_builtins(box.order.taints + box.order.startup_taints), _NOT_READY]
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": box.instance.provider_id, "taints": taints},
        "status": {"capacity": stated(box.option.capacity), "allocatable": stated(box.option.allocatable)},
    }
