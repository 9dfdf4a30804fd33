"""Simulated nodes that are not as their pool declares, and pods that are not as their template does."""

import math
from dataclasses import dataclass, field

from benchmarks.workloads import ZONE
from tests.planning.support import EBS_ZONE, TYPE
from tidepack.model.resources import format_amount, parse_amount
from tidepack.simulation.apiserver.pods import NodeUsage, is_daemon, labels_of, node_of, pod_info
from tidepack.simulation.apiserver.storage import key_of, merged, uid_of


def resize(cluster, pod, cpu):
    """Resizes its first container in place. The simulator has no such thing, so its accounts are corrected here."""
    first, *others = pod["spec"]["containers"]
    containers = [merged(first, {"resources": {"requests": {"cpu": cpu}}}), *others]
    new = cluster.api.pods.patch(key_of(pod), {"metadata": {"generation": 2}, "spec": {"containers": containers}})
    for observer in cluster.api.pods.observers:
        if isinstance(getattr(observer, "__self__", None), NodeUsage):
            observer(pod, None)
            observer(None, new)
    cluster.scheduler.cache.place(uid_of(new), pod_info(new), node_of(new))
    cluster.scheduler.retry_all()


@dataclass
class Quirks:
    """Times are from a Node's registration, and infinity is never. The fields may be changed during a run."""

    ebs_label_after: float = 0
    taints: dict = field(default_factory=dict)  # from a key to when it is lifted
    labels: dict = field(default_factory=dict)  # from a key to when it is set to "true"
    labelled_types: tuple = ()  # if there are any, only these get `labels`
    less: dict = field(default_factory=dict)  # what is missing from the allocatable resources
    bound_early: list = field(default_factory=list)  # the pods that a real kubelet would have failed

    def install(self, cluster):
        self._api, self._clock, create = cluster.api, cluster.clock, cluster.api.nodes.create
        cluster.api.nodes.create = lambda node: create(self._registering(node))
        cluster.api.pods.observers.append(self._on_pod)
        return self

    def _registering(self, node):
        name, labels, allocatable = node["metadata"]["name"], labels_of(node), node["status"]["allocatable"]
        if self.ebs_label_after:
            del labels[EBS_ZONE]
            self._later(self.ebs_label_after, self._label, name, EBS_ZONE, labels[ZONE])
        for key, seconds in self.labels.items() if labels[TYPE] in (self.labelled_types or [labels[TYPE]]) else ():
            self._later(seconds, self._label, name, key, "true")
        for key, seconds in self.taints.items():
            node["spec"]["taints"].append({"key": key, "effect": "NoSchedule"})
            self._later(seconds, self._lift, name, key)
        for resource, quantity in self.less.items():
            left = parse_amount(resource, allocatable[resource]) - parse_amount(resource, quantity)
            allocatable[resource] = format_amount(resource, left)
        return node

    def _later(self, seconds, *call):
        if seconds < math.inf:
            self._clock.after(seconds, *call)

    def _label(self, name, key, value):
        if name in self._api.nodes.items:
            self._api.nodes.patch(name, {"metadata": {"labels": {key: value}}})

    def _lift(self, name, key):
        if node := self._api.nodes.items.get(name):
            self._api.nodes.patch(name, {"spec": {"taints": [t for t in node["spec"]["taints"] if t["key"] != key]}})

    def _on_pod(self, old, new):
        if new and node_of(new) and not (old and node_of(old)) and not is_daemon(new):
            node = self._api.nodes.items[node_of(new)]
            if not pod_info(new).selects_node(node_of(new), labels_of(node)):
                self.bound_early.append(new["metadata"]["name"])
