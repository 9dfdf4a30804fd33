"""Launch targets: a pool in one zone and capacity type. A launch target and an instance type make an offering."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.capacity_reservations import CapacityReservation
from tidepack.model.catalog import region_of
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import Requirement, matches
from tidepack.planning.capacity.class_rules import awaits_placement_group, can_place, class_labels
from tidepack.state.snapshot import Snapshot

Variant = tuple[tuple[str, str], ...]  # values for the custom labels that a pool leaves open
NEW_NODE = "(new node)"  # stands for a name that is not known yet; no selector can match it
_MAX_VARIANTS = 256
_RESERVATION_KEYS = (keys.RESERVATION_ID, keys.RESERVATION_TYPE, keys.RESERVATION_INTERRUPTIBLE)
_TARGET_KEYS = (keys.ZONE, keys.ZONE_ID, keys.REGION, keys.CAPACITY_TYPE, keys.TENANCY, *_RESERVATION_KEYS)


class LaunchTarget(NamedTuple):
    pool: NodePool
    node_class: NodeClass
    resolved: ResolvedNodeClass | None
    zone: str
    capacity_type: str
    labels: Mapping[str, str]
    late_labels: frozenset[str] = frozenset()  # those of them that others put on the node, so we must not
    reserved_type: str = ""  # the only instance type of a target in a capacity reservation


def pool_problem(pool: NodePool, snapshot: Snapshot) -> str:
    """Says why the pool can launch nothing at all. The text is empty if it can."""
    node_class = snapshot.node_classes.get(pool.node_class)
    if node_class is None:
        return f"its node class {pool.node_class} is missing or invalid"
    if snapshot.resolved is None:
        return ""
    resolved = snapshot.resolved.get(pool.node_class)
    if resolved is None or resolved.spec_hash != node_class.spec_hash:
        return f"its node class {pool.node_class} is not resolved yet"
    if resolved.problem:
        return f"its node class {pool.node_class} is not ready: {resolved.problem}"
    if awaits_placement_group(node_class):
        return f"the placement group of its node class {pool.node_class} is not resolved yet"
    return ""


def needs_reservation(pool: NodePool) -> bool:
    """Whether its requirements allow no node outside a capacity reservation."""
    own = tuple(r for r in pool.requirements if r.key in (keys.CAPACITY_TYPE, *_RESERVATION_KEYS))
    return not any(matches(own, {keys.CAPACITY_TYPE: sold}) for sold in (keys.SPOT, keys.ON_DEMAND))


def targets(pool: NodePool, variant: Variant, snapshot: Snapshot, catalog_zones: list[str]) -> Iterator[LaunchTarget]:
    """Yields the zones and capacity types that the pool allows. Without subnets, it uses the catalog's zones."""
    if pool_problem(pool, snapshot):
        return
    resolved = None if snapshot.resolved is None else snapshot.resolved[pool.node_class]
    if resolved:
        zones = {subnet.zone: subnet.zone_id for subnet in resolved.subnets}
    else:
        zones = {zone: snapshot.catalog.zone_ids.get(zone, "") for zone in catalog_zones}
    # The pool's requirements on instance types are left to the caller.
    own = tuple(r for r in pool.requirements if r.key in _TARGET_KEYS or not keys.is_well_known(r.key))
    for zone, capacity_type, reservation in _purchase_options(pool, variant, snapshot, sorted(zones)):
        zone_id = zones[zone]
        labels = pool.labels | dict(variant) | (_reservation_labels(reservation) if reservation else {})
        labels |= {keys.POOL: pool.name, keys.NODE_CLASS: pool.node_class, keys.CAPACITY_TYPE: capacity_type}
        labels |= {keys.ZONE: zone, keys.REGION: region_of(zone)} | ({keys.ZONE_ID: zone_id} if zone_id else {})
        labels |= {keys.HOSTNAME: NEW_NODE, keys.NODE_NAME: NEW_NODE, keys.REGISTERED: "true", keys.INITIALIZED: "true"}
        node_class = snapshot.node_classes[pool.node_class]
        labels |= class_labels(node_class, labels)
        if matches(own, labels) and can_place(node_class, labels):
            late = keys.late_labels(zone, node_class.corrected_labels.get(pool.name, {}))
            late_keys = frozenset(late.keys() - labels.keys())
            only = reservation.instance_type if reservation else ""
            yield LaunchTarget(pool, node_class, resolved, zone, capacity_type, late | labels, late_keys, only)


def _purchase_options(
    pool: NodePool, variant: Variant, snapshot: Snapshot, zones: list[str]
) -> Iterator[tuple[str, str, CapacityReservation | None]]:
    """As in Karpenter, a pool that does not name its capacity types allows all three."""
    for zone, capacity_type in product(zones, (keys.SPOT, keys.ON_DEMAND)):
        yield zone, capacity_type, None
    if (keys.TENANCY, keys.DEDICATED) not in variant:  # a reservation is taken to be of default tenancy
        for found in sorted(snapshot.capacity_reservations, key=lambda found: found.id):
            if pool.node_class in found.node_classes and found.zone in zones:
                yield found.zone, keys.RESERVED, found


def _reservation_labels(reservation: CapacityReservation) -> dict[str, str]:
    values = reservation.id, reservation.reservation_type, "true" if reservation.interruptible else "false"
    return dict(zip(_RESERVATION_KEYS, values, strict=True))


def reservations_key(snapshot: Snapshot) -> list[CapacityReservation]:
    """All that launch targets take from the reservations. Their sizes change often, and are left out."""
    return [replace(found, size=0, ends=0) for found in snapshot.capacity_reservations]


def type_requirements(pool: NodePool) -> tuple[Requirement, ...]:
    return tuple(r for r in pool.requirements if r.key not in _TARGET_KEYS and keys.is_well_known(r.key))


def variants(pool: NodePool, shapes: Iterable[PodShape], extra_keys: set[str]) -> tuple[Variant, ...]:
    """The values for the pool's open custom labels that these pods could tell apart, with the default first.

    A label is open if the pool's requirements allow it several values. `extra_keys` matter although no shape names
    them: they are those of volumes, and of running pods' anti-affinity.
    """
    open_keys = {r.key: r for r in pool.requirements if not keys.is_well_known(r.key) and r.key not in pool.labels}
    default = _choose(open_keys.values())
    if all(len(r.values) <= 1 and not r.excludes for r in open_keys.values()):
        return (default,)
    asked, spread_over = {default}, extra_keys & open_keys.keys()
    for shape in shapes:
        spread_over |= shape.topology_keys & open_keys.keys()
        for terms in islice(product(*shape.node_affinity, ((), *shape.preferred_nodes)), _MAX_VARIANTS):
            narrowed = dict(open_keys)
            for requirement in (r for option in terms for r in option if r.key in open_keys):
                narrowed[requirement.key] &= requirement
            asked.add(_choose(narrowed.values()))
    domains = [
        [(key, v) for v in sorted(open_keys[key].values)] for key in sorted(spread_over) if not open_keys[key].excludes
    ]
    for variant, values in islice(product(sorted(asked), product(*domains)), _MAX_VARIANTS):
        asked.add(tuple(sorted((dict(variant) | dict(values)).items())))
    return (default, *sorted(asked - {default}))


def _choose(requirements: Iterable[Requirement]) -> Variant:
    """Picks an allowed value for each label. A label that may be absent is left off."""
    examples = ((r.key, None if r.optional else r.example()) for r in requirements)
    return tuple((key, value) for key, value in examples if value is not None)
