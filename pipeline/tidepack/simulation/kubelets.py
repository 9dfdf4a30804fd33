"""The kubelets of all machines: they register Nodes, and admit, start and stop pods."""

import math
from collections.abc import Callable

import msgspec

from tidepack.manifests.common import Document, format_time
from tidepack.model import labels as keys
from tidepack.model.resources import INTERNAL, Resources, format_resources
from tidepack.simulation.apiserver.pods import NodeUsage, condition, is_active, is_ready, node_of, with_condition
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import is_deleting, key_of, merged, uid_of
from tidepack.simulation.cloud.ec2 import Ec2, Machine
from tidepack.simulation.controllers.nodes import NOT_READY
from tidepack.simulation.scenario import START_SECONDS, STOP_SECONDS, Timings

_REACTION_SECONDS = 0.02
_NODE_MONITOR_GRACE_SECONDS = 50  # from a kubelet's last heartbeat until its Node's readiness is Unknown
_EBS_ZONE = "topology.ebs.csi.aws.com/zone"


class Kubelets:
    """A Node that no machine registered, such as one from a scenario, gets a kubelet too."""

    def __init__(self, api: ApiServer, ec2: Ec2, timings: Timings) -> None:
        # A test can replace these. Infinity means never.
        self.boot_seconds: Callable[[Machine], float] = lambda machine: timings.boot_seconds
        self.ready_seconds: Callable[[Machine], float] = lambda machine: timings.node_ready_seconds
        self.start_seconds: Callable[[Document], float] = _annotated(START_SECONDS, timings.pod_start_seconds)
        self.stop_seconds: Callable[[Document], float] = _annotated(STOP_SECONDS, timings.pod_stop_seconds)
        self._api, self._clock, self._ec2, self._usage = api, api.clock, ec2, NodeUsage(api.pods)
        self.silent: set[str] = set()  # the nodes that are disconnected
        self.duds = 0  # so many of the next machines never register
        ec2.observers.append(self._on_machine)
        api.pods.observers.append(self._on_pod)

    def disconnect(self, node: str) -> None:
        """Its kubelet stops answering. Its pods neither start nor finish terminating, and the Node turns NotReady."""
        self.silent.add(node)
        self._clock.after(_NODE_MONITOR_GRACE_SECONDS, self._miss_heartbeats, node)

    def reconnect(self, node: str) -> None:
        self.silent.discard(node)
        self.set_ready(node, "True")

    def set_ready(self, name: str, status: str) -> None:
        if node := self._api.nodes.items.get(name):
            self._api.nodes.patch(name, with_condition(node, "Ready", status, self._clock.time()))
            for pod in self._api.pods_on[name].values() if status == "True" else ():
                self._later(0, self._stop if is_deleting(pod) else self._start, pod)

    def _miss_heartbeats(self, node: str) -> None:
        if node in self.silent and condition(self._api.nodes.items.get(node, {}), "Ready").get("status") != "Unknown":
            self.set_ready(node, "Unknown")

    def _later(self, seconds: float, action: Callable[..., None], subject: object) -> None:
        if seconds < math.inf:
            self._clock.after(seconds + _REACTION_SECONDS, action, subject)

    def _on_machine(self, machine: Machine) -> None:
        if machine.running and self.duds:
            self.duds -= 1
        elif machine.running:
            self._later(self.boot_seconds(machine), self._register, machine)
        else:
            self.disconnect(machine.node_name)

    def _register(self, machine: Machine) -> None:
        if not machine.running:
            return
        request, option, name = machine.request, machine.option, machine.node_name
        known = self._ec2.types[option.instance_type].labels()
        labels = request.labels | {key: known[key] for key in (keys.ARCH, keys.OS, keys.INSTANCE_TYPE)}
        labels |= {keys.HOSTNAME: name, keys.ZONE: request.zone, _EBS_ZONE: request.zone}
        taints = list(msgspec.to_builtins(request.taints + request.startup_taints))
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {
                "providerID": machine.instance.provider_id,
                "taints": [*taints, {"key": NOT_READY, "effect": "NoSchedule"}],
            },
            "status": {"capacity": _quantities(option.capacity), "allocatable": _quantities(option.allocatable)},
        }
        self._api.nodes.create(merged(node, with_condition(node, "Ready", "False", self._clock.time())))
        self._later(self.ready_seconds(machine), self._become_ready, machine)

    def _become_ready(self, machine: Machine) -> None:
        if machine.running and (node := self._api.nodes.items.get(machine.node_name)):
            passing = {taint.key for taint in machine.request.startup_taints}
            taints = [taint for taint in node["spec"]["taints"] if taint["key"] not in passing]
            self._api.nodes.patch(machine.node_name, {"spec": {"taints": taints}})
            self.set_ready(machine.node_name, "True")

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        if not new or not node_of(new):
            return
        if old is None or not node_of(old):
            node = self._api.nodes.items.get(node_of(new))
            self._later(0, self._reject if node and self._usage.exceeded(node) else self._start, new)
        elif is_deleting(new) and old["metadata"].get("deletionTimestamp") != new["metadata"]["deletionTimestamp"]:
            self._later(min(self.stop_seconds(new), new["metadata"]["deletionGracePeriodSeconds"]), self._stop, new)

    def _current(self, pod: Document) -> Document | None:
        """The pod as it is now, if it still exists and its kubelet is alive."""
        found, node = self._api.pods.items.get(key_of(pod)), node_of(pod)
        alive = node in self._api.nodes.items and node not in self.silent
        return found if found and alive and uid_of(found) == uid_of(pod) else None

    def _reject(self, pod: Document) -> None:
        if self._current(pod):
            self._api.pods.patch(key_of(pod), {"status": {"phase": "Failed", "reason": "OutOfResources"}})

    def _start(self, subject: Document) -> None:
        pod = self._current(subject)
        if not pod or not is_active(pod) or is_ready(pod) or not is_ready(self._api.nodes.items[node_of(pod)]):
            return
        running = {"status": {"phase": "Running", "startTime": pod["status"].get("startTime") or self._now()}}
        if seconds := self.start_seconds(pod):
            self._later(seconds, self._pass_probe, pod)
        ready = with_condition(pod, "Ready", str(not seconds), self._clock.time())
        self._api.pods.patch(key_of(pod), merged(running, ready))

    def _pass_probe(self, subject: Document) -> None:
        if (pod := self._current(subject)) and is_active(pod) and not is_ready(pod):
            self._api.pods.patch(key_of(pod), with_condition(pod, "Ready", "True", self._clock.time()))

    def _stop(self, pod: Document) -> None:
        if self._current(pod):
            self._api.delete_pod(key_of(pod), grace=0)

    def _now(self) -> str:
        return format_time(self._clock.time())


def _annotated(annotation: str, default: float) -> Callable[[Document], float]:
    return lambda pod: float(pod["metadata"].get("annotations", {}).get(annotation, default))


def _quantities(resources: Resources) -> Document:
    return dict(format_resources({name: n for name, n in resources.items() if not name.startswith(INTERNAL)}))
