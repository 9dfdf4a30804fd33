"""Which NodeOverlays are in force, and what they make of each pool's instance types. The rules are Karpenter's."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.base import digest
from tidepack.model.catalog import Catalog, region_of
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodepools import NodePool
from tidepack.model.nodes import Node
from tidepack.model.overlays import NodeOverlay, OverlayFault
from tidepack.model.requirements import Requirement, Term, matches, term
from tidepack.model.resources import Resources

# The labels in which the offerings of one type in one pool differ.
_OFFERING_KEYS = frozenset(
    (
        *(keys.ZONE, keys.ZONE_ID, keys.REGION, keys.CAPACITY_TYPE, keys.TENANCY),
        *(keys.RESERVATION_ID, keys.RESERVATION_TYPE, keys.RESERVATION_INTERRUPTIBLE),
    )
)


class Applied(NamedTuple):
    overlay: NodeOverlay
    types: Mapping[str, frozenset[str]]  # by pool, those of which it matches some offering
    offering_requirements: Term


class Promise(NamedTuple):
    overlay: str
    amount: int


class Overlays:
    """A node is matched as the offering that it came from, so a label that it gains later cannot change its price."""

    def __init__(
        self,
        overlays: Iterable[NodeOverlay],
        pools: Iterable[NodePool],
        catalog: Catalog,
        faults: Iterable[OverlayFault] = (),
    ) -> None:
        self._pools, self._catalog = list(pools), catalog
        self._most = {(fault.pool, fault.resource): fault.offered for fault in faults if not fault.lapsed}
        self._matching_types: dict[Term, frozenset[str]] = {}
        self.in_force: list[Applied] = []  # the heaviest first
        self.conflicts: dict[str, str] = {}  # why each of the others is not
        for overlay in sorted(overlays, key=lambda found: (found.weight, found.name), reverse=True):
            own = tuple(r for r in overlay.requirements if r.key in _OFFERING_KEYS)
            applied = Applied(overlay, self._types_by_pool(overlay.requirements), own)
            if conflict := next(filter(None, (self._conflict(applied, other) for other in self.in_force)), ""):
                self.conflicts[overlay.name] = conflict
            else:
                self.in_force.append(applied)
        self.pricing = [applied for applied in self.in_force if applied.overlay.price]
        self.adding = [applied for applied in self.in_force if applied.overlay.capacity]

    @cached_property
    def key(self) -> str:
        """With the pools and the catalog, it decides all answers."""
        return digest(([applied.overlay for applied in self.in_force], sorted(self._most.items())))

    def priced_by(self, pool: str, labels: Mapping[str, str]) -> NodeOverlay | None:
        """The overlay that sets the price of a node with these labels."""
        for overlay, types, requirements in self.pricing:
            if labels.get(keys.INSTANCE_TYPE) in types.get(pool, ()) and matches(requirements, self._filled(labels)):
                return overlay
        return None

    def price(self, pool: str, labels: Mapping[str, str], list_price: float) -> float:
        """A node that is free, or whose price is not known, keeps its zero."""
        overlay = self.priced_by(pool, labels) if list_price else None
        return overlay.price.of(list_price) if overlay and overlay.price else list_price

    def promises(self, pool: str, instance_type: str) -> dict[str, Promise]:
        """By resource. Each comes from the heaviest overlay that names it."""
        return {
            resource: Promise(overlay.name, amount)
            for overlay, types, _ in reversed(self.adding)
            if instance_type in types.get(pool, ())
            for resource, amount in overlay.capacity.items()
        }

    def capacity(self, pool: str, instance_type: str) -> Resources:
        """What is promised, but no more than the pool's nodes have turned out to offer."""
        promises = self.promises(pool, instance_type).items()
        return {r: min(promise.amount, self._most.get((pool, r), promise.amount)) for r, promise in promises}

    def missing(self, claim: NodeClaim, node: Node) -> dict[str, Promise]:
        """The promised resources of which the node offers less than the pods that it was bought for need."""
        promises = self.promises(claim.pool, claim.instance_type).items()
        return {r: found for r, found in promises if node.allocatable.get(r, 0) < claim.requests.get(r, 0)}

    def _filled(self, labels: Mapping[str, str]) -> dict[str, str]:
        """A Node from a file may lack some of its offering's labels."""
        zone = labels.get(keys.ZONE, "")
        usual = {keys.REGION: region_of(zone), keys.CAPACITY_TYPE: keys.ON_DEMAND, keys.TENANCY: keys.DEFAULT_TENANCY}
        return {**usual, keys.ZONE_ID: self._catalog.zone_ids.get(zone, ""), **labels}

    def _conflict(self, new: Applied, old: Applied) -> str:
        one, other = new.overlay, old.overlay
        resources, priced = one.capacity.keys() & other.capacity.keys(), one.price and other.price
        if one.weight != other.weight or not (resources or priced):
            return ""
        shared = {pool: both for pool, types in new.types.items() if (both := types & old.types[pool])}
        if shared and not resources:  # a price belongs to an offering, and a resource to the whole type
            shared = self._types_by_pool(term((*one.requirements, *other.requirements)))
        if (pool := min((pool for pool, types in shared.items() if types), default=None)) is None:
            return ""
        price_field = "price" if one.price and not one.price.factor else "priceAdjustment"
        return (
            f"spec.{f'capacity.{min(resources)}' if resources else price_field}: NodeOverlay {other.name} has the same "
            f"weight and also sets {'it' if resources else 'a price'} for {min(shared[pool])} in pool {pool}, so none "
            "of this overlay applies; give them different weights"
        )

    def _types_by_pool(self, requirements: Term) -> dict[str, frozenset[str]]:
        found = {}
        for pool in self._pools:
            labels = pool.labels | {keys.POOL: pool.name, keys.NODE_CLASS: pool.node_class}
            suits = all(r.allows(labels[r.key]) for r in requirements if r.key in labels)
            others = tuple(r for r in requirements if r.key not in labels)
            found[pool.name] = self._types(others) if suits else frozenset()
        return found

    def _types(self, requirements: Term) -> frozenset[str]:
        if requirements not in self._matching_types:
            of_type = tuple(r for r in requirements if r.key not in _OFFERING_KEYS)
            of_place = tuple(r for r in requirements if r.key in (keys.ZONE, keys.REGION))
            zones = {zone for zone in self._zones if matches(of_place, {keys.ZONE: zone, keys.REGION: region_of(zone)})}
            possible = all(_can_be_met(r) for r in requirements if r.key in _OFFERING_KEYS)
            self._matching_types[requirements] = frozenset(
                kind.name
                for kind, labels in zip(self._catalog.types, self._type_labels, strict=True)
                if possible and matches(of_type, labels) and not zones.isdisjoint(kind.zones)
            )
        return self._matching_types[requirements]

    @cached_property
    def _type_labels(self) -> list[dict[str, str]]:
        return [kind.labels() for kind in self._catalog.types]

    @cached_property
    def _zones(self) -> set[str]:
        return {zone for kind in self._catalog.types for zone in kind.zones}


def _can_be_met(requirement: Requirement) -> bool:
    if requirement.key == keys.CAPACITY_TYPE:
        return any(map(requirement.allows, (keys.SPOT, keys.ON_DEMAND, keys.RESERVED)))
    return requirement.optional or requirement.example() is not None


NO_OVERLAYS = Overlays((), (), Catalog((), ""))
