"""A plain packer to hold the planner against: first-fit decreasing onto the largest type, then each node shrunk.

It shares no code with the planner. It reads the manifests itself, and knows only the rules that
`benchmarks.workloads` writes; from the model it takes just what a type leaves allocatable.
"""

from collections import Counter
from dataclasses import dataclass, field
from operator import le, sub
from typing import NamedTuple

from benchmarks.workloads import HOST, REQUIRED, ZONE, ZONES
from tidepack.model.kubelet import machine
from tidepack.model.nodeclasses import NodeClassSpec

RESOURCES = ("cpu", "memory", "pods", "nvidia.com/gpu")
_DEFAULTS = NodeClassSpec(ami_selector_terms=(), subnet_selector_terms=(), security_group_selector_terms=())


class Offer(NamedTuple):
    name: str
    price: float
    room: tuple
    labels: dict
    tainted: bool


class Pod(NamedTuple):
    name: str
    size: tuple
    selector: tuple  # label and value; a zone rule ends up here too
    tolerant: bool
    group: str | None  # of a per-node rule
    cap: int


@dataclass
class Node:
    offer: Offer
    free: tuple
    pods: list = field(default_factory=list)
    groups: Counter = field(default_factory=Counter)


def read_offers(objects, catalog):
    """Everything that the pools may launch, cheapest first."""
    daemons = [_size(o["spec"]["template"]["spec"]) for o in objects if o["kind"] == "DaemonSet"]
    overhead = [sum(size[resource] for size in daemons) for resource in range(len(RESOURCES))]
    pools = [o["spec"]["template"]["spec"] for o in objects if o["kind"] == "NodePool"]
    offers = []
    for kind in catalog.types:
        allocatable, own = machine(kind, _DEFAULTS).allocatable, kind.labels()
        room = tuple(allocatable.get(resource, 0) - taken for resource, taken in zip(RESOURCES, overhead, strict=True))
        for zone in kind.zones:
            for capacity_type, price in (("on-demand", kind.on_demand_price), ("spot", kind.spot_prices.get(zone))):
                labels = own | {ZONE: zone, "karpenter.sh/capacity-type": capacity_type}
                for pool in pools:
                    if price and all(labels.get(rule["key"]) in rule["values"] for rule in pool["requirements"]):
                        offers.append(Offer(kind.name, price, room, labels, bool(pool["taints"])))
    return sorted(offers, key=lambda offer: offer.price)


def read_pods(objects):
    """Pods that spread over zones take them in turn; pods that must share a zone get the first."""
    pods, turns = [], Counter()
    for found in objects:
        name = found["metadata"]["name"]
        if found["kind"] == "Pod":
            pods.append(_pod(name, found["spec"], turns))
        elif found["kind"] == "Deployment":
            spec = found["spec"]
            pods += [_pod(f"{name}-{number}", spec["template"]["spec"], turns) for number in range(spec["replicas"])]
    return pods


def _pod(name, spec, turns):
    selector, group, cap = dict(spec.get("nodeSelector", {})), None, 0
    for rule in spec.get("topologySpreadConstraints", ()):
        members = str(rule["labelSelector"])
        if rule["topologyKey"] == HOST:
            group, cap = members, rule["maxSkew"]
        else:
            selector[ZONE] = ZONES[turns[members] % len(ZONES)]
            turns[members] += 1
    for kind, rules in spec.get("affinity", {}).items():
        if kind == "podAntiAffinity":
            group, cap = str(rules[REQUIRED][0]["labelSelector"]), 1
        else:
            selector[ZONE] = ZONES[0]
    return Pod(name, _size(spec), tuple(selector.items()), "tolerations" in spec, group, cap)


def _size(spec):
    requests = spec["containers"][0]["resources"]["requests"]
    cpu, memory = int(requests["cpu"].removesuffix("m")), int(requests["memory"].removesuffix("Mi"))
    return cpu, memory << 20, 1, int(requests.get("nvidia.com/gpu", 0))


def admits(offer, pod):
    return (pod.tolerant or not offer.tainted) and all(offer.labels.get(key) == value for key, value in pod.selector)


def cheapest(offers, pods):
    """The cheapest offer for one node with all these pods, or None."""
    groups = Counter(pod.group for pod in pods)
    if any(pod.group and groups[pod.group] > pod.cap for pod in pods):
        return None
    load = [sum(amounts) for amounts in zip(*(pod.size for pod in pods), strict=True)]
    return next((o for o in offers if all(map(le, load, o.room)) and all(admits(o, pod) for pod in pods)), None)


def first_fit(offers, pods):
    """The nodes. A pod that no offer holds is left out."""
    largest_first = sorted(offers, key=lambda offer: offer.room, reverse=True)
    nodes = []
    for pod in sorted(pods, key=lambda pod: pod.size[::-1], reverse=True):
        node = next((n for n in nodes if all(map(le, pod.size, n.free)) and _welcomes(n, pod)), None)
        if node is None:
            offer = next((o for o in largest_first if all(map(le, pod.size, o.room)) and admits(o, pod)), None)
            if offer is None:
                continue
            nodes.append(node := Node(offer, offer.room))
        node.free = tuple(map(sub, node.free, pod.size))
        node.pods.append(pod)
        node.groups[pod.group] += 1
    for node in nodes:
        node.offer = cheapest(offers, node.pods)
    return nodes


def _welcomes(node, pod):
    return admits(node.offer, pod) and (not pod.group or node.groups[pod.group] < pod.cap)


def cost(nodes):
    return sum(node.offer.price for node in nodes)
