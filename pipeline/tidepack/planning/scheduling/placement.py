"""Places pods one class at a time, in an order that kube-scheduler would accept.

Each pod gets room on an existing node, or a domain for every topology key that concerns it. After that the new
nodes can be packed in any order, and only per-node rules are left for the packer.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.capacity.selector import OfferingSelector, OfferingSummary
from tidepack.planning.scheduling.colocation import ColocatedPods, Colocations
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition, TopologyGroup
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass
from tidepack.planning.scheduling.topology import ON_NEW_NODES, Topology

_NO_NODES: Ints = np.zeros(0, np.int64)
_NO_OFFERINGS = OfferingSummary(0, 0, "")


class Obstacle(NamedTuple):
    """A topology rule that kept a pod off some offerings."""

    offerings: OfferingSet
    group: TopologyGroup


@dataclass(slots=True)
class _Location:
    """One domain for each topology key that concerns a class, with the nodes that the class could use there."""

    domain: Mapping[Partition, int]
    nodes: Ints  # existing nodes with room, as rows of the node table
    next_node: int = 0  # the ones before this position can take no more
    allowed: OfferingSet | None = None
    new_node: ColocatedPods | None = None  # collects the pods that get a new node here; None if none can be launched
    summary: OfferingSummary = _NO_OFFERINGS  # of the offerings that those pods would get


class Placement:
    """Places the wanted pods when it is constructed. Without a selector, it uses existing nodes only."""

    def __init__(
        self,
        context: SchedulingContext,
        selector: OfferingSelector | None,
        request: PlanRequest,
        wanted: Mapping[PodClass, int],
        expected_domains: Mapping[Partition, set[int]],
    ) -> None:
        self.context, self.selector, table = context, selector, context.table
        removed = [table.index[name] for name in request.without if name in table.index]
        self._open = np.ones(len(table.state_nodes), bool)
        self._open[removed + [table.index[name] for name in request.closed if name in table.index]] = False
        self.free: dict[str, Floats] = {}  # by resource, what the existing nodes have left
        self.new_pods_in_zone: Counter[str] = Counter()
        self.topology = Topology(context, list(wanted), removed, expected_domains)
        self.colocations = Colocations(selector) if selector else None
        self.on_existing: Counter[tuple[PodClass, int]] = Counter()  # pods, by class and row of the node table
        self.left = dict(wanted)
        self.obstacles: dict[PodClass, list[Obstacle]] = {}
        self._place_all()

    @property
    def on_new_nodes(self) -> list[ColocatedPods]:
        return self.colocations.filled() if self.colocations else []

    def _place_all(self) -> None:
        """Makes several passes, since a later class may meet a pod's affinity or even out its spread."""
        waiting = list(self.left)
        while progress := [pod_class for pod_class in waiting if _ClassPlacer(self, pod_class).place()]:
            waiting = [pod_class for pod_class in waiting if self.left[pod_class] and pod_class.rules.groups()]
            if len(progress) == 1 and waiting == progress:
                break

    def nodes_with_room(self, pod_class: PodClass) -> Ints:
        table = self.context.table
        if not table.state_nodes:
            return _NO_NODES
        fits = pod_class.rules.existing_nodes & self._open
        for resource, amount in pod_class.shape.requests.items():
            if resource not in self.free:
                self.free[resource] = table.free(resource).copy()
            fits &= self.free[resource] >= amount
        for name in pod_class.avoid:
            if name in table.index:
                fits[table.index[name]] = False
        return fits.nonzero()[0]


