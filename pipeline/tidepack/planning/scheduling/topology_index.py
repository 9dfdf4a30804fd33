"""The topology groups and domains of one snapshot, each built when a rule first needs it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.base import encode
from tidepack.model.pods import AffinityTerm
from tidepack.planning.arrays import Ints, group_rows
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.scheduling.groups import Members, Partition, Scope, TopologyGroup
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.planning.scheduling.rules import Separation
from tidepack.planning.scheduling.tenants import Tenancy, Tenant, tenant_of
from tidepack.state.snapshot import Snapshot

BY_HOSTNAME = Scope(keys.HOSTNAME)


class Locations(NamedTuple):
    """A location is one domain in each of several partitions, such as a zone and a capacity type."""

    domains: list[dict[Partition, int]]  # by location
    of_node: Ints  # each existing node's location
    of_offering: Ints


class TopologyIndex:
    def __init__(self, snapshot: Snapshot, offerings: Offerings, table: NodeTable) -> None:
        self.snapshot, self.offerings, self.table = snapshot, offerings, table
        self._partitions: dict[Scope, Partition] = {}
        self._groups: dict[tuple[Members, Scope], TopologyGroup] = {}
        self._locations: dict[tuple[Partition, ...], Locations] = {}
        self._offerings_by_location: dict[tuple[tuple[Partition, ...], OfferingSet], dict[int, OfferingSet]] = {}

    def partition(self, scope: Scope) -> Partition:
        if scope not in self._partitions:
            self._partitions[scope] = Partition(scope, self.table, self.offerings)
        return self._partitions[scope]

    def group(self, members: Members, scope: Scope) -> TopologyGroup:
        if (group := self._groups.get((members, scope))) is None:
            group = self._groups[members, scope] = TopologyGroup(members, self.partition(scope))
            terms = self.tenancies.get(members.with_tenancy, ()) if members.with_tenancy else ()
            group.count(self.snapshot.pod_indexes, self.table, self.snapshot.namespaces, terms)
        return group

    @cached_property
    def anti_affinity_terms(self) -> list[AffinityTerm]:
        """The required terms of the running and planned pods."""
        return sorted({term for index in self.snapshot.pod_indexes for term in index.inverse_anti_affinity}, key=encode)

    @cached_property
    def tenancies(self) -> dict[Tenancy, list[AffinityTerm]]:
        """Those of the terms that keep tenants apart."""
        found: dict[Tenancy, list[AffinityTerm]] = {}
        for term in self.anti_affinity_terms:
            if tenant := tenant_of(term):
                found.setdefault(tenant.tenancy, []).append(term)
        return found

    def selected_by(self, tenant: Tenant) -> Separation:
        """Keeps a pod with that tenant's term away from the pods that the term selects."""
        everyone, own = Members((tenant.tenancy.selector,)), Members((tenant.tenancy.pods_of(tenant.name),))
        scope = Scope(tenant.tenancy.key)
        return Separation(self.group(everyone, scope), self.group(own, scope))

    def selecting(self, tenancy: Tenancy, name: str | None) -> Separation:
        """Keeps a pod of that tenant, or of none, away from the pods that have another tenant's term."""
        scope = Scope(tenancy.key)
        own = None if name is None else self.group(Members(with_term=tenancy.term_of(name)), scope)
        return Separation(self.group(Members(with_tenancy=tenancy), scope), own)

    def locations(self, partitions: tuple[Partition, ...]) -> Locations:
        if partitions not in self._locations:
            node_count = len(self.table.state_nodes)
            table = np.zeros((node_count + len(self.offerings.price), len(partitions)), np.int64)
            for column, partition in enumerate(partitions):
                table[:, column] = np.concatenate((partition.of_node, partition.of_offering))
            first, number = group_rows(table)
            domains = [dict(zip(partitions, row, strict=True)) for row in table[first].tolist()]
            self._locations[partitions] = Locations(domains, number[:node_count], number[node_count:])
        return self._locations[partitions]

    def offerings_by_location(
        self, partitions: tuple[Partition, ...], offering_set: OfferingSet
    ) -> dict[int, OfferingSet]:
        if (partitions, offering_set) not in self._offerings_by_location:
            location = self.locations(partitions).of_offering
            found = {
                number: self.offerings.offering_set(offering_set.bits & (location == number))
                for number in np.unique(location[offering_set.bits]).tolist()
            }
            self._offerings_by_location[partitions, offering_set] = found
        return self._offerings_by_location[partitions, offering_set]
