"""Places pods one class at a time, in an order that kube-scheduler would accept.

Each pod gets room on an existing host, or a domain for every topology key that concerns it. After that the new
nodes can be packed in any order, and only per-node rules are left for the packer.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.scheduling.colocation import ColocatedPods, Colocations
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import Group, Partition
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass
from tidepack.planning.scheduling.topology import ON_NEW_NODES, Ties, Topology


@dataclass(slots=True)
class _Cell:
    """One combination of domains, with what it can offer a class."""

    domain: Mapping[Partition, int]
    state_nodes: Ints
    allowed: OfferingSet | None = None
    colocated: ColocatedPods | None = None
    rank: tuple[int, float] = (0, 0)
    zone: str = ""
    next_host: int = 0


class Placement:
    def __init__(
        self,
        context: SchedulingContext,
        offering_selector: OfferingSelector | None,
        request: PlanRequest,
        wanted: Mapping[PodClass, int],
        more_domains: Mapping[Partition, set[int]],
    ) -> None:
        """Without a market, only existing room is used."""
        self._context, self._offering_selector, table = context, offering_selector, context.table
        gone = [table.index[name] for name in request.without if name in table.index]
        self._open = np.ones(len(table.state_nodes), bool)
        self._open[gone + [table.index[name] for name in request.closed if name in table.index]] = False
        self._free: dict[str, Floats] = {}
        self._bought_in: Counter[str] = Counter()
        self.topology = Topology(context, list(wanted), gone, more_domains)
        self.colocations = Colocations(offering_selector) if offering_selector else None
        self.on_hosts: Counter[tuple[PodClass, int]] = Counter()
        self.left = dict(wanted)
        self.obstacles: dict[PodClass, list[tuple[OfferingSet, Group]]] = {}  # what bars each set of its offerings
        # A pod that waits for company or for a spread to even out may get it from a later class.
        waiting = list(wanted)
        while progress := [pod_class for pod_class in waiting if self._place(pod_class)]:
            waiting = [pod_class for pod_class in waiting if self.left[pod_class] and pod_class.rules.groups()]
            if len(progress) == 1 and waiting == progress:
                break

    def _place(self, pod_class: PodClass) -> bool:
        before, ties = self.left[pod_class], self.topology.ties(pod_class)
        cells = self._cells(pod_class, ties)
        if not ties.partitions and not pod_class.rules.affinity:
            for cell in cells:
                while self.left[pod_class] and self._seat(pod_class, ties, cell, self.left[pod_class]):
                    pass
                if cell.colocated and self.left[pod_class]:
                    self._buy(pod_class, ties, cell, cell.colocated, self.left[pod_class])
        else:
            while self.left[pod_class] and self._place_one(pod_class, ties, cells):
                pass
        return self.left[pod_class] < before

    def _cells(self, pod_class: PodClass, ties: Ties) -> list[_Cell]:
        state_nodes, offering_selector = self._hosts_with_room(pod_class), self._offering_selector
        if not ties.partitions:
            cells = {0: _Cell({}, state_nodes)}
            offering_sets = {0: pod_class.rules.offerings}
        else:
            layout = self._context.topology_index.cells(ties.partitions)
            of_host = layout.of_host[state_nodes]
            cells = {
                number: _Cell(domain, state_nodes[of_host == number]) for number, domain in enumerate(layout.domains)
            }
            offering_sets = (
                self._context.topology_index.cell_offerings(ties.partitions, pod_class.rules.offerings)
                if offering_selector
                else {}
            )
        if offering_selector and self.colocations and pod_class.shape.priority >= self._context.policy.min_priority:
            for number, allowed in offering_sets.items():
                cell = cells[number]
                cell.allowed, cell.colocated = allowed, self.colocations.single(pod_class, allowed, ties.shares)
                if cell.colocated:
                    weight, rate, cell.zone = offering_selector.facts(cell.colocated.purchase.offering_set)
                    cell.rank = -weight, rate
        return [cell for cell in cells.values() if cell.colocated or len(cell.state_nodes)]

    def _hosts_with_room(self, pod_class: PodClass) -> Ints:
        table = self._context.table
        if not table.state_nodes:
            return _NO_HOSTS
        fits = pod_class.rules.state_nodes & self._open
        for resource, amount in pod_class.shape.requests.items():
            if resource not in self._free:
                self._free[resource] = table.free(resource).copy()
            fits &= self._free[resource] >= amount
        for name in pod_class.avoid:
            if name in table.index:
                fits[table.index[name]] = False
        return fits.nonzero()[0]

    def _place_one(self, pod_class: PodClass, ties: Ties, cells: Sequence[_Cell]) -> bool:
        topology, rules = self.topology, pod_class.rules
        ceilings, company = topology.ceilings(pod_class), topology.company(pod_class)
        open_cells, lonely, barred = [], [], []
        for cell in cells:
            if obstacle := topology.obstacle(pod_class, ties, cell.domain, ceilings):
                barred.append((cell, obstacle))
            elif not company or topology.has_company(company, cell.domain):
                open_cells.append(cell)
            else:
                lonely.append(cell)
        if len(open_cells) > 1:
            open_cells.sort(key=lambda cell: self._preference(pod_class, ties, cell))
        same_host = [group for group in company if group.partition.by_host]
        led = [group for group in rules.affinity if group not in company]
        # The first of a group decides where the others must go, so it should start where they all have a way in.
        leading = led and self.left[pod_class] > 1 and any(cell.colocated for cell in open_cells)
        for cell in open_cells:
            if len(cell.state_nodes) and not (leading and not cell.colocated):
                at_least = self.left[pod_class] if leading and any(group.partition.by_host for group in led) else 1
                if self._seat(pod_class, ties, cell, 1, same_host, at_least):
                    return True
        for cell in open_cells:
            if cell.colocated and not same_host:
                self._buy(pod_class, ties, cell, cell.colocated, 1)
                return True
        if company and self._follow(pod_class, ties, open_cells, lonely, same_host):
            return True
        barred = [(cell, (same_host or company)[0]) for cell in open_cells + lonely if company] + barred
        self.obstacles[pod_class] = [(cell.allowed, group) for cell, group in barred if cell.allowed and cell.colocated]
        return False

    def _follow(
        self, pod_class: PodClass, ties: Ties, open_cells: list[_Cell], lonely: list[_Cell], same_host: list[Group]
    ) -> bool:
        """Finds company on a new node: a DaemonSet's pod, or pods of this plan."""
        if self.colocations is None:
            return False
        for cell in open_cells + lonely if pod_class.rules.brings_company else ():
            if cell.allowed and pod_class.rules.brings_company:
                allowed = self._context.offerings.offering_set(cell.allowed.bits & pod_class.rules.brings_company.bits)
                if colocated := self.colocations.single(pod_class, allowed, ties.shares):
                    self._buy(pod_class, ties, cell, colocated, 1)
                    return True
        for cell in open_cells if same_host else ():
            if cell.allowed and self.colocations.join(pod_class, cell.allowed, ties.shares, same_host):
                self._record(pod_class, ties, cell, ON_NEW_NODES, 1)
                return True
        return False

    def _preference(self, pod_class: PodClass, ties: Ties, cell: _Cell) -> tuple[object, ...]:
        # In a zone that this plan uses anyway, the pod can share a node.
        crowding = self.topology.crowding(pod_class, ties, cell.domain)
        state_nodes = sum(partition.hosts_in[domain] for partition, domain in cell.domain.items() if domain >= 0)
        return (
            cell.rank[0],
            crowding,
            cell.rank[1],
            not self._bought_in[cell.zone],
            state_nodes,
            self._bought_in[cell.zone],
        )

    def _seat(
        self, pod_class: PodClass, ties: Ties, cell: _Cell, most: int, company: Sequence[Group] = (), at_least: int = 1
    ) -> bool:
        """Puts up to `most` on the cell's next host that can take `at_least`."""
        requests = pod_class.shape.requests.items()
        for place in range(cell.next_host, len(cell.state_nodes)):
            state_node = int(cell.state_nodes[place])
            count = self.topology.host_allows(pod_class, ties, state_node, company)
            for resource, amount in requests:
                count = min(count, int(self._free[resource][state_node] // amount))
            if count >= at_least:
                count = min(count, most)
                for resource, amount in requests:
                    self._free[resource][state_node] -= amount * count
                self.on_hosts[pod_class, state_node] += count
                self._record(pod_class, ties, cell, state_node, count)
                return True
            if at_least == 1:
                cell.next_host = place + 1
        return False

    def _buy(self, pod_class: PodClass, ties: Ties, cell: _Cell, colocated: ColocatedPods, count: int) -> None:
        colocated.count += count
        self._bought_in[cell.zone] += count
        self._record(pod_class, ties, cell, ON_NEW_NODES, count)

    def _record(self, pod_class: PodClass, ties: Ties, cell: _Cell, state_node: int, count: int) -> None:
        self.left[pod_class] -= count
        self.topology.record(ties, cell.domain, state_node, count)


_NO_HOSTS: Ints = np.zeros(0, np.int64)
