"""Topology groups: which pods a rule counts, and over which domains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.pods import AffinityTerm, HostPort, NamespaceLabels, PodSelector, PodShape
from tidepack.model.requirements import Clause, Requirement, anchors
from tidepack.model.taints import Toleration
from tidepack.planning.arrays import Bits, Ints
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.scheduling.node_table import Nodes, NodeTable
from tidepack.state.nodes import OWNER_KEY, PORT_KEY, IndexKey, PodIndex

NO_DOMAIN = -1  # the domain of a node that lacks the key, or is not eligible


class Scope(Value, frozen=True):
    """A topology key, and the nodes that count for it."""

    key: str
    needs: tuple[str, ...] = ()  # labels that a node must also have: the pod's other spread keys
    node_affinity: tuple[Clause, ...] = ()
    tolerations: tuple[Toleration, ...] | None = None  # None if taints are ignored


class Members(Value, frozen=True):
    """The pods that a rule counts. `with_term`, `port` or `owner` picks them if set, and `selectors` otherwise."""

    selectors: tuple[PodSelector, ...] = ()
    spread: bool = False  # it is counted for a spread, which leaves terminating pods out
    with_term: AffinityTerm | None = None  # the pods that have this anti-affinity term
    port: HostPort | None = None
    owner: tuple[str, str] | None = None  # namespace and Kind/name

    def include(self, shape: PodShape, namespaces: NamespaceLabels) -> bool:
        if self.with_term:
            return self.with_term in shape.anti_affinity
        if self.port:
            return any(self.port.clashes(port) for port in shape.host_ports)
        if self.owner:
            return self.owner == (shape.namespace, shape.owner)
        return all(selector.selects(shape, namespaces) for selector in self.selectors)

    def anchors(self) -> list[IndexKey] | None:
        """Index keys of which every member has at least one. None means that any pod may be a member."""
        if self.port:
            return [(PORT_KEY, str(self.port.port))]
        if self.owner:
            return [(OWNER_KEY, self.owner[1])]
        return next((found for s in self.selectors if (found := anchors(s.labels)) is not None), None)


class Partition:
    """Sorts the existing nodes and the offerings into the domains of one scope. Domains are numbered."""

    def __init__(self, scope: Scope, table: NodeTable, offerings: Offerings) -> None:
        self.key, self._scope = scope.key, scope
        self._table, self._offerings = table, offerings
        self.by_hostname = scope.key == keys.HOSTNAME  # then a domain is a node's row in the table
        found = (
            ()
            if self.by_hostname
            else (*table.labels.column(self.key).values, *offerings.labels.column(self.key).values)
        )
        self.names = sorted({value for value in found if value is not None})

    def _eligible(self, nodes: Nodes) -> Bits:
        present = tuple(Requirement(key, excludes=True) for key in self._scope.needs)
        eligible = nodes.labels.matching(present) & nodes.labels.satisfying(self._scope.node_affinity)
        if self._scope.tolerations is not None:
            eligible &= nodes.tolerated(self._scope.tolerations)
        return eligible

    @cached_property
    def eligible_nodes(self) -> Bits:
        return self._eligible(self._table)

    def _domains(self, nodes: Nodes) -> Ints:
        eligible = self._eligible(nodes)
        codes, values = nodes.labels.column(self.key)
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.names)}
        return np.where(eligible, np.array([numbers.get(v, NO_DOMAIN) for v in values], np.int64)[codes], NO_DOMAIN)

    @cached_property
    def of_node(self) -> Ints:
        if self.by_hostname:
            return np.arange(len(self._table.state_nodes))
        return self._domains(self._table)

    @cached_property
    def of_offering(self) -> Ints:
        return self._domains(self._offerings)

    @cached_property
    def nodes_in(self) -> list[int]:
        """How many nodes each domain has, not counting those that are leaving."""
        counts: list[int] = np.bincount(self.of_node[self._table.staying] + 1, minlength=len(self.names) + 1).tolist()
        return counts[1:]

    @cached_property
    def registered(self) -> list[int]:
        """The domains that kube-scheduler counts now."""
        return sorted(set(self.of_node[self._table.registered].tolist()) - {NO_DOMAIN})

    @cached_property
    def occupied(self) -> frozenset[int]:
        """The domains that have a node, even if it is starting or leaving."""
        return frozenset(self.of_node.tolist()) - {NO_DOMAIN}


@dataclass(eq=False)
class TopologyGroup:
    """How many of a rule's pods run in each domain."""

    members: Members
    partition: Partition
    on_node: dict[int, int] = field(default_factory=dict)  # members, by row of the node table
    counts: dict[int, int] = field(default_factory=dict)  # members by domain; each plan works on a copy

    def count(self, pod_indexes: Sequence[PodIndex], table: NodeTable, namespaces: NamespaceLabels) -> None:
        """Fills in the counts from the running and planned pods."""
        for pod_index in pod_indexes:
            for shape_id in self._shapes(pod_index, namespaces):
                terminating = {} if self.members.spread else pod_index.terminating.get(shape_id, {})
                for name, pods in (*pod_index.living[shape_id].items(), *terminating.items()):
                    if (node_index := table.index.get(name)) is not None:
                        self.on_node[node_index] = self.on_node.get(node_index, 0) + pods
        domains = self.partition.of_node[list(self.on_node)].tolist()
        for domain, pods in zip(domains, self.on_node.values(), strict=True):
            if domain != NO_DOMAIN:
                self.counts[domain] = self.counts.get(domain, 0) + pods

    def _shapes(self, pod_index: PodIndex, namespaces: NamespaceLabels) -> Iterator[str]:
        if self.members.with_term:
            return iter(pod_index.inverse_anti_affinity.get(self.members.with_term, ()))
        return (
            shape.id
            for shape in pod_index.shapes_with(self.members.anchors())
            if self.members.include(shape, namespaces)
        )
