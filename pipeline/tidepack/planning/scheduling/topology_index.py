"""The topology groups and domains of one snapshot, each built when a rule first needs it."""

from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Ints, group_rows
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.scheduling.groups import Group, Members, Partition, Scope
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.state.snapshot import Snapshot


class Cells(NamedTuple):
    """Hosts and offerings, sorted by their domain in each of several partitions."""

    domains: list[dict[Partition, int]]
    of_host: Ints
    of_offering: Ints


class TopologyIndex:
    def __init__(self, snapshot: Snapshot, offerings: Offerings, table: NodeTable) -> None:
        self.snapshot, self.offerings, self.table = snapshot, offerings, table
        self._partitions: dict[Scope, Partition] = {}
        self._groups: dict[tuple[Members, Scope], Group] = {}
        self._cells: dict[tuple[Partition, ...], Cells] = {}
        self._cell_offerings: dict[tuple[tuple[Partition, ...], OfferingSet], dict[int, OfferingSet]] = {}

    def group(self, members: Members, scope: Scope) -> Group:
        if (members, scope) not in self._groups:
            if scope not in self._partitions:
                self._partitions[scope] = Partition(scope, self.table, self.offerings)
            group = self._groups[members, scope] = Group(members, self._partitions[scope])
            group.count(self.snapshot.pod_indexes, self.table, self.snapshot.namespaces)
        return self._groups[members, scope]

    def cells(self, partitions: tuple[Partition, ...]) -> Cells:
        if partitions not in self._cells:
            state_nodes = len(self.table.state_nodes)
            table = np.zeros((state_nodes + len(self.offerings.price), len(partitions)), np.int64)
            for column, partition in enumerate(partitions):
                table[:, column] = np.concatenate((partition.of_host, partition.of_offering))
            first, number = group_rows(table)
            domains = [dict(zip(partitions, row, strict=True)) for row in table[first].tolist()]
            self._cells[partitions] = Cells(domains, number[:state_nodes], number[state_nodes:])
        return self._cells[partitions]

    def cell_offerings(self, partitions: tuple[Partition, ...], offering_set: OfferingSet) -> dict[int, OfferingSet]:
        if (partitions, offering_set) not in self._cell_offerings:
            cell = self.cells(partitions).of_offering
            found = {
                c: self.offerings.offering_set(offering_set.bits & (cell == c))
                for c in np.unique(cell[offering_set.bits]).tolist()
            }
            self._cell_offerings[partitions, offering_set] = found
        return self._cell_offerings[partitions, offering_set]
