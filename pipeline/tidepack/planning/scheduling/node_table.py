"""A snapshot's nodes as arrays, in the order in which their room is used."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.resources import available
from tidepack.model.taints import Toleration
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.label_table import LabelTable
from tidepack.planning.taint_table import TaintTable
from tidepack.state.nodes import StateNode


class Nodes(Protocol):
    """What a rule can ask of many nodes at once. `NodeTable` answers for existing nodes, `Offerings` for new ones."""

    labels: LabelTable

    def tolerated(self, tolerations: Sequence[Toleration], *, soft: bool = False) -> Bits:
        """The nodes whose taints are all tolerated. PreferNoSchedule taints count only with `soft`."""


class NodeGroup(NamedTuple):
    pool: str
    instance_type: str
    zone: str


class NodeTable:
    """A node is known by its row number. `index` gives the row for a name."""

    def __init__(self, state_nodes: Iterable[StateNode]) -> None:
        # Fullest first, which leaves the emptiest ones free to be removed.
        self.state_nodes = sorted(state_nodes, key=lambda node: (-node.fullness, node.name))
        self.index = {node.name: number for number, node in enumerate(self.state_nodes)}
        self.labels = LabelTable.of([node.labels for node in self.state_nodes])
        self.usable = np.array([node.usable for node in self.state_nodes], bool)
        self.staying = np.array([not node.leaving for node in self.state_nodes], bool)
        self.taints = TaintTable(node.taints for node in self.state_nodes)
        self._unsettled: dict[tuple[str, ...], list[int]] = {}  # the rows, by their unsettled labels
        for number, node in enumerate(self.state_nodes):
            self._unsettled.setdefault(node.unsettled, []).append(number)
        self._free: dict[str, Floats] = {}

    @cached_property
    def registered(self) -> Bits:
        """The nodes that kube-scheduler knows of."""
        return np.array([node.node is not None for node in self.state_nodes], bool)

    @cached_property
    def starting(self) -> frozenset[int]:
        """The rows of the nodes that kube-scheduler cannot use yet."""
        return frozenset(number for number, node in enumerate(self.state_nodes) if not node.is_open)

    @cached_property
    def of_pool(self) -> dict[str, list[StateNode]]:
        found: dict[str, list[StateNode]] = {}
        for node in self.state_nodes:
            found.setdefault(node.pool, []).append(node)
        return found

    @cached_property
    def group_of(self) -> dict[str, NodeGroup]:
        """The group of each node that a pool owns and that is not leaving."""
        return {
            node.name: NodeGroup(node.pool, node.labels.get(keys.INSTANCE_TYPE, ""), node.labels.get(keys.ZONE, ""))
            for node in self.state_nodes
            if node.pool and not node.leaving
        }

    @cached_property
    def group_sizes(self) -> Counter[NodeGroup]:
        return Counter(self.group_of.values())

    @cached_property
    def zone_sizes(self) -> Counter[str]:
        return Counter(group.zone for group in self.group_of.values())

    @cached_property
    def ready_in(self) -> dict[NodeGroup, list[StateNode]]:
        ready: dict[NodeGroup, list[StateNode]] = {}
        for node in self.state_nodes:
            if node.node and node.node.ready and node.name in self.group_of:
                ready.setdefault(self.group_of[node.name], []).append(node)
        return ready

    def free(self, resource: str) -> Floats:
        if resource not in self._free:
            unstated = available({}, resource)
            amounts = [
                node.allocatable.get(resource, unstated) - node.used.get(resource, 0) for node in self.state_nodes
            ]
            self._free[resource] = np.array(amounts, float)
        return self._free[resource]

    def tolerated(self, tolerations: Sequence[Toleration], *, soft: bool = False) -> Bits:
        return self.taints.tolerated(tolerations, soft=soft)

    def settled(self, label_keys: frozenset[str]) -> Bits:
        """The nodes whose values for these labels are known.

        Until a NodeClaim is launched, it may come as any of its options, and their labels can differ.
        """
        settled = np.ones(len(self.state_nodes), bool)
        for unsettled, rows in self._unsettled.items():
            if not label_keys.isdisjoint(unsettled):
                settled[rows] = False
        return settled
