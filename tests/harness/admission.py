"""The checks that a kubelet makes before it runs a pod bound to it."""

import functools
import math
from collections import Counter

from tests.harness.quantity import quantity


@functools.lru_cache(maxsize=8192)
def _units(name, text):
    return math.ceil(quantity(text) * (1000 if name == "cpu" else 1))


def amounts(resources):
    """Millicores of cpu; whole units of the rest."""
    return Counter({name: _units(name, text) for name, text in (resources or {}).items()})


def requests(pod):
    spec = pod["spec"]

    def own(holder):
        return amounts(holder.get("resources", {}).get("requests"))

    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            sidecars += own(container)
        else:
            peak |= sidecars + own(container)
    total = sum(map(own, spec["containers"]), sidecars) | peak
    for name, amount in own(spec).items():
        total[name] = amount
    return total + amounts(spec.get("overhead")) + Counter(pods=1)


def host_ports(pod):
    sidecars = [c for c in pod["spec"].get("initContainers", []) if c.get("restartPolicy") == "Always"]
    return [
        (port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP") or "0.0.0.0")
        for container in pod["spec"]["containers"] + sidecars
        for port in container.get("ports", [])
        if port.get("hostPort")
    ]


class Ledger:
    """The pods that one node has admitted."""

    def __init__(self):
        self.pods = {}
        self._used = Counter()
        self._ports = []

    def admit(self, pod, node):
        """Adds the pod, or returns (reason, message)."""
        wanted, ports = requests(pod), host_ports(pod)
        if refusal := self._shortage(wanted, ports, node) or _mismatch(pod["spec"], node):
            return refusal
        self.add(pod, wanted)
        return None

    def add(self, pod, wanted=None):
        self.pods[pod["metadata"]["uid"]] = wanted, ports = wanted or requests(pod), host_ports(pod)
        self._used.update(wanted)
        self._ports += ports

    def release(self, uid):
        wanted, ports = self.pods.pop(uid, ({}, []))
        self._used.subtract(wanted)
        for port in ports:
            self._ports.remove(port)

    def _shortage(self, wanted, ports, node):
        allocatable = amounts(node["status"]["allocatable"])
        for name, amount in wanted.items():
            if self._used[name] + amount > allocatable[name]:
                return f"OutOf{name}", f"requested {amount}, used {self._used[name]}, capacity {allocatable[name]}"
        for port in ports:
            if any(port[:2] == held[:2] and (port == held or "0.0.0.0" in (port[2], held[2])) for held in self._ports):
                return "NodePorts", f"host port {port[0]} is taken"
        return None


def _mismatch(spec, node):
    labels, fields = node["metadata"].get("labels", {}), {"metadata.name": node["metadata"]["name"]}
    if any(labels.get(key) != value for key, value in spec.get("nodeSelector", {}).items()):
        return "NodeAffinity", "the node does not match the pod's node selector"
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    if required and not any(_term_holds(term, labels, fields) for term in required["nodeSelectorTerms"]):
        return "NodeAffinity", "the node does not match the pod's node affinity"
    # NoSchedule is the scheduler's business; a kubelet looks only at NoExecute.
    for taint in node["spec"].get("taints", []):
        if taint["effect"] == "NoExecute" and not any(_tolerates(t, taint) for t in spec.get("tolerations", [])):
            return "TaintToleration", f"the pod does not tolerate {taint['key']}"
    return None


def _term_holds(term, labels, fields):
    results = [_holds(rule, labels) for rule in term.get("matchExpressions", [])]
    results += [_holds(rule, fields) for rule in term.get("matchFields", [])]
    return bool(results) and all(results)


def _holds(rule, labels):
    value, values = labels.get(rule["key"]), rule.get("values", [])
    match rule["operator"]:
        case "In" | "NotIn" as operator:
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist" as operator:
            return (value is not None) == (operator == "Exists")
    try:
        return int(value) > int(values[0]) if rule["operator"] == "Gt" else int(value) < int(values[0])
    except (TypeError, ValueError):
        return False


def _tolerates(toleration, taint):
    return (
        toleration.get("effect") in (None, taint["effect"])
        and toleration.get("key") in (None, taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
    )
