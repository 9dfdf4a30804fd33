"""Places pods one class at a time, in an order that kube-scheduler would accept.

Each pod gets room on an existing node, or a domain for every topology key that concerns it. After that the new
nodes can be packed in any order, and only per-node rules are left for the packer.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.packing.problem import NO_CAP
from tidepack.planning.scheduling.colocation import ColocatedPods, Colocations
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition, TopologyGroup
from tidepack.planning.scheduling.locations import Location, find_locations
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass
from tidepack.planning.scheduling.topology import ON_NEW_NODES, Topology
from tidepack.planning.scheduling.volume_binding import Supply, VolumeLedger

_NO_NODES: Ints = np.zeros(0, np.int64)


class Obstacle(NamedTuple):
    """A topology rule that kept a pod off some offerings."""

    offerings: OfferingSet
    group: TopologyGroup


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
        self.context, self.request, table = context, request, context.table
        removed = [table.index[name] for name in request.without if name in table.index]
        self._open = np.ones(len(table.state_nodes), bool)
        self._open[removed + [table.index[name] for name in request.closed if name in table.index]] = False
        self.moving = request.moving
        self.free: dict[str, Floats] = {}  # by resource, what the existing nodes have left
        self._taken = request.taken
        self.new_pods_in_zone: Counter[str] = Counter()
        self.topology = Topology(context, request, list(wanted), removed, expected_domains)
        self.colocations = Colocations(selector) if selector else None
        self.on_existing: Counter[tuple[PodClass, int]] = Counter()  # pods, by class and row of the node table
        self.left = dict(wanted)
        self.obstacles: dict[PodClass, list[Obstacle]] = {}
        self.volumes = VolumeLedger(context.volumes)
        self.short_of_volumes: dict[PodClass, Supply] = {}
        self.hosts_are_final = False  # the plan adds no node, so a spread by hostname counts only those that exist
        self._place_all()
        if self.colocations:
            self.colocations.drop_idle_rules()

    @property
    def on_new_nodes(self) -> list[ColocatedPods]:
        return self.colocations.filled() if self.colocations else []

    def _place_all(self) -> None:
        """Once no pod can be placed, the spreads stop counting the domains and hosts that will not exist."""
        self._make_passes(list(self.left))
        if self.moving:
            return
        while narrowed := [c for c, left in self.left.items() if left and c.rules.spreads and self.topology.narrow(c)]:
            self._make_passes(narrowed)
        waiting = [pod_class for pod_class, left in self.left.items() if left]
        by_host = [pod_class for pod_class in waiting if any(cap.spread for cap in pod_class.rules.node_caps)]
        # A pod that can still drop a preference may get a node in the next round.
        if by_host and not (self.request.without or self.on_new_nodes or any(c.can_relax for c in waiting)):
            self.hosts_are_final = True
            self._make_passes(by_host)

    def _make_passes(self, waiting: list[PodClass]) -> None:
        """A later class may meet a pod's affinity or even out its spread."""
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
                self.free[resource] = table.free(resource) - self._taken.get(resource, 0)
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
        self._supplies, self._moving = pod_class.volumes.supplies, placement.moving
        self._counted = placement.topology.domains(pod_class) if pod_class.rules.spreads else []
        self._to_even_out = self._topology.to_even_out(pod_class, self._relations)
        self._floors: Sequence[int] = ()  # how far each per-node cap has risen

    def place(self) -> bool:
        """Returns whether it placed any pod."""
        placement, before = self._placement, self._left
        nodes = placement.nodes_with_room(self._class)
        locations = find_locations(placement.context, self._class, self._relations, nodes, placement.colocations)
        if placement.hosts_are_final:
            self._place_by_floors(locations, self._counted, registered=False)
        elif self._relations.partitions or self._class.rules.affinity or self._supplies:
            if self._counted or self._class.rules.node_caps:
                self._place_as_the_scheduler_would(locations)
            while self._left and self._place_one(locations, self._counted, buy=True):
                pass
        else:  # no pod changes where the next may go, so they are placed in bulk
            if self._class.rules.node_caps:
                self._place_as_the_scheduler_would(locations)
            for location in locations:
                while self._left and self._use_existing(location, self._left):
                    pass
                if location.new_node and self._left:
                    self._use_new(location, location.new_node, self._left)
        self._placement.left[self._class] = self._left
        return self._left < before

    def _place_as_the_scheduler_would(self, locations: Sequence[Location]) -> None:
        """Uses the open nodes by the domains that exist now. The scheduler will, and a node bought would stay empty."""
        rules, starting = self._class.rules, self._placement.context.table.starting
        spreads = self._counted or any(cap.spread for cap in rules.node_caps)
        if not spreads or self._placement.request.without or not any(len(location.nodes) for location in locations):
            return
        if self._topology.is_visible(self._class):
            opened = [
                replace(location, nodes=location.nodes[~np.isin(location.nodes, list(starting))])
                for location in locations
            ]
            self._place_by_floors(opened, [rule.group.partition.registered for rule in rules.spreads], registered=True)

    def _place_by_floors(self, locations: Sequence[Location], counted: list[list[int]], *, registered: bool) -> None:
        """Places pods on existing nodes only, whose spreads by hostname count those nodes alone."""
        while self._left:
            # Nodes that were at their caps can take more only once the minimum has risen.
            if (floors := self._topology.floors(self._class, registered=registered)) == self._floors:
                break
            self._floors = floors
            for location in locations:
                location.next_node = 0
            while self._left and self._place_one(locations, counted, buy=False):
                pass
        self._floors = ()

    def _place_one(self, locations: Sequence[Location], counted: list[list[int]], *, buy: bool) -> bool:
        topology, pod_class = self._topology, self._class
        if self._supplies:
            self._close_locations_without_volumes(locations)
        ceilings, to_join = topology.ceilings(pod_class, counted), topology.affinity_groups(pod_class)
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
        if not buy:
            return False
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

    def _close_locations_without_volumes(self, locations: Sequence[Location]) -> None:
        for location in locations:
            if location.allowed and not self._has_volumes(location, ON_NEW_NODES):
                location.allowed = location.new_node = None

    def _has_volumes(self, location: Location, node_index: int, *, take: bool = False) -> bool:
        """Whether each of the pod's unbound PVCs can still get a volume there."""
        placement = self._placement
        nodes = placement.context.table.state_nodes
        labels = location.new_node_labels if node_index == ON_NEW_NODES else nodes[node_index].labels
        if lacking := placement.volumes.lacking(self._supplies, labels, take=take):
            placement.short_of_volumes[self._class] = lacking
        return lacking is None

    def _try_existing(
        self, locations: Sequence[Location], to_join: Sequence[TopologyGroup], same_node: Sequence[TopologyGroup]
    ) -> bool:
        at_least = 1
        starts = [group for group in self._class.rules.affinity if group not in to_join]
        # The first pod of an affinity group decides where the others must go, so it starts where they can follow.
        if starts and self._left > 1 and (growable := [location for location in locations if location.new_node]):
            locations = growable
            if any(group.partition.by_hostname for group in starts):
                at_least = self._left
        if self._class.volumes.company and any(group.partition.by_hostname for group in starts):
            if any(self._use_existing(self._with_room_for_company(location), 1, same_node) for location in locations):
                return True
            if any(location.new_node for location in locations):
                return False
        for location in locations:
            if len(location.nodes) and self._use_existing(location, 1, same_node, at_least):
                return True
        return False

    def _with_room_for_company(self, location: Location) -> Location:
        placement, nodes = self._placement, location.nodes
        for resource, amount in self._class.volumes.company:
            nodes = nodes[placement.free.get(resource, placement.context.table.free(resource))[nodes] >= amount]
        return replace(location, nodes=nodes, next_node=0)

    def _try_beside_daemon(self, locations: Sequence[Location]) -> bool:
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

    def _try_joining(self, locations: Sequence[Location], groups: list[TopologyGroup]) -> bool:
        """Puts the pod on the same new node as pods of this plan that meet its affinity."""
        if (colocations := self._placement.colocations) is None:
            return False
        for location in locations:
            if location.allowed and colocations.join(self._class, location.allowed, self._relations.rule_usage, groups):
                self._record(location, ON_NEW_NODES, 1)
                return True
        return False

    def _rank(self, location: Location) -> tuple[object, ...]:
        """The lowest rank is tried first."""
        pool_weight, price_per_cpu, zone = location.summary
        domain, crowding, nodes = location.domain, 0, 0
        if not (self._moving and self._class.loosened):
            for partition, counts in self._to_even_out:
                crowding += counts.get(domain[partition], 0)
        if self._moving:  # it need not spread the pods over more domains than they are, which could take more nodes
            for number, rule in enumerate(self._class.rules.spreads):
                if domain[rule.group.partition] not in self._counted[number]:
                    crowding = NO_CAP
        for partition, number in domain.items():
            if number != NO_DOMAIN:
                nodes += partition.nodes_in[number]
        new_pods = self._placement.new_pods_in_zone[zone]
        needs_own_node = new_pods == 0  # in a zone that this plan uses anyway, the pod can share a node
        return -pool_weight, crowding, price_per_cpu, needs_own_node, nodes, new_pods

    def _use_existing(
        self, location: Location, most: int, same_node: Sequence[TopologyGroup] = (), at_least: int = 1
    ) -> bool:
        """Puts up to `most` pods on the location's next existing node that could take `at_least`."""
        pod_class, free = self._class, self._placement.free
        requests = pod_class.shape.requests.items()
        for position in range(location.next_node, len(location.nodes)):
            node_index = int(location.nodes[position])
            count = self._topology.node_allows(pod_class, self._relations, node_index, same_node, self._floors)
            for resource, amount in requests:
                count = min(count, int(free[resource][node_index] // amount))
            if count >= at_least and (not self._supplies or self._has_volumes(location, node_index)):
                count = min(count, most)
                for resource, amount in requests:
                    free[resource][node_index] -= amount * count
                self._placement.on_existing[pod_class, node_index] += count
                self._record(location, node_index, count)
                return True
            if at_least == 1:
                location.next_node = position + 1
        return False

    def _use_new(self, location: Location, new_node: ColocatedPods, count: int) -> None:
        new_node.count += count
        self._placement.new_pods_in_zone[location.summary.zone] += count
        self._record(location, ON_NEW_NODES, count)

    def _record(self, location: Location, node_index: int, count: int) -> None:
        self._left -= count
        if self._supplies:
            self._has_volumes(location, node_index, take=True)
        self._topology.record(self._relations, location.domain, node_index, count)
