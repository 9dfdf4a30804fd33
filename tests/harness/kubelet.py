"""Stands in for the kubelet of every instance in a StrictAws."""

import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.harness.admission import Ledger
from tests.harness.api import PATCH_TYPES, ApiError
from tests.harness.node import describe
from tests.harness.timers import Timers
from tests.harness.user_data import BootFailure

HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class Boot:
    """How one instance comes up. Times are in seconds."""

    register_after: float = 0.0  # from launch
    ready_after: float = 0.0  # from registration
    never_registers: bool = False
    never_ready: bool = False
    memory_shortfall_mib: int = 0
    name: str | None = None  # the private DNS name if None
    gpus_after: float = 0.0  # from Ready
    more_devices: tuple = ()  # pairs of a resource and an amount that other device plugins report with the GPUs
    startup_taints: tuple = ()  # keys of taints that an agent on the node removes
    startup_taints_after: float = 0.0  # from Ready
    undeclared_taints: tuple = ()  # keys of NoSchedule taints that it registers with, whatever its pool says
    late_labels: tuple = ()  # pairs that an agent adds; a value of None is the zone
    late_labels_after: float = 0.0  # from Ready
    disk_shortfall_kib: int = 0
    registers_when: threading.Event | None = None  # It also waits for this.
    ready_when: threading.Event | None = None


@dataclass(frozen=True)
class Rejection:
    pod: str  # namespace/name
    node: str
    reason: str
    message: str


@dataclass
class Machine:
    instance_id: str
    boot: Boot
    name: str
    node: dict  # as last seen
    status: dict  # as this kubelet knows it
    devices: dict
    ready: bool = False
    ledger: Ledger = field(default_factory=Ledger)
    waiting: dict = field(default_factory=dict)  # admitted pods that need the node's network
    posting: threading.Lock = field(default_factory=threading.Lock)


