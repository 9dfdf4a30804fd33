"""The topology groups and domains of one snapshot, each built when a rule first needs it."""

from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Ints, group_rows
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.scheduling.groups import Members, Partition, Scope, TopologyGroup
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.state.snapshot import Snapshot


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
        if (members, scope) not in self._groups:
            group = self._groups[members, scope] = TopologyGroup(members, self.partition(scope))
            group.count(self.snapshot.pod_indexes, self.table, self.snapshot.namespaces)
        return self._groups[members, scope]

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