class _ClassPlacer:
    """One pass over the pods that a class has left."""

    def __init__(self, placement: Placement, pod_class: PodClass) -> None:
        self._placement, self._topology, self._class = placement, placement.topology, pod_class
        self._relations = placement.topology.relations(pod_class)
        self._left = placement.left[pod_class]

    def place(self) -> bool:
        """Returns whether it placed any pod."""
        before, locations = self._left, self._locations()
        if self._relations.partitions or self._class.rules.affinity:
            while self._left and self._place_one(locations):
                pass
        else:  # no pod changes where the next may go, so they are placed in bulk
            for location in locations:
                while self._left and self._use_existing(location, self._left):
                    pass
                if location.new_node and self._left:
                    self._use_new(location, location.new_node, self._left)
        self._placement.left[self._class] = self._left
        return self._left < before

    def _locations(self) -> list[_Location]:
        placement, pod_class, partitions = self._placement, self._class, self._relations.partitions
        index, selector, colocations = placement.context.topology_index, placement.selector, placement.colocations
        nodes = placement.nodes_with_room(pod_class)
        if partitions:
            known = index.locations(partitions)
            of_node = known.of_node[nodes]
            locations = [_Location(domain, nodes[of_node == number]) for number, domain in enumerate(known.domains)]
        else:
            locations = [_Location({}, nodes)]
        if selector and colocations and pod_class.shape.priority >= placement.context.policy.min_priority:
            offerings = pod_class.rules.offerings
            by_location = index.offerings_by_location(partitions, offerings) if partitions else {0: offerings}
            for number, allowed in by_location.items():
                location = locations[number]
                location.allowed = allowed
                location.new_node = colocations.single(pod_class, allowed, self._relations.rule_usage)
                if location.new_node:
                    location.summary = selector.summary(location.new_node.purchase.offering_set)
        return [location for location in locations if location.new_node or len(location.nodes)]

    def _place_one(self, locations: Sequence[_Location]) -> bool:
        topology, pod_class = self._topology, self._class
        ceilings, to_join = topology.ceilings(pod_class), topology.affinity_groups(pod_class)
        feasible, unmatched, barred = [], [], []  # `unmatched` lack only a pod that meets the affinity
        for location in locations:
            if group := topology.obstacle(pod_class, self._relations, location.domain, ceilings):
                barred.append((location, group))
            elif not to_join or topology.meets_affinity(to_join, location.domain):
                feasible.append(location)
            else:
                unmatched.append(location)
        if len(feasible) > 1:
            feasible.sort(key=self._rank)
        same_node = [group for group in to_join if group.partition.by_hostname]
        if self._try_existing(feasible, to_join, same_node):
            return True
        if not same_node:
            for location in feasible:
                if location.new_node:
                    self._use_new(location, location.new_node, 1)
                    return True
        if to_join:
            if self._try_beside_daemon(feasible + unmatched) or (same_node and self._try_joining(feasible, same_node)):
                return True
            barred = [(location, (same_node or to_join)[0]) for location in feasible + unmatched] + barred
        self._placement.obstacles[pod_class] = [
            Obstacle(location.allowed, group) for location, group in barred if location.allowed and location.new_node
        ]
        return False

    def _try_existing(
        self, locations: Sequence[_Location], to_join: Sequence[TopologyGroup], same_node: Sequence[TopologyGroup]
    ) -> bool:
        at_least = 1
        starts = [group for group in self._class.rules.affinity if group not in to_join]
        # The first pod of an affinity group decides where the others must go, so it starts where they can follow.
        if starts and self._left > 1 and (growable := [location for location in locations if location.new_node]):
            locations = growable
            if any(group.partition.by_hostname for group in starts):
                at_least = self._left
        for location in locations:
            if len(location.nodes) and self._use_existing(location, 1, same_node, at_least):
                return True
        return False

    def _try_beside_daemon(self, locations: Sequence[_Location]) -> bool:
        """Puts the pod on a new node where a DaemonSet's pod meets its affinity."""
        placement, with_daemon = self._placement, self._class.rules.affinity_met_by_daemon
        if placement.colocations is None or with_daemon is None:
            return False
        for location in locations:
            if location.allowed:
                allowed = placement.context.offerings.offering_set(location.allowed.bits & with_daemon.bits)
                if new_node := placement.colocations.single(self._class, allowed, self._relations.rule_usage):
                    self._use_new(location, new_node, 1)
                    return True
        return False

    def _try_joining(self, locations: Sequence[_Location], groups: list[TopologyGroup]) -> bool:
        """Puts the pod on the same new node as pods of this plan that meet its affinity."""
        if (colocations := self._placement.colocations) is None:
            return False
        for location in locations:
            if location.allowed and colocations.join(self._class, location.allowed, self._relations.rule_usage, groups):
                self._record(location, ON_NEW_NODES, 1)
                return True
        return False

    def _rank(self, location: _Location) -> tuple[object, ...]:
        """The lowest rank is tried first."""
        pool_weight, price_per_cpu, zone = location.summary
        crowding = self._topology.crowding(self._class, self._relations, location.domain)
        nodes = sum(partition.nodes_in[domain] for partition, domain in location.domain.items() if domain != NO_DOMAIN)
        new_pods = self._placement.new_pods_in_zone[zone]
        needs_own_node = new_pods == 0  # in a zone that this plan uses anyway, the pod can share a node
        return -pool_weight, crowding, price_per_cpu, needs_own_node, nodes, new_pods

    def _use_existing(
        self, location: _Location, most: int, same_node: Sequence[TopologyGroup] = (), at_least: int = 1
    ) -> bool:
        """Puts up to `most` pods on the location's next existing node that could take `at_least`."""
        pod_class, free = self._class, self._placement.free
        requests = pod_class.shape.requests.items()
        for position in range(location.next_node, len(location.nodes)):
            node_index = int(location.nodes[position])
            count = self._topology.node_allows(pod_class, self._relations, node_index, same_node)
            for resource, amount in requests:
                count = min(count, int(free[resource][node_index] // amount))
            if count >= at_least:
                count = min(count, most)
                for resource, amount in requests:
                    free[resource][node_index] -= amount * count
                self._placement.on_existing[pod_class, node_index] += count
                self._record(location, node_index, count)
                return True
            if at_least == 1:
                location.next_node = position + 1
        return False

    def _use_new(self, location: _Location, new_node: ColocatedPods, count: int) -> None:
        new_node.count += count
        self._placement.new_pods_in_zone[location.summary.zone] += count
        self._record(location, ON_NEW_NODES, count)

    def _record(self, location: _Location, node_index: int, count: int) -> None:
        self._left -= count
        self._topology.record(self._relations, location.domain, node_index, count)
