"""Topology groups: which pods a rule counts, and over which domains."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.pods import AffinityTerm, HostPort, NamespaceLabels, PodSelector, PodShape
from tidepack.model.requirements import Clause, Requirement
from tidepack.model.taints import Toleration
from tidepack.planning.arrays import Bits, Ints
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.scheduling.node_table import Nodes, NodeTable
from tidepack.planning.scheduling.tenants import Tenancy, tenant_of
from tidepack.state.nodes import NAMESPACE_KEY, OWNER_KEY, PORT_KEY, IndexKey, PodIndex, lookups

NO_DOMAIN = -1  # the domain of a node that lacks the key, or is not eligible


class Scope(Value, frozen=True):
    """A topology key, and the nodes that count for it."""

    key: str
    needs: tuple[str, ...] = ()  # labels that a node must also have: the pod's other spread keys
    node_affinity: tuple[Clause, ...] = ()
    tolerations: tuple[Toleration, ...] | None = None  # None if taints are ignored


class Members(Value, frozen=True):
    """The pods that a rule counts. One of the last four fields picks them if set, and `selectors` otherwise."""

    selectors: tuple[PodSelector, ...] = ()
    spread: bool = False  # it is counted for a spread, which leaves terminating pods out
    with_term: AffinityTerm | None = None  # the pods that have this anti-affinity term
    with_tenancy: Tenancy | None = None  # the pods that have the term of any of its tenants
    port: HostPort | None = None
    owner: tuple[str, str] | None = None  # namespace and Kind/name

    def include(self, shape: PodShape, namespaces: NamespaceLabels) -> bool:
        if self.with_term:
            return self.with_term in shape.anti_affinity
        if self.with_tenancy:
            return any(found and found.tenancy == self.with_tenancy for found in map(tenant_of, shape.anti_affinity))
        if self.port:
            return any(self.port.clashes(port) for port in shape.host_ports)
        if self.owner:
            return self.owner == (shape.namespace, shape.owner)
        if len(self.selectors) == 1:
            return self.selectors[0].selects(shape, namespaces)
        return all(selector.selects(shape, namespaces) for selector in self.selectors)

    def lookups(self) -> list[list[IndexKey]]:
        """Every member has a key in each list. Without a list, any pod may be a member."""
        if self.port:
            return [[(PORT_KEY, str(self.port.port))]]
        if self.owner:
            return [[(OWNER_KEY, self.owner[1])], [(NAMESPACE_KEY, self.owner[0])]]
        return [way for selector in self.selectors for way in lookups(selector)]


class Partition:
    """Sorts the existing nodes and the offerings into the domains of one scope. Domains are numbered."""

    def __init__(self, scope: Scope, table: NodeTable, offerings: Offerings) -> None:
        self.key, self.scope = scope.key, scope
        self._table, self._offerings = table, offerings
        self.by_hostname = scope.key == keys.HOSTNAME  # then a domain is a node's row in the table
        found = (
            ()
            if self.by_hostname
            else (*table.labels.column(self.key).values, *offerings.labels.column(self.key).values)
        )
        self.names = sorted({value for value in found if value is not None})

    def _eligible(self, nodes: Nodes) -> Bits:
        present = tuple(Requirement(key, excludes=True) for key in self.scope.needs)
        eligible = nodes.labels.matching(present) & nodes.labels.satisfying(self.scope.node_affinity)
        if self.scope.tolerations is not None:
            eligible &= nodes.tolerated(self.scope.tolerations)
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

    @cached_property
    def lookups(self) -> list[list[IndexKey]]:
        return self.members.lookups()

    def count(
        self,
        pod_indexes: Sequence[PodIndex],
        table: NodeTable,
        namespaces: NamespaceLabels,
        terms: Sequence[AffinityTerm],
    ) -> None:
        """Fills in the counts from the running and planned pods. `terms` are those of its `with_tenancy`."""
        for pod_index in pod_indexes:
            for shape_id in self._shapes(pod_index, namespaces, terms):
                terminating = {} if self.members.spread else pod_index.terminating.get(shape_id, {})
                for name, pods in (*pod_index.living[shape_id].items(), *terminating.items()):
                    if (node_index := table.index.get(name)) is not None:
                        self.on_node[node_index] = self.on_node.get(node_index, 0) + pods
        domains = self.partition.of_node[list(self.on_node)].tolist()
        for domain, pods in zip(domains, self.on_node.values(), strict=True):
            if domain != NO_DOMAIN:
                self.counts[domain] = self.counts.get(domain, 0) + pods

    def _shapes(self, pod_index: PodIndex, namespaces: NamespaceLabels, terms: Sequence[AffinityTerm]) -> Iterable[str]:
        if self.members.with_term:
            return pod_index.inverse_anti_affinity.get(self.members.with_term, ())
        if self.members.with_tenancy:
            return (shape_id for term in terms for shape_id in pod_index.inverse_anti_affinity.get(term, ()))
        return (
            shape.id
            for shape in pod_index.shapes_with(pod_index.narrowest(self.lookups))
            if self.members.include(shape, namespaces)
        )