class Kubelets:
    """Ten threads, however many nodes and pods there are. Stop it before resetting its StrictAws."""

    def __init__(self, api, aws, behaviour=None):
        self.api, self.aws = api, aws
        self.behaviour = behaviour or (lambda instance: Boot())
        self.rejected = []
        self.refused = {}  # instance id -> why its user data could not make a node
        self.nodes = {}  # instance id -> node name, once registered
        self.errors = []  # tracebacks of the stand-in's own failures
        self._machines = {}  # by node name
        self._seen = set()
        self._handled = {}  # pod uid -> "started", "rejected" or "deleting"
        self._lock = threading.RLock()
        self._running = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        # Apart, so that a burst of pods delays no heartbeat.
        self._node_jobs = Timers("kubelet nodes", 3, self.errors)
        self._pod_jobs = Timers("kubelet pods", 5, self.errors)
        self._running = [
            self._node_jobs,
            self._pod_jobs,
            self.api.watch("/api/v1/nodes", self._on_node),
            self.api.watch("/api/v1/pods", self._on_pod, fieldSelector="spec.nodeName!="),
        ]
        self._node_jobs.after(0, self._scan)
        return self

    def stop(self):
        while self._running:
            self._running.pop().stop()

    def set_ready(self, instance_id, ready):
        """Changes the Ready condition of a registered node."""
        machine = self._machines[self.nodes[instance_id]]
        machine.ready = ready
        self._node_jobs.after(0, self._post_status, machine)

    def _alive(self, machine):
        instance = self.aws.machines.by_id.get(machine.instance_id)
        return instance is not None and instance.state == "running"

    # Nodes

    def _scan(self):
        try:
            for instance in self.aws.instances("running"):
                if instance.id not in self._seen:
                    boot = self.behaviour(instance) or Boot()
                    self._seen.add(instance.id)
                    self._power_on(instance, boot)
        except ApiError:
            pass  # The next scan asks again.
        finally:
            self._node_jobs.after(0.05, self._scan)

    def _power_on(self, instance, boot):
        if boot.never_registers or not self.aws.joining.admits(instance):
            return
        name = boot.name or instance.private_dns_name
        try:
            node, devices = describe(self.aws, instance, name, boot.memory_shortfall_mib)
        except BootFailure as failure:
            self.refused[instance.id] = str(failure)
            return
        undeclared = [{"key": key, "effect": "NoSchedule"} for key in boot.undeclared_taints]
        node["spec"]["taints"] = [*node["spec"]["taints"], *undeclared]
        for amounts in (node["status"]["capacity"], node["status"]["allocatable"]):
            amounts["ephemeral-storage"] = str(int(amounts["ephemeral-storage"]) - 1024 * boot.disk_shortfall_kib)
        machine = Machine(instance.id, boot, name, node, node["status"], devices | dict(boot.more_devices))
        machine.ready = not (boot.never_ready or boot.ready_after or boot.ready_when)
        if machine.ready and not boot.gpus_after:
            _add_devices(machine)
        self._node_jobs.after(instance.launch_time + boot.register_after - time.time(), self._register, machine, node)

    def _register(self, machine, node):
        if not self._alive(machine):
            return
        if (gate := machine.boot.registers_when) and not gate.is_set():
            self._node_jobs.after(0.1, self._register, machine, node)
            return
        # Known first: a pod can be bound before the reply arrives.
        self._machines[machine.name] = machine
        try:
            stored = self.api.create("/api/v1/nodes", node | {"status": _node_status(machine)})
        except ApiError as error:
            if error.status in (400, 422):
                self.refused[machine.instance_id] = str(error)
                return
            if error.status != 409:
                raise
            # As a kubelet does, take over the Node of that name.
            stored = self.api.get(f"/api/v1/nodes/{machine.name}")
            self._node_jobs.after(0, self._post_status, machine)
        self.nodes[machine.instance_id] = machine.name
        self._node_jobs.after(0, self._heartbeat, machine, stored["metadata"]["uid"])
        if not machine.boot.never_ready:
            self._node_jobs.after(machine.boot.ready_after, self._become_ready, machine)

    def _become_ready(self, machine):
        boot, jobs = machine.boot, self._node_jobs
        if boot.ready_when and not boot.ready_when.is_set():
            jobs.after(0.1, self._become_ready, machine)
            return
        if not boot.gpus_after:
            _add_devices(machine)
        elif machine.devices:
            jobs.after(boot.gpus_after, self._start_device_plugins, machine)
        if not machine.ready:
            self.set_ready(machine.instance_id, True)
        if boot.startup_taints:
            jobs.after(boot.startup_taints_after, self._remove_startup_taints, machine)
        if boot.late_labels:
            jobs.after(boot.late_labels_after, self._add_late_labels, machine)

    def _add_late_labels(self, machine):
        zone = self.aws.machines.by_id[machine.instance_id].zone
        labels = {key: zone if value is None else value for key, value in machine.boot.late_labels}
        self._write("PATCH", f"/api/v1/nodes/{machine.name}", {"metadata": {"labels": labels}})

    def _start_device_plugins(self, machine):
        _add_devices(machine)
        self._post_status(machine)

    def _post_status(self, machine):
        if not self._alive(machine):
            return
        with machine.posting:
            self._write("PATCH", f"/api/v1/nodes/{machine.name}/status", {"status": _node_status(machine)})
        with self._lock:
            while machine.ready and machine.waiting:
                self._pod_jobs.after(0, self._run, machine, machine.waiting.popitem()[1])

    def _remove_startup_taints(self, machine):
        path = f"/api/v1/nodes/{machine.name}"
        while self._alive(machine) and (node := self.api.find(path)):
            kept = [t for t in node["spec"].get("taints", []) if t["key"] not in machine.boot.startup_taints]
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            if self._write("PATCH", path, {"metadata": version, "spec": {"taints": kept}}):
                return

    def _heartbeat(self, machine, node_uid):
        if not self._alive(machine) or self._machines.get(machine.name) is not machine:
            return
        owner = {"apiVersion": "v1", "kind": "Node", "name": machine.name, "uid": node_uid}
        renewed = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": machine.name, "ownerReferences": [owner]},
            "spec": {"holderIdentity": machine.name, "leaseDurationSeconds": 40, "renewTime": renewed},
        }
        path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{machine.name}"
        self._write("PATCH", path, lease, "apply", fieldManager="kubelet", force="true")
        self._node_jobs.after(HEARTBEAT_SECONDS, self._heartbeat, machine, node_uid)

    def _on_node(self, kind, node):
        machine = self._machines.get(node["metadata"]["name"])
        if machine is None:
            return
        if kind == "DELETED":
            # A running kubelet does not register again.
            if machine.node["metadata"].get("uid") == node["metadata"]["uid"]:
                del self._machines[machine.name]
            return
        machine.node = node
        # The controller manager marks a node Unknown when it misses heartbeats; a live kubelet corrects that.
        if any(c["type"] == "Ready" and c["status"] == "Unknown" for c in node["status"].get("conditions", [])):
            self._node_jobs.after(0, self._post_status, machine)

    # Pods

    def _on_pod(self, kind, pod):
        uid, phase = pod["metadata"]["uid"], pod["status"].get("phase")
        machine = self._machines.get(pod["spec"]["nodeName"])
        with self._lock:
            state = self._handled.pop(uid, None) if kind == "DELETED" else self._handled.get(uid)
            if machine is None or not self._alive(machine):
                return
            if kind == "DELETED" or phase in ("Succeeded", "Failed"):
                machine.ledger.release(uid)
                machine.waiting.pop(uid, None)
            if kind == "DELETED" or state == "deleting":
                return
            if "deletionTimestamp" in pod["metadata"]:
                self._handled[uid] = "deleting"
                self._pod_jobs.after(0, self._finish_deletion, pod)
            elif state is None and phase == "Pending":
                self._admit(machine, pod)
            elif state is None and phase == "Running":
                self._handled[uid] = "started"
                machine.ledger.add(pod)
            elif phase == "Running" and _marked_unready(pod):
                self._start(machine, pod)

    def _admit(self, machine, pod):
        metadata = pod["metadata"]
        refusal = machine.ledger.admit(pod, machine.node | {"status": machine.status})
        # The two watches are not in step, so the node may have changed before this pod was bound.
        maybe_stale = refusal and refusal[0] in ("NodeAffinity", "TaintToleration")
        if maybe_stale and (node := self.api.find(f"/api/v1/nodes/{machine.name}")):
            refusal = machine.ledger.admit(pod, node | {"status": machine.status})
        self._handled[metadata["uid"]] = "rejected" if refusal else "started"
        if refusal:
            self.rejected.append(Rejection(f"{metadata['namespace']}/{metadata['name']}", machine.name, *refusal))
            status = {"phase": "Failed", "reason": refusal[0], "message": f"Pod was rejected: {refusal[1]}"}
            self._pod_jobs.after(0, self._post_pod_status, pod, status)
        else:
            self._start(machine, pod)

    def _start(self, machine, pod):
        if machine.ready or (pod["spec"].get("hostNetwork") and pod["status"]["phase"] == "Pending"):
            self._pod_jobs.after(0, self._run, machine, pod)
        else:
            machine.waiting[pod["metadata"]["uid"]] = pod

    def _run(self, machine, pod):
        if self._alive(machine) and self._handled.get(pod["metadata"]["uid"]) == "started":
            now = _now()
            kinds = ("Initialized", "ContainersReady", "Ready")
            conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
            self._post_pod_status(pod, {"phase": "Running", "startTime": now, "conditions": conditions})

    def _post_pod_status(self, pod, status):
        try:
            body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
            self._write("PATCH", f"{_pod_path(pod)}/status", body)
        except ApiError as error:
            # 422: another pod has taken the name, and a uid cannot be changed.
            if error.status != 422 or "uid" not in str(error):
                raise

    def _finish_deletion(self, pod):
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._write("DELETE", _pod_path(pod), options)

    def _write(self, method, path, body, kind="strategic", **query):
        """False if the object has gone or changed."""
        try:
            self.api.send(method, path, body, PATCH_TYPES[kind] if method == "PATCH" else "application/json", **query)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _pod_path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _marked_unready(pod):
    """By the node controller, which leaves ContainersReady alone. A test that wants an unready pod sets both."""
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "False" and conditions.get("ContainersReady") == "True"


def _add_devices(machine):
    machine.status = machine.status | {k: machine.status[k] | machine.devices for k in ("capacity", "allocatable")}


def _node_status(machine):
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), _now())
    ready = {"type": "Ready", "status": str(machine.ready), "reason": "KubeletReady", "message": "", **times}
    if not machine.ready:
        ready |= {"reason": "KubeletNotReady", "message": "the network plugin is not ready"}
    return machine.status | {"conditions": [ready]}
