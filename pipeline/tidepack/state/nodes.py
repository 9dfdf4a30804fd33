"""Hosts: the nodes that exist or are on their way, as the planner sees them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import AffinityTerm, PodShape
from tidepack.model.resources import CPU, MEMORY, Resources
from tidepack.model.taints import Taint

Tag = tuple[str, str]


@dataclass(frozen=True)
class StateNode:
    name: str  # its claim's if it has one, so that the name holds from the plan to the end
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    capacity: Resources
    allocatable: Resources
    used: Resources = field(default_factory=dict)
    daemons: Resources = field(default_factory=dict)  # the part of `used` that DaemonSets take
    pool: str = ""  # whose limits it counts against
    price: float = 0
    usable: bool = True
    leaving: bool = False
    unsettled: tuple[str, ...] = ()
    node: Node | None = None
    claim: NodeClaim | None = None

    @cached_property
    def fullness(self) -> float:
        return max(self.used.get(r, 0) / (self.allocatable.get(r) or 1) for r in (CPU, MEMORY))


def tags(shape: PodShape) -> Iterator[Tag]:
    """What rules look pods up by: labels, and two more under names that no label can have."""
    yield from shape.labels.items()
    yield from ((" port", str(port.port)) for port in shape.host_ports)
    if shape.owner:
        yield " owner", shape.owner


class PodIndex:
    """Which shapes live on which hosts. It is kept up to date, so a rule costs only the pods that it selects."""

    def __init__(self) -> None:
        self.shapes: dict[str, PodShape] = {}
        self.living: dict[str, dict[str, int]] = {}  # shape, host, pods
        self.terminating: dict[str, dict[str, int]] = {}
        self.inverse_anti_affinity: dict[
            AffinityTerm, set[str]
        ] = {}  # required anti-affinity, and the shapes that have it
        self._tagged: dict[Tag, set[str]] = {}
        self._on_host: dict[str, list[str]] = {}

    def add(self, state_node: str, shape: PodShape, count: int = 1, *, terminating: bool = False) -> None:
        if shape.id not in self.shapes:
            self.shapes[shape.id] = shape
            self.living[shape.id] = {}
            for tag in tags(shape):
                self._tagged.setdefault(tag, set()).add(shape.id)
            for rule in shape.anti_affinity:
                if not rule.weight:
                    self.inverse_anti_affinity.setdefault(rule, set()).add(shape.id)
        state_nodes = self.terminating.setdefault(shape.id, {}) if terminating else self.living[shape.id]
        if state_node not in state_nodes:
            self._on_host.setdefault(state_node, []).append(shape.id)
        state_nodes[state_node] = state_nodes.get(state_node, 0) + count

    def clear(self, state_node: str) -> None:
        for shape_id in set(self._on_host.pop(state_node, ())):
            self.living[shape_id].pop(state_node, None)
            self.terminating.get(shape_id, {}).pop(state_node, None)
            if not self.living[shape_id] and not self.terminating.get(shape_id):
                self._forget(self.shapes.pop(shape_id))

    def _forget(self, shape: PodShape) -> None:
        del self.living[shape.id]
        self.terminating.pop(shape.id, None)
        for tag in set(tags(shape)):
            self._tagged[tag].discard(shape.id)
            if not self._tagged[tag]:
                del self._tagged[tag]
        for rule in self.inverse_anti_affinity.keys() & shape.anti_affinity:
            self.inverse_anti_affinity[rule].discard(shape.id)
            if not self.inverse_anti_affinity[rule]:
                del self.inverse_anti_affinity[rule]

    def tagged(self, wanted: Iterable[Tag] | None) -> Iterable[PodShape]:
        """Shapes with any of the tags, or all shapes."""
        if wanted is None:
            return self.shapes.values()
        return [self.shapes[id] for id in set().union(*(self._tagged.get(tag, ()) for tag in wanted))]
