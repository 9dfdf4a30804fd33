"""What the simulated components read from a pod."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from tidepack.manifests.common import Document, Expression, decode
from tidepack.manifests.core.podspec import Container, PodAffinity, PodSpec, PodTerm, SpreadConstraint
from tidepack.model.resources import Quantity, parse_amount
from tidepack.simulation.apiserver.selectors import Labels, Selector, matches_term
from tidepack.simulation.apiserver.storage import Collection, format_second, is_deleting, owner_of

# What kube-scheduler charges a container that requests nothing, when it scores.
_SCORING_DEFAULTS = {"cpu": 100, "memory": 200 << 20}
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def node_of(pod: Document) -> str:
    return str(pod["spec"].get("nodeName", ""))


def labels_of(document: Document) -> Labels:
    labels: Labels = document["metadata"].get("labels", {})
    return labels


def condition(document: Document, kind: str) -> Document:
    conditions: Iterable[Document] = document.get("status", {}).get("conditions", ())
    for found in conditions:
        if found["type"] == kind:
            return found
    return {}


def is_ready(document: Document) -> bool:
    return condition(document, "Ready").get("status") == "True"


def is_finished(pod: Document) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_active(pod: Document) -> bool:
    return not is_finished(pod) and not is_deleting(pod)


def is_daemon(pod: Document) -> bool:
    return owner_of(pod).get("kind") == "DaemonSet"


def deletion_cost(pod: Document) -> int | None:
    """None if the annotation is not a 32-bit integer as Kubernetes reads it, with no plus sign or leading zero."""
    text = pod.get("metadata", {}).get("annotations", {}).get(_DELETION_COST, "0")
    if isinstance(text, str) and re.fullmatch(r"0|(-[0-9]|[1-9])[0-9]{0,9}", text) and -(2**31) <= int(text) < 2**31:
        return int(text)
    return None


def with_condition(document: Document, kind: str, status: str, now: float, reason: str = "") -> Document:
    """A patch that sets one condition and keeps the others."""
    others = [found for found in document.get("status", {}).get("conditions", ()) if found["type"] != kind]
    new = {"type": kind, "status": status, "reason": reason, "lastTransitionTime": format_second(now)}
    return {"status": {"conditions": [*others, new]}}


def amounts(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({name: parse_amount(name, quantity) for name, quantity in quantities.items()})


class AffinityTerm(NamedTuple):
    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector
    weight: int  # 0 if it is required


class Spread(NamedTuple):
    constraint: SpreadConstraint
    selector: Selector


class PodInfo:
    """A pod's scheduling fields, parsed once for all the replicas that share them."""

    def __init__(self, namespace: str, labels: Labels, owner: tuple[str, str], spec: PodSpec) -> None:
        self.namespace, self.labels, self.owner, self.spec = namespace, labels, owner, spec
        self.requests = _requests(spec, {}) + Counter(pods=1)
        self.scoring_requests = _requests(spec, _SCORING_DEFAULTS)
        sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
        self.host_ports = [
            (number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
            for container in spec.containers + sidecars
            for port in container.ports
            if (number := port.host_port or (port.container_port if spec.host_network else 0))
        ]
        self.spreads = [
            Spread(constraint, Selector.of(constraint.label_selector, self._own(constraint.match_label_keys, "In")))
            for constraint in spec.topology_spread_constraints
        ]
        self.affinity = self._terms(spec.affinity.pod_affinity)
        self.anti_affinity = self._terms(spec.affinity.pod_anti_affinity)
        nodes = spec.affinity.node_affinity
        self.required_nodes = nodes.required.node_selector_terms if nodes and nodes.required else None
        self.preferred_nodes = nodes.preferred if nodes else []

    def selects_node(self, name: str, labels: Labels) -> bool:
        if self.spec.node_selector and not self.spec.node_selector.items() <= labels.items():
            return False
        return self.required_nodes is None or any(matches_term(term, name, labels) for term in self.required_nodes)

    def _own(self, keys: list[str], operator: str) -> list[Expression]:
        return [Expression(key, operator, [self.labels[key]]) for key in keys if key in self.labels]

    def _terms(self, affinity: PodAffinity | None) -> list[AffinityTerm]:
        if affinity is None:
            return []
        weighted = [(term, 0) for term in affinity.required]
        weighted += [(preferred.pod_affinity_term, preferred.weight) for preferred in affinity.preferred]
        return [self._term(term, weight) for term, weight in weighted]

    def _term(self, term: PodTerm, weight: int) -> AffinityTerm:
        own = self._own(term.match_label_keys, "In") + self._own(term.mismatch_label_keys, "NotIn")
        namespaces = term.namespaces or ([self.namespace] if term.namespace_selector is None else [])
        selector, by_label = Selector.of(term.label_selector, own), Selector.of(term.namespace_selector)
        return AffinityTerm(term.topology_key, selector, tuple(namespaces), by_label, weight)


def _requests(spec: PodSpec, defaults: Mapping[str, int]) -> Counter[str]:
    def of(container: Container) -> Counter[str]:
        return Counter({**defaults, **amounts(container.resources.limits | container.resources.requests)})

    total, peak = Counter[str](), Counter[str]()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            total += of(container)
        else:
            peak |= total + of(container)
    total = sum(map(of, spec.containers), total) | peak
    if spec.resources:
        total = Counter({**amounts(spec.resources.limits), **total, **amounts(spec.resources.requests)})
    return total + amounts(spec.overhead)


def pod_info(pod: Document) -> PodInfo:
    owner, spec = owner_of(pod), pod["spec"] | {"nodeName": ""}
    fields = pod["metadata"]["namespace"], labels_of(pod), (owner.get("kind", ""), owner.get("name", "")), spec
    return _parse(msgspec.msgpack.encode(fields))


@lru_cache(maxsize=1 << 15)
def _parse(encoded: bytes) -> PodInfo:
    namespace, labels, owner, spec = msgspec.msgpack.decode(encoded)
    return PodInfo(namespace, labels, tuple(owner), decode(spec, PodSpec))


def occupied_node(pod: Document | None) -> str:
    """The node on which it takes room. A terminating pod does, and a finished one does not."""
    return node_of(pod) if pod and not is_finished(pod) else ""


class NodeUsage:
    """The summed requests of the pods on each node."""

    def __init__(self, pods: Collection) -> None:
        self._used: dict[str, Counter[str]] = {}
        pods.observers.append(self._observe)

    def _observe(self, old: Document | None, new: Document | None) -> None:
        before, after = occupied_node(old), occupied_node(new)
        if old and before and not after:
            self._used[before] -= pod_info(old).requests
            if not self._used[before]:
                del self._used[before]
        elif new and after and not before:
            self._used.setdefault(after, Counter()).update(pod_info(new).requests)

    def exceeded(self, node: Document) -> str:
        """A resource of which the node's pods request more than it has, if there is one."""
        allocatable = amounts(node["status"].get("allocatable", {}))
        used = self._used.get(node["metadata"]["name"], Counter())
        return next((resource for resource, amount in used.items() if amount > allocatable[resource]), "")
