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
from tidepack.planning.scheduling.groups import Partition, TopologyGroup
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass
from tidepack.planning.scheduling.topology import ON_NEW_NODES, Relations, Topology


@dataclass(slots=True)
class _Location:
    """One combination of domains, with what it can offer a class."""

    domain: Mapping[Partition, int]
    state_nodes: Ints
    allowed: OfferingSet | None = None
    colocated: ColocatedPods | None = None
    rank: tuple[int, float] = (0, 0)
    zone: str = ""
    next_node: int = 0


class Placement:
    def __init__(
        self,
        context: SchedulingContext,
        selector: OfferingSelector | None,
        request: PlanRequest,
        wanted: Mapping[PodClass, int],
        expected_domains: Mapping[Partition, set[int]],
    ) -> None:
        """Without a market, only existing room is used."""
        self._context, self._selector, table = context, selector, context.table
        removed = [table.index[name] for name in request.without if name in table.index]
        self._open = np.ones(len(table.state_nodes), bool)
        self._open[removed + [table.index[name] for name in request.closed if name in table.index]] = False
        self._free: dict[str, Floats] = {}
        self._bought_in: Counter[str] = Counter()
        self.topology = Topology(context, list(wanted), removed, expected_domains)
        self.colocations = Colocations(selector) if selector else None
        self.on_existing: Counter[tuple[PodClass, int]] = Counter()
        self.left = dict(wanted)
        self.obstacles: dict[
            PodClass, list[tuple[OfferingSet, TopologyGroup]]
        ] = {}  # what bars each set of its offerings
        # A pod that waits for company or for a spread to even out may get it from a later class.
        waiting = list(wanted)
        while progress := [pod_class for pod_class in waiting if self._place(pod_class)]:
            waiting = [pod_class for pod_class in waiting if self.left[pod_class] and pod_class.rules.groups()]
            if len(progress) == 1 and waiting == progress:
                break

    def _place(self, pod_class: PodClass) -> bool:
        before, relations = self.left[pod_class], self.topology.relations(pod_class)
        locations = self._locations(pod_class, relations)
        if not relations.partitions and not pod_class.rules.affinity:
            for location in locations:
                while self.left[pod_class] and self._use_existing(pod_class, relations, location, self.left[pod_class]):
                    pass
                if location.colocated and self.left[pod_class]:
                    self._buy(pod_class, relations, location, location.colocated, self.left[pod_class])
        else:
            while self.left[pod_class] and self._place_one(pod_class, relations, locations):
                pass
        return self.left[pod_class] < before

    def _locations(self, pod_class: PodClass, relations: Relations) -> list[_Location]:
        state_nodes, selector = self._nodes_with_room(pod_class), self._selector
        if not relations.partitions:
            locations = {0: _Location({}, state_nodes)}
            offering_sets = {0: pod_class.rules.offerings}
        else:
            layout = self._context.topology_index.locations(relations.partitions)
            of_node = layout.of_node[state_nodes]
            locations = {
                number: _Location(domain, state_nodes[of_node == number])
                for number, domain in enumerate(layout.domains)
            }
            offering_sets = (
                self._context.topology_index.offerings_by_location(relations.partitions, pod_class.rules.offerings)
                if selector
                else {}
            )
        if selector and self.colocations and pod_class.shape.priority >= self._context.policy.min_priority:
            for number, allowed in offering_sets.items():
                location = locations[number]
                location.allowed, location.colocated = (
                    allowed,
                    self.colocations.single(pod_class, allowed, relations.rule_usage),
                )
                if location.colocated:
                    weight, rate, location.zone = selector.summary(location.colocated.purchase.offering_set)
                    location.rank = -weight, rate
        return [location for location in locations.values() if location.colocated or len(location.state_nodes)]

    def _nodes_with_room(self, pod_class: PodClass) -> Ints:
        table = self._context.table
        if not table.state_nodes:
            return _NO_NODES
        fits = pod_class.rules.existing_nodes & self._open
        for resource, amount in pod_class.shape.requests.items():
            if resource not in self._free:
                self._free[resource] = table.free(resource).copy()
            fits &= self._free[resource] >= amount
        for name in pod_class.avoid:
            if name in table.index:
                fits[table.index[name]] = False
        return fits.nonzero()[0]

    def _place_one(self, pod_class: PodClass, relations: Relations, locations: Sequence[_Location]) -> bool:
        topology, rules = self.topology, pod_class.rules
        ceilings, affinity_groups = topology.ceilings(pod_class), topology.affinity_groups(pod_class)
        open_locations, unmatched, barred = [], [], []
        for location in locations:
            if obstacle := topology.obstacle(pod_class, relations, location.domain, ceilings):
                barred.append((location, obstacle))
            elif not affinity_groups or topology.meets_affinity(affinity_groups, location.domain):
                open_locations.append(location)
            else:
                unmatched.append(location)
        if len(open_locations) > 1:
            open_locations.sort(key=lambda location: self._preference(pod_class, relations, location))
        same_node = [group for group in affinity_groups if group.partition.by_hostname]
        led = [group for group in rules.affinity if group not in affinity_groups]
        # The first of a group decides where the others must go, so it should start where they all have a way in.
        leading = led and self.left[pod_class] > 1 and any(location.colocated for location in open_locations)
        for location in open_locations:
            if len(location.state_nodes) and not (leading and not location.colocated):
                at_least = self.left[pod_class] if leading and any(group.partition.by_hostname for group in led) else 1
                if self._use_existing(pod_class, relations, location, 1, same_node, at_least):
                    return True
        for location in open_locations:
            if location.colocated and not same_node:
                self._buy(pod_class, relations, location, location.colocated, 1)
                return True
        if affinity_groups and self._meet_affinity_on_new_node(
            pod_class, relations, open_locations, unmatched, same_node
        ):
            return True
        barred = [
            (location, (same_node or affinity_groups)[0]) for location in open_locations + unmatched if affinity_groups
        ] + barred
        self.obstacles[pod_class] = [
            (location.allowed, group) for location, group in barred if location.allowed and location.colocated
        ]
        return False

    def _meet_affinity_on_new_node(
        self,
        pod_class: PodClass,
        relations: Relations,
        open_locations: list[_Location],
        unmatched: list[_Location],
        same_node: list[TopologyGroup],
    ) -> bool:
        """Finds company on a new node: a DaemonSet's pod, or pods of this plan."""
        if self.colocations is None:
            return False
        for location in open_locations + unmatched if pod_class.rules.affinity_met_by_daemon else ():
            if location.allowed and pod_class.rules.affinity_met_by_daemon:
                allowed = self._context.offerings.offering_set(
                    location.allowed.bits & pod_class.rules.affinity_met_by_daemon.bits
                )
                if colocated := self.colocations.single(pod_class, allowed, relations.rule_usage):
                    self._buy(pod_class, relations, location, colocated, 1)
                    return True
        for location in open_locations if same_node else ():
            if location.allowed and self.colocations.join(pod_class, location.allowed, relations.rule_usage, same_node):
                self._record(pod_class, relations, location, ON_NEW_NODES, 1)
                return True
        return False

    def _preference(self, pod_class: PodClass, relations: Relations, location: _Location) -> tuple[object, ...]:
        # In a zone that this plan uses anyway, the pod can share a node.
        crowding = self.topology.crowding(pod_class, relations, location.domain)
        state_nodes = sum(partition.nodes_in[domain] for partition, domain in location.domain.items() if domain >= 0)
        return (
            location.rank[0],
            crowding,
            location.rank[1],
            not self._bought_in[location.zone],
            state_nodes,
            self._bought_in[location.zone],
        )

    def _use_existing(
        self,
        pod_class: PodClass,
        relations: Relations,
        location: _Location,
        most: int,
        affinity_groups: Sequence[TopologyGroup] = (),
        at_least: int = 1,
    ) -> bool:
        """Puts up to `most` on the cell's next host that can take `at_least`."""
        requests = pod_class.shape.requests.items()
        for place in range(location.next_node, len(location.state_nodes)):
            node_index = int(location.state_nodes[place])
            count = self.topology.node_allows(pod_class, relations, node_index, affinity_groups)
            for resource, amount in requests:
                count = min(count, int(self._free[resource][node_index] // amount))
            if count >= at_least:
                count = min(count, most)
                for resource, amount in requests:
                    self._free[resource][node_index] -= amount * count
                self.on_existing[pod_class, node_index] += count
                self._record(pod_class, relations, location, node_index, count)
                return True
            if at_least == 1:
                location.next_node = place + 1
        return False

    def _buy(
        self, pod_class: PodClass, relations: Relations, location: _Location, colocated: ColocatedPods, count: int
    ) -> None:
        colocated.count += count
        self._bought_in[location.zone] += count
        self._record(pod_class, relations, location, ON_NEW_NODES, count)

    def _record(
        self, pod_class: PodClass, relations: Relations, location: _Location, node_index: int, count: int
    ) -> None:
        self.left[pod_class] -= count
        self.topology.record(relations, location.domain, node_index, count)


_NO_NODES: Ints = np.zeros(0, np.int64)
