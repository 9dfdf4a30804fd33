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
    hosts: Ints
    allowed: OfferingSet | None = None
    parcel: ColocatedPods | None = None
    rank: tuple[int, float] = (0, 0)
    zone: str = ""
    next_host: int = 0


class Placement:
    def __init__(
        self,
        setup: SchedulingContext,
        market: OfferingSelector | None,
        request: PlanRequest,
        wanted: Mapping[PodClass, int],
        more_domains: Mapping[Partition, set[int]],
    ) -> None:
        """Without a market, only existing room is used."""
        self._setup, self._market, table = setup, market, setup.table
        gone = [table.index[name] for name in request.without if name in table.index]
        self._open = np.ones(len(table.hosts), bool)
        self._open[gone + [table.index[name] for name in request.closed if name in table.index]] = False
        self._free: dict[str, Floats] = {}
        self._bought_in: Counter[str] = Counter()
        self.topology = Topology(setup, list(wanted), gone, more_domains)
        self.parcels = Colocations(market) if market else None
        self.on_hosts: Counter[tuple[PodClass, int]] = Counter()
        self.left = dict(wanted)
        self.obstacles: dict[PodClass, list[tuple[OfferingSet, Group]]] = {}  # what bars each set of its offerings
        # A pod that waits for company or for a spread to even out may get it from a later class.
        waiting = list(wanted)
        while progress := [demand for demand in waiting if self._place(demand)]:
            waiting = [demand for demand in waiting if self.left[demand] and demand.rules.groups()]
            if len(progress) == 1 and waiting == progress:
                break

    def _place(self, demand: PodClass) -> bool:
        before, ties = self.left[demand], self.topology.ties(demand)
        cells = self._cells(demand, ties)
        if not ties.partitions and not demand.rules.drawn_to:
            for cell in cells:
                while self.left[demand] and self._seat(demand, ties, cell, self.left[demand]):
                    pass
                if cell.parcel and self.left[demand]:
                    self._buy(demand, ties, cell, cell.parcel, self.left[demand])
        else:
            while self.left[demand] and self._place_one(demand, ties, cells):
                pass
        return self.left[demand] < before

    def _cells(self, demand: PodClass, ties: Ties) -> list[_Cell]:
        hosts, market = self._hosts_with_room(demand), self._market
        if not ties.partitions:
            cells = {0: _Cell({}, hosts)}
            choices = {0: demand.rules.offerings}
        else:
            layout = self._setup.cells(ties.partitions)
            of_host = layout.of_host[hosts]
            cells = {number: _Cell(domain, hosts[of_host == number]) for number, domain in enumerate(layout.domains)}
            choices = self._setup.cell_choices(ties.partitions, demand.rules.offerings) if market else {}
        if market and self.parcels and demand.shape.priority >= self._setup.policy.min_priority:
            for number, allowed in choices.items():
                cell = cells[number]
                cell.allowed, cell.parcel = allowed, self.parcels.single(demand, allowed, ties.shares)
                if cell.parcel:
                    weight, rate, cell.zone = market.facts(cell.parcel.purchase.choice)
                    cell.rank = -weight, rate
        return [cell for cell in cells.values() if cell.parcel or len(cell.hosts)]

    def _hosts_with_room(self, demand: PodClass) -> Ints:
        table = self._setup.table
        if not table.hosts:
            return _NO_HOSTS
        fits = demand.rules.hosts & self._open
        for resource, amount in demand.shape.requests.items():
            if resource not in self._free:
                self._free[resource] = table.free(resource).copy()
            fits &= self._free[resource] >= amount
        for name in demand.avoid:
            if name in table.index:
                fits[table.index[name]] = False
        return fits.nonzero()[0]

    def _place_one(self, demand: PodClass, ties: Ties, cells: Sequence[_Cell]) -> bool:
        topology, rules = self.topology, demand.rules
        ceilings, company = topology.ceilings(demand), topology.company(demand)
        open_cells, lonely, barred = [], [], []
        for cell in cells:
            if obstacle := topology.obstacle(demand, ties, cell.domain, ceilings):
                barred.append((cell, obstacle))
            elif not company or topology.has_company(company, cell.domain):
                open_cells.append(cell)
            else:
                lonely.append(cell)
        if len(open_cells) > 1:
            open_cells.sort(key=lambda cell: self._preference(demand, ties, cell))
        same_host = [group for group in company if group.partition.by_host]
        led = [group for group in rules.drawn_to if group not in company]
        # The first of a group decides where the others must go, so it should start where they all have a way in.
        leading = led and self.left[demand] > 1 and any(cell.parcel for cell in open_cells)
        for cell in open_cells:
            if len(cell.hosts) and not (leading and not cell.parcel):
                at_least = self.left[demand] if leading and any(group.partition.by_host for group in led) else 1
                if self._seat(demand, ties, cell, 1, same_host, at_least):
                    return True
        for cell in open_cells:
            if cell.parcel and not same_host:
                self._buy(demand, ties, cell, cell.parcel, 1)
                return True
        if company and self._follow(demand, ties, open_cells, lonely, same_host):
            return True
        barred = [(cell, (same_host or company)[0]) for cell in open_cells + lonely if company] + barred
        self.obstacles[demand] = [(cell.allowed, group) for cell, group in barred if cell.allowed and cell.parcel]
        return False

    def _follow(
        self, demand: PodClass, ties: Ties, open_cells: list[_Cell], lonely: list[_Cell], same_host: list[Group]
    ) -> bool:
        """Finds company on a new node: a DaemonSet's pod, or pods of this plan."""
        if self.parcels is None:
            return False
        for cell in open_cells + lonely if demand.rules.brings_company else ():
            if cell.allowed and demand.rules.brings_company:
                allowed = self._setup.offerings.choice(cell.allowed.bits & demand.rules.brings_company.bits)
                if parcel := self.parcels.single(demand, allowed, ties.shares):
                    self._buy(demand, ties, cell, parcel, 1)
                    return True
        for cell in open_cells if same_host else ():
            if cell.allowed and self.parcels.join(demand, cell.allowed, ties.shares, same_host):
                self._record(demand, ties, cell, ON_NEW_NODES, 1)
                return True
        return False

    def _preference(self, demand: PodClass, ties: Ties, cell: _Cell) -> tuple[object, ...]:
        # In a zone that this plan uses anyway, the pod can share a node.
        crowding = self.topology.crowding(demand, ties, cell.domain)
        hosts = sum(partition.hosts_in[domain] for partition, domain in cell.domain.items() if domain >= 0)
        return cell.rank[0], crowding, cell.rank[1], not self._bought_in[cell.zone], hosts, self._bought_in[cell.zone]

    def _seat(
        self, demand: PodClass, ties: Ties, cell: _Cell, most: int, company: Sequence[Group] = (), at_least: int = 1
    ) -> bool:
        """Puts up to `most` on the cell's next host that can take `at_least`."""
        requests = demand.shape.requests.items()
        for place in range(cell.next_host, len(cell.hosts)):
            host = int(cell.hosts[place])
            count = self.topology.host_allows(demand, ties, host, company)
            for resource, amount in requests:
                count = min(count, int(self._free[resource][host] // amount))
            if count >= at_least:
                count = min(count, most)
                for resource, amount in requests:
                    self._free[resource][host] -= amount * count
                self.on_hosts[demand, host] += count
                self._record(demand, ties, cell, host, count)
                return True
            if at_least == 1:
                cell.next_host = place + 1
        return False

    def _buy(self, demand: PodClass, ties: Ties, cell: _Cell, parcel: ColocatedPods, count: int) -> None:
        parcel.count += count
        self._bought_in[cell.zone] += count
        self._record(demand, ties, cell, ON_NEW_NODES, count)

    def _record(self, demand: PodClass, ties: Ties, cell: _Cell, host: int, count: int) -> None:
        self.left[demand] -= count
        self.topology.record(ties, cell.domain, host, count)


_NO_HOSTS: Ints = np.zeros(0, np.int64)
