"""The catalog compiled for a set of pools: every offering, as arrays. Built once and shared by many plans."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.burstable import burstable
from tidepack.model.catalog import ANY, Catalog, InstanceType, Offering, UnavailableOffering
from tidepack.model.image_support import unsupported
from tidepack.model.kubelet import Machine
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.observations import Observations
from tidepack.model.pods import PodShape
from tidepack.model.resources import CPU, NODES, PODS, PRICE, Resources, available, is_optional, summed
from tidepack.model.taints import Toleration, untolerated
from tidepack.planning.arrays import Bits, Floats, Ints, frontier
from tidepack.planning.capacity.class_rules import supported_types
from tidepack.planning.capacity.credits import Credits
from tidepack.planning.capacity.metal import avoidable_metal, unasked_metal
from tidepack.planning.capacity.overlays import overlaid_machines, overlaid_prices
from tidepack.planning.capacity.packing_cache import PackingCache
from tidepack.planning.capacity.targets import LaunchTarget, Variant, targets, type_requirements
from tidepack.planning.label_table import Column, LabelTable
from tidepack.state.snapshot import Snapshot

_NOT_COMPUTED, _NO_IMAGE = -2, -1
_SET_AFTER_LAUNCH = (keys.HOSTNAME, keys.NODE_NAME, keys.REGISTERED, keys.INITIALIZED)


class CatalogPrices(NamedTuple):
    """The instance types that are sold in one zone and capacity type."""

    types: Ints  # positions in the catalog
    price: Floats


class CompiledCatalog:
    """The parts of the catalog that do not depend on the pools."""

    def __init__(self, catalog: Catalog) -> None:
        self.id, self.types = catalog.id, catalog.types
        self.named = {instance_type.name: instance_type for instance_type in catalog.types}
        self.type_labels = [instance_type.labels() for instance_type in catalog.types]
        self.labels = LabelTable.of(self.type_labels)
        self.zones = sorted({zone for instance_type in catalog.types for zone in instance_type.zones})
        self.position = {instance_type.name: number for number, instance_type in enumerate(catalog.types)}
        self.metal = avoidable_metal(catalog.types)
        self.burstable = [burstable(instance_type.name) for instance_type in catalog.types]
        self._prices: dict[tuple[str, str], CatalogPrices] = {}

    def prices(self, zone: str, capacity_type: str) -> CatalogPrices:
        if (zone, capacity_type) not in self._prices:
            found = (instance_type.offering(zone, capacity_type) for instance_type in self.types)
            sold = {number: offering.price for number, offering in enumerate(found) if offering}
            self._prices[zone, capacity_type] = CatalogPrices(
                np.array(list(sold), np.int64), np.array(list(sold.values()), float)
            )
        return self._prices[zone, capacity_type]

    def sold_in(self, target: LaunchTarget) -> CatalogPrices:
        """A reservation has one type, which is paid for. It needs no list price, as some types are sold only so."""
        if not target.reserved_type:
            return self.prices(target.zone, target.capacity_type)
        known = [self.position[target.reserved_type]] if target.reserved_type in self.position else []
        return CatalogPrices(np.array(known, np.int64), np.zeros(len(known)))


def predict_machine(
    instance_type: InstanceType,
    node_class: NodeClass,
    resolved: ResolvedNodeClass | None,
    reserved_enis: int,
    observations: Observations | None = None,
) -> Machine | None:
    """Predicts the capacity and allocatable of a node of this type. Returns None if the class has no image for it."""
    image = resolved and resolved.image_for(instance_type.arch, instance_type.image_variant)
    if resolved and not image:
        return None
    return (observations or Observations(node_class)).machine(instance_type, image.id if image else "", reserved_enis)


@dataclass(eq=False)
class OfferingSet:
    """A set of offerings. Equal sets are one object, so it can key a cache."""

    number: int
    bits: Bits
    # By list of resources, the room of the offerings that no other one in the set contains.
    largest: dict[tuple[str, ...], list[list[float]]] = field(default_factory=dict)


class Offerings:
    """Every offering of every pool. An offering is known by its row number in these arrays.

    `type` and `target` give each row's position in the catalog and in `targets`.
    """

    def __init__(
        self,
        compiled: CompiledCatalog,
        snapshot: Snapshot,
        variants: Mapping[str, Sequence[Variant]],
        reserved_enis: int,
        whole: "Offerings | None" = None,
    ) -> None:
        """`whole` has the offerings of more pools of the same snapshot, and lends the machines that it predicted."""
        self.catalog = compiled
        self.variants = variants  # of all the cluster's pools
        self._predicted: dict[tuple[str, str], Machine | None] = whole._predicted if whole else {}
        self.targets: list[LaunchTarget] = []
        self.unsupported: dict[str, dict[int, str]] = {}  # by node class and type, why its image cannot run the type
        self._machines: list[Machine] = []
        self._observations = {name: Observations(found) for name, found in snapshot.node_classes.items()}
        machines_of_class: dict[str, Ints] = {}  # each instance type's position in `_machines`
        types, machines, prices = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], [np.zeros(0)]
        for pool in snapshot.pools:
            allowed = compiled.labels.matching(type_requirements(pool))
            position = machines_of_class.setdefault(pool.node_class, np.full(len(compiled.types), _NOT_COMPUTED))
            for variant in variants[pool.name]:
                for target in targets(pool, variant, snapshot, compiled.zones):
                    sold, price = compiled.sold_in(target)
                    supported = supported_types(compiled.types, target.node_class, target.labels)[sold]
                    sold, price = sold[supported], price[supported]
                    for number in sold[allowed[sold] & (position[sold] == _NOT_COMPUTED)].tolist():
                        position[number] = self._add_machine(compiled.types[number], target, reserved_enis)
                    if (offered := allowed[sold] & (position[sold] != _NO_IMAGE)).any():
                        self.targets.append(target)
                        types.append(sold[offered])
                        machines.append(position[sold[offered]])
                        prices.append(price[offered])
        self.type: Ints = np.concatenate(types)
        self.price: Floats = np.concatenate(prices)  # $/h as billed
        self.target: Ints = np.repeat(np.arange(len(self.targets)), [len(offered) for offered in types[1:]])
        self._machine: Ints = np.concatenate(machines)
        self._target_labels = LabelTable.of([target.labels for target in self.targets])
        self.labels = LabelTable(len(self.type), self._column)
        self.daemons = [(daemon, self._running(daemon)) for daemon in snapshot.daemons]  # and where each runs
        self.list_price = self.price  # before NodeOverlays
        self.price = overlaid_prices(self, snapshot.overlays)
        self._machine = overlaid_machines(self, snapshot.overlays, self._machines, self._machine)
        self._room: dict[str, Floats] = {}
        self._capacity: dict[str, Floats] = {}
        self.offering_sets: dict[bytes, OfferingSet] = {}
        self.packings = PackingCache()

    def _add_machine(self, instance_type: InstanceType, target: LaunchTarget, reserved_enis: int) -> int:
        resolved = target.resolved
        image = resolved.image_for(instance_type.arch, instance_type.image_variant) if resolved else None
        if why := unsupported(target.node_class.spec, instance_type.name, image):
            self.unsupported.setdefault(target.pool.node_class, {})[self.catalog.position[instance_type.name]] = why
            return _NO_IMAGE
        observations = self._observations[target.pool.node_class]
        if (key := (target.pool.node_class, instance_type.name)) not in self._predicted:
            self._predicted[key] = predict_machine(
                instance_type, target.node_class, resolved, reserved_enis, observations
            )
        if (found := self._predicted[key]) is None:
            return _NO_IMAGE
        self._machines.append(found)
        return len(self._machines) - 1

    def _column(self, key: str) -> Column:
        """A label comes from the launch target if any target has it, and from the instance type otherwise."""
        codes, values = self._target_labels.column(key)
        if any(value is not None for value in values):
            return Column(codes[self.target], values)
        codes, values = self.catalog.labels.column(key)
        return Column(codes[self.type], values)

    def by_target(self, flags: Iterable[bool]) -> Bits:
        """Expands one flag for each launch target into one for each offering."""
        return np.array(list(flags), bool)[self.target]

    def in_pool(self, pool: str) -> Bits:
        return self.by_target(target.pool.name == pool for target in self.targets)

    def tolerated(self, tolerations: Sequence[Toleration], *, soft: bool = False) -> Bits:
        return self.by_target(not untolerated(target.pool.taints, tolerations, soft=soft) for target in self.targets)

    def _running(self, daemon: PodShape) -> Bits:
        """The offerings on whose nodes the DaemonSet controller would create this pod."""
        return self.tolerated(daemon.tolerations) & self.labels.satisfying(daemon.node_affinity)

    def covered_by(self, unavailable: UnavailableOffering) -> Bits:
        covered = self.by_target(
            unavailable.zone in (ANY, target.zone)
            and unavailable.capacity_type in (ANY, target.capacity_type)
            and unavailable.pool in (ANY, target.pool.name)
            for target in self.targets
        )
        if unavailable.instance_type != ANY:
            codes, names = self.labels.column(keys.INSTANCE_TYPE)
            covered &= codes == (names.index(unavailable.instance_type) if unavailable.instance_type in names else -1)
        return covered

    @cached_property
    def weight(self) -> Ints:
        return np.array([target.pool.weight for target in self.targets], np.int64)[self.target]

    @cached_property
    def spot(self) -> Bits:
        return self.by_target(target.capacity_type == keys.SPOT for target in self.targets)

    @cached_property
    def reservation_ids(self) -> list[str]:
        """The capacity reservations that some pool may launch into."""
        return sorted({target.labels[keys.RESERVATION_ID] for target in self.targets if target.reserved_type})

    @cached_property
    def reservation(self) -> Ints:
        """Each offering's position in `reservation_ids`, or -1."""
        ids = self.reservation_ids
        own = [ids.index(t.labels[keys.RESERVATION_ID]) if t.reserved_type else -1 for t in self.targets]
        return np.array(own, np.int64)[self.target]

    @cached_property
    def reserved(self) -> Bits:
        return self.reservation >= 0

    @cached_property
    def on_demand_price(self) -> Floats:
        return np.array([found.on_demand_price or 0 for found in self.catalog.types], float)[self.type]

    @cached_property
    def last_resort(self) -> Bits:
        """Offerings that are launched only for pods which no other one can take."""
        return unasked_metal(self.catalog.metal[self.type], self.target, self.targets) & ~self.reserved

    @cached_property
    def credits(self) -> Credits:
        daemon_cpu = np.zeros(len(self.type))
        for daemon, runs in self.daemons:
            daemon_cpu += np.where(runs, daemon.requests.get(CPU, 0), 0)
        return Credits(self.catalog.burstable, self.type, daemon_cpu)

    def room(self, resource: str) -> Floats:
        """What each offering has for pods: its allocatable, less what DaemonSets take."""
        if resource not in self._room:
            room = np.array([available(found.allocatable, resource) for found in self._machines], float)[self._machine]
            for daemon, runs in self.daemons:
                room -= np.where(runs, float(daemon.requests.get(resource, 0)), 0)
            # A DaemonSet that asks for a device which the node lacks gets it from a plugin, or stays pending there.
            self._room[resource] = room.clip(min=0) if is_optional(resource) else room
        return self._room[resource]

    def rooms(self, resources: Iterable[str]) -> Floats:
        return np.column_stack([self.room(resource) for resource in resources])

    def capacity(self, resource: str) -> Floats:
        """How much of the resource a node of each offering counts against a limit."""
        if resource not in self._capacity:
            if resource == PRICE:
                self._capacity[resource] = np.round(self.list_price * 1e6)  # in millionths of a dollar an hour
            elif resource == NODES:
                self._capacity[resource] = np.ones(len(self.type))
            else:
                amounts = [found.capacity.get(resource, 0) for found in self._machines]
                self._capacity[resource] = np.array(amounts, float)[self._machine]
        return self._capacity[resource]

    @cached_property
    def kubelet_starts(self) -> Bits:
        """Offerings whose kubelet can run any pod at all."""
        return np.array([found.allocatable[PODS] > 0 for found in self._machines], bool)[self._machine]

    @cached_property
    def viable(self) -> Bits:
        """Offerings that hold their own DaemonSets."""
        return self.holding(dict.fromkeys(summed(daemon.requests for daemon, _ in self.daemons), 0))

    def holding(self, requests: Mapping[str, int]) -> Bits:
        """The offerings that have room for these requests."""
        holds = np.ones(len(self.type), bool)
        for resource, amount in requests.items():
            holds &= self.room(resource) >= amount
        return holds

    def offering_set(self, bits: Bits) -> OfferingSet:
        key = np.packbits(bits).tobytes()
        if key not in self.offering_sets:
            self.offering_sets[key] = OfferingSet(len(self.offering_sets), bits)
        return self.offering_sets[key]

    def any_holds(self, offering_set: OfferingSet, requests: Mapping[str, int]) -> bool:
        """Whether any offering of the set has room for these requests."""
        resources = tuple(requests)
        if resources not in offering_set.largest:
            room = self.rooms(resources)[offering_set.bits]
            offering_set.largest[resources] = room[frontier(room, np.zeros(len(room)))].tolist()
        amounts = requests.values()
        return any(all(map(float.__ge__, room, amounts)) for room in offering_set.largest[resources])

    def target_of(self, offering: int) -> LaunchTarget:
        return self.targets[int(self.target[offering])]

    def type_of(self, offering: int) -> InstanceType:
        return self.catalog.types[int(self.type[offering])]

    def offering_of(self, offering: int) -> Offering:
        target = self.target_of(offering)
        return Offering(self.type_of(offering).name, target.zone, target.capacity_type, float(self.price[offering]))

    def machine_of(self, offering: int) -> Machine:
        return self._machines[int(self._machine[offering])]

    def labels_of(self, offering: int) -> dict[str, str]:
        target = self.target_of(offering)
        labels = self.catalog.type_labels[int(self.type[offering])] | dict(target.labels)
        return {k: v for k, v in labels.items() if k not in _SET_AFTER_LAUNCH and k not in target.late_labels}

    def daemons_of(self, offering: int) -> list[PodShape]:
        return [daemon for daemon, runs in self.daemons if runs[offering]]

    def overhead_of(self, offering: int) -> Resources:
        """What the DaemonSets request on a node of this offering."""
        return summed(daemon.requests for daemon in self.daemons_of(offering))
