"""The scheduler's picture of the nodes and of the pods on them, assumed pods included."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tidepack.manifests.common import Document, decode
from tidepack.model.taints import Taint
from tidepack.simulation.apiserver.pods import AffinityTerm, PodInfo, amounts, labels_of
from tidepack.simulation.apiserver.selectors import Labels, Selector, label_values
from tidepack.simulation.apiserver.server import ApiServer

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


@dataclass(eq=False)
class NodeInfo:
    name: str
    labels: Labels = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)  # those that filter
    soft_taints: list[Taint] = field(default_factory=list)
    allocatable: Counter[str] = field(default_factory=Counter)
    requested: Counter[str] = field(default_factory=Counter)
    scoring_requested: Counter[str] = field(default_factory=Counter)
    host_ports: list[tuple[int, str, str]] = field(default_factory=list)

    def describe(self, node: Document) -> bool:
        """Takes in the Node, and returns whether anything that filters has changed."""
        before = self.labels, self.taints, self.allocatable
        taints = [decode(taint, Taint) for taint in node["spec"].get("taints", ())]
        # The node lifecycle controller turns a cordon into this taint.
        taints += [_CORDON] if node["spec"].get("unschedulable") else []
        self.labels, self.allocatable = labels_of(node), amounts(node["status"].get("allocatable", {}))
        self.taints = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
        self.soft_taints = [taint for taint in taints if taint.effect == "PreferNoSchedule"]
        return before != (self.labels, self.taints, self.allocatable)


@dataclass
class _Replicas:
    """How many equal pods each node has."""

    present: Counter[NodeInfo] = field(default_factory=Counter)
    running: Counter[NodeInfo] = field(default_factory=Counter)  # without those that are terminating


class Cache:
    def __init__(self, api: ApiServer) -> None:
        self.api = api
        self.nodes: dict[str, NodeInfo] = {}
        self.generation = 0  # rises with every change
        self._absent: dict[str, NodeInfo] = {}  # nodes that have pods but no Node object
        self._placed: dict[str, tuple[PodInfo, NodeInfo, bool]] = {}
        self._replicas: dict[PodInfo, _Replicas] = {}
        self._by_label: dict[str, dict[PodInfo, None]] = {}
        self._with_affinity: dict[PodInfo, None] = {}
        self._repelling: dict[str, dict[PodInfo, None]] = {}  # by the labels that their anti-affinity selects

    def set_node(self, node: Document) -> bool:
        name = node["metadata"]["name"]
        if added := name not in self.nodes:
            self.nodes[name] = self._absent.pop(name, NodeInfo(name))
        self.generation += 1
        return self.nodes[name].describe(node) or added

    def remove_node(self, name: str) -> None:
        self.generation += 1
        node = self.nodes.pop(name)
        node.labels = {}  # so that its pods count in no domain
        if node.requested["pods"]:
            self._absent[name] = node

    def place(self, uid: str, pod: PodInfo, node_name: str, *, terminating: bool = False) -> None:
        self.remove(uid)
        node = self.nodes.get(node_name) or self._absent.setdefault(node_name, NodeInfo(node_name))
        self._placed[uid] = pod, node, terminating
        node.requested.update(pod.requests)
        node.scoring_requested.update(pod.scoring_requests)
        node.host_ports += pod.host_ports
        if pod not in self._replicas:
            self._replicas[pod] = _Replicas()
            for value in label_values(pod.labels):
                self._by_label.setdefault(value, {})[pod] = None
            if pod.affinity or pod.anti_affinity:
                self._with_affinity[pod] = None
            for value in _repelled_values(pod):
                self._repelling.setdefault(value, {})[pod] = None
        self._replicas[pod].present[node] += 1
        if not terminating:
            self._replicas[pod].running[node] += 1

    def remove(self, uid: str) -> NodeInfo | None:
        """Returns the node that the pod was on."""
        self.generation += 1
        if uid not in self._placed:
            return None
        pod, node, terminating = self._placed.pop(uid)
        node.requested.subtract(pod.requests)
        node.scoring_requested.subtract(pod.scoring_requests)
        for port in pod.host_ports:
            node.host_ports.remove(port)
        if not node.requested["pods"]:
            self._absent.pop(node.name, None)
        replicas = self._replicas[pod]
        for counts in (replicas.present,) if terminating else (replicas.present, replicas.running):
            counts[node] -= 1
            if not counts[node]:
                del counts[node]
        if not replicas.present:
            del self._replicas[pod]
            self._with_affinity.pop(pod, None)
            for index, values in ((self._by_label, label_values(pod.labels)), (self._repelling, _repelled_values(pod))):
                for value in values:
                    del index[value][pod]
                    if not index[value]:
                        del index[value]
        return node

    def _matching(self, selector: Selector) -> Iterator[PodInfo]:
        for value in selector.index_values():
            yield from (pod for pod in self._by_label.get(value, ()) if selector.matches(pod.labels))

    def spread_counts(self, namespace: str, selector: Selector) -> Counter[NodeInfo]:
        """A spread counts neither terminating pods nor other namespaces, and nothing for an empty selector."""
        counts = Counter[NodeInfo]()
        for pod in self._matching(selector) if selector.expressions else ():
            if pod.namespace == namespace:
                counts.update(self._replicas[pod].running)
        return counts

    def term_matches(self, term: AffinityTerm, pod: PodInfo) -> bool:
        if not term.selector.matches(pod.labels):
            return False
        if pod.namespace in term.namespaces:
            return True
        namespace = self.api["namespaces"].items.get(pod.namespace)
        labels = {"kubernetes.io/metadata.name": pod.namespace, **(labels_of(namespace) if namespace else {})}
        return term.namespace_selector.matches(labels)

    def matching_term(self, term: AffinityTerm) -> list[PodInfo]:
        return [pod for pod in self._matching(term.selector) if self.term_matches(term, pod)]

    def with_affinity(self) -> list[PodInfo]:
        return list(self._with_affinity)

    def repelling(self, pod: PodInfo) -> list[tuple[AffinityTerm, PodInfo]]:
        """The required anti-affinity terms that select the pod, each with the placed pods that have it."""
        others = {other: None for value in label_values(pod.labels) for other in self._repelling.get(value, ())}
        return [
            (t, other) for other in others for t in other.anti_affinity if not t.weight and self.term_matches(t, pod)
        ]

    def domains(self, pod: PodInfo, topology_key: str) -> Counter[str]:
        """How many of these pods each domain has."""
        counts = Counter[str]()
        for node, count in self._replicas[pod].present.items():
            if topology_key in node.labels:
                counts[node.labels[topology_key]] += count
        return counts


def _repelled_values(pod: PodInfo) -> set[str]:
    return {value for term in pod.anti_affinity if not term.weight for value in term.selector.index_values()}
