"""A stand-in for Karpenter's controller. It buys for unschedulable pods within its limits, and removes empty nodes."""

import math
from collections import Counter

from benchmarks import workloads
from tests.harness.judge import is_workload
from tests.harness.quantity import quantity

POOL_LABEL = "karpenter.sh/nodepool"
_BATCH_SECONDS, _EMPTY_SECONDS = 3, 10


def pdbs_for(objects, **spec):
    def pdb(name):
        own = (spec or {"maxUnavailable": 1}) | {"selector": {"matchLabels": {"app": name}}}
        metadata = {"name": name, "namespace": "default"}
        return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": own}

    return [pdb(found["metadata"]["name"]) for found in objects if found["kind"] == "Deployment"]


def marks_of(node):
    """Whatever keeps pods or traffic off the node."""
    found = [taint["key"] for taint in node["spec"].get("taints", ()) if taint["effect"] == "NoSchedule"]
    found += ["cordon"] if node["spec"].get("unschedulable") else []
    return found + [label for label in node["metadata"]["labels"] if "exclude-from" in label]


class OtherSide:
    """`launch(zone)` returns the name of a node to come, with `cpu` cores, and `terminate(name)` ends one."""

    def __init__(self, launch, terminate, cpu, pool="general"):
        self._launch, self._terminate, self._cpu, self._pool = launch, terminate, cpu, pool
        self.owned, self.launched = set(), 0
        self._since, self._quiet_until = {}, 0

    def step(self, now, limits, nodes, pods):
        nodes = {node["metadata"]["name"]: node for node in nodes}
        pods = [pod for pod in pods if is_workload(pod)]
        waiting = [pod for pod in pods if any(c.get("reason") == "Unschedulable" for c in _conditions(pod))]
        empty = (self.owned & nodes.keys()) - {pod["spec"].get("nodeName") for pod in pods}
        self._since = {key: self._since.get(key, now) for key in (*empty, *(p["metadata"]["uid"] for p in waiting))}
        waiting = [pod for pod in waiting if now > self._since[pod["metadata"]["uid"]] + _BATCH_SECONDS]
        if self.owned - nodes.keys():
            self._quiet_until = now + 2 * _BATCH_SECONDS
        elif waiting and now > self._quiet_until:
            self._buy(waiting, limits, nodes.values())
        for name in sorted(empty):
            if now > self._since[name] + _EMPTY_SECONDS:
                self.owned.remove(name)
                self._terminate(name)

    def _buy(self, waiting, limits, nodes):
        # As Karpenter does, it counts every node that has its pool's label, whoever launched it.
        counted = [node for node in nodes if node["metadata"]["labels"].get(POOL_LABEL) == self._pool]
        used = sum(quantity(node["status"]["capacity"]["cpu"]) for node in counted)
        allowed = (quantity(str(limits["cpu"])) - used) // self._cpu if "cpu" in limits else math.inf
        by_zone = Counter()
        for pod in waiting:
            cpu = quantity(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
            by_zone[pod["spec"].get("nodeSelector", {}).get(workloads.ZONE)] += cpu
        zones = [zone for zone, cpu in by_zone.items() for _ in range(math.ceil(cpu / (self._cpu - 1)))]
        for zone in zones[: max(min(allowed, len(zones)), 0)]:
            self.owned.add(self._launch(zone or workloads.ZONES[self.launched % 3]))
            self.launched += 1


def _conditions(pod):
    return () if pod["spec"].get("nodeName") else pod["status"].get("conditions", ())
