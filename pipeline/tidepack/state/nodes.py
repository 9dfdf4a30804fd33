"""The nodes that exist or are being launched, and the pods on them, as the planner sees them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.burstable import burstable, credit_cost
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import AffinityTerm, PodSelector, PodShape
from tidepack.model.resources import CPU, MEMORY, Resources
from tidepack.model.taints import Taint
from tidepack.state.storage import Mount

IndexKey = tuple[str, str]  # a label and its value, or one of the names below and its value
PORT_KEY, OWNER_KEY, NAMESPACE_KEY = " port", " owner", " namespace"  # no label can start with a space


class Launch(NamedTuple):
    """What decides how many addresses and vCPUs one of our nodes takes."""

    node_class: str
    subnet: str  # empty if it is not known
    types: tuple[str, ...]  # its own, or those that it may still come as

    @classmethod
    def of(cls, claim: NodeClaim) -> "Launch":
        subnet = claim.subnet or claim.annotations.get(keys.SUBNET, "")
        return cls(claim.node_class, subnet, (claim.instance_type,) if claim.instance_type else claim.options)


@dataclass(frozen=True)
class StateNode:
    name: str  # its NodeClaim's name if it has one, so that the name does not change when the node registers
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    capacity: Resources
    allocatable: Resources
    used: Resources = field(default_factory=dict)
    daemons: Resources = field(default_factory=dict)  # the part of `used` that DaemonSets take
    pool: str = ""  # the pool whose limits it counts against
    price: float = 0  # $/h, with NodeOverlays
    overlaid_from: float | None = None  # EC2's price, if an overlay has changed it
    usable: bool = True  # whether pods may be planned on it
    leaving: bool = False
    unsettled: tuple[str, ...] = ()  # labels whose values depend on which launch option it comes as
    node: Node | None = None
    claim: NodeClaim | None = None
    mounts: tuple[Mount, ...] = ()
    launch: Launch | None = None  # None for a node that is not ours

    @property
    def list_price(self) -> float:
        return self.price if self.overlaid_from is None else self.overlaid_from

    @property
    def is_open(self) -> bool:
        """Whether it has finished starting, so that kube-scheduler may use it now."""
        return self.node is not None and not self.node.held and (self.claim is None or bool(self.claim.initialized))

    @cached_property
    def fullness(self) -> float:
        return self.share_of(self.used)

    @cached_property
    def is_burstable(self) -> bool:
        """False for a node whose price is not known, since no saving is promised for it."""
        return bool(self.price and burstable(self.labels.get(keys.INSTANCE_TYPE, "")))

    def credit_cost(self, more_cpu: int = 0) -> float:
        """What its pods' requests, and so many more millicores, would cost in CPU credits, in $/h."""
        return (
            credit_cost(self.labels[keys.INSTANCE_TYPE], self.used.get(CPU, 0) + more_cpu) if self.is_burstable else 0
        )

    def share_of(self, requests: Resources) -> float:
        return max(requests.get(r, 0) / (self.allocatable.get(r) or 1) for r in (CPU, MEMORY))


def index_keys(shape: PodShape) -> list[IndexKey]:
    """The keys by which rules look a pod up: its labels, its namespace, its host ports and its owner."""
    found = [*shape.labels.items(), (NAMESPACE_KEY, shape.namespace)]
    for port in shape.host_ports:
        found.append((PORT_KEY, str(port.port)))
    if shape.owner:
        found.append((OWNER_KEY, shape.owner))
    return found


def lookups(selector: PodSelector) -> list[list[IndexKey]]:
    """The ways to look the selected pods up. Each of those pods has a key in every list."""
    listing = (r for r in selector.labels if not r.excludes and not r.optional)
    found = [[(r.key, value) for value in sorted(r.values)] for r in listing]
    if selector.namespace_labels is None:
        found.append([(NAMESPACE_KEY, name) for name in sorted(selector.namespaces)])
    return found


class PodIndex:
    """Which pod shapes are on which nodes. A rule then costs time only for the pods that it selects."""

    def __init__(self) -> None:
        self.shapes: dict[str, PodShape] = {}
        self.living: dict[str, dict[str, int]] = {}  # pods that are not terminating, by shape id and node name
        self.terminating: dict[str, dict[str, int]] = {}
        # Each required anti-affinity term, and the ids of the shapes that have it.
        self.inverse_anti_affinity: dict[AffinityTerm, set[str]] = {}
        self._by_key: dict[IndexKey, set[str]] = {}
        self._shapes_on: dict[str, list[str]] = {}

    def add(self, node_name: str, shape: PodShape, count: int = 1, *, terminating: bool = False) -> None:
        if shape.id not in self.shapes:
            self._learn(shape)
        by_node = self.terminating.setdefault(shape.id, {}) if terminating else self.living[shape.id]
        if node_name not in by_node:
            self._shapes_on.setdefault(node_name, []).append(shape.id)
        by_node[node_name] = by_node.get(node_name, 0) + count

    def add_node(self, node_name: str, shapes: Mapping[str, PodShape], counts: Mapping[str, int]) -> None:
        """Enters the living pods of a node that has none in the index yet. Both maps are by shape id."""
        living = self.living
        for shape_id, count in counts.items():
            if shape_id not in living:
                self._learn(shapes[shape_id])
            living[shape_id][node_name] = count
        self._shapes_on[node_name] = list(counts)

    def _learn(self, shape: PodShape) -> None:
        self.shapes[shape.id] = shape
        self.living[shape.id] = {}
        for key in index_keys(shape):
            self._by_key.setdefault(key, set()).add(shape.id)
        for rule in shape.anti_affinity:
            if not rule.weight:
                self.inverse_anti_affinity.setdefault(rule, set()).add(shape.id)

    def add_living(self, other: "PodIndex") -> None:
        for shape_id, by_node in other.living.items():
            for node_name, count in by_node.items():
                self.add(node_name, other.shapes[shape_id], count)

    def clear(self, node_name: str) -> None:
        """Removes all the pods of one node."""
        for shape_id in set(self._shapes_on.pop(node_name, ())):
            self.living[shape_id].pop(node_name, None)
            self.terminating.get(shape_id, {}).pop(node_name, None)
            if not self.living[shape_id] and not self.terminating.get(shape_id):
                self._forget(self.shapes.pop(shape_id))

    def _forget(self, shape: PodShape) -> None:
        del self.living[shape.id]
        self.terminating.pop(shape.id, None)
        for key in set(index_keys(shape)):
            self._by_key[key].discard(shape.id)
            if not self._by_key[key]:
                del self._by_key[key]
        for rule in self.inverse_anti_affinity.keys() & shape.anti_affinity:
            self.inverse_anti_affinity[rule].discard(shape.id)
            if not self.inverse_anti_affinity[rule]:
                del self.inverse_anti_affinity[rule]

    def narrowest(self, ways: Iterable[list[IndexKey]]) -> list[IndexKey] | None:
        """The list of keys that finds the fewest shapes, or None if there is no list."""
        return min(ways, key=lambda wanted: sum(len(self._by_key.get(key, ())) for key in wanted), default=None)

    def shapes_with(self, wanted: Iterable[IndexKey] | None) -> Iterable[PodShape]:
        """The shapes that have any of these keys. With None, all shapes."""
        if wanted is None:
            return self.shapes.values()
        return [self.shapes[shape_id] for shape_id in set().union(*(self._by_key.get(key, ()) for key in wanted))]
