"""What a node class's settings mean for its launch targets: their tenancy, their placement group and their types."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.catalog import InstanceType, is_metal
from tidepack.model.interfaces import PRIMARY, has_room_for_interfaces
from tidepack.model.nodeclasses import ConnectionTracking, NodeClass, NodeClassSpec
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import Requirement, matches, term
from tidepack.model.resources import EFA_INTERFACES, NESTED_VIRTUALIZATION, NETWORK_CARDS
from tidepack.planning.arrays import Bits

_SHARES_ITS_CORES = re.compile(r"t\d|\w+-flex\.")  # the burstable and the flex types
_NOT_FOR_CLUSTER_GROUPS = re.compile(rf"{_SHARES_ITS_CORES.pattern}|mac|(c1|m1|m2|m3|vt1)\.")
_NOT_DEDICATED = re.compile(rf"(?!t3\.)({_SHARES_ITS_CORES.pattern})")
# The catalog has no prices for dedicated tenancy. This share on top makes a plan choose it only where a pod must.
DEDICATED_SURCHARGE = 0.1

Labels = tuple[tuple[str, str], ...]


def awaits_placement_group(node_class: NodeClass) -> bool:
    return node_class.spec.placement_group_selector is not None and node_class.placement_group is None


def with_partitions(pool: NodePool, node_class: NodeClass | None) -> NodePool:
    """The pool, with the partition as a label that its pods may choose. EC2 chooses where none does."""
    group = node_class and node_class.placement_group
    if not (group and group.partitions):
        return pool
    numbers = frozenset(str(number) for number in range(1, group.partitions + 1))
    return replace(pool, requirements=term((*pool.requirements, Requirement(keys.PARTITION, numbers, optional=True))))


def names_tenancy(shapes: Iterable[PodShape]) -> bool:
    return any(shape.node_affinity and keys.TENANCY in shape.selected_labels for shape in shapes)


def with_tenancies(pool: NodePool, variants: tuple[Labels, ...], *, asked: bool) -> tuple[Labels, ...]:
    """A pool that allows both tenancies offers dedicated nodes only while a pod names the label."""
    rules = tuple(requirement for requirement in pool.requirements if requirement.key == keys.TENANCY)
    dedicated = tuple((*variant, (keys.TENANCY, keys.DEDICATED)) for variant in variants)
    if not matches(rules, {keys.TENANCY: keys.DEFAULT_TENANCY}):
        return dedicated
    return variants + dedicated if asked else variants


def class_labels(node_class: NodeClass, chosen: Mapping[str, str]) -> dict[str, str]:
    """`chosen` are the labels that the pool and its pods have settled."""
    labels = {keys.TENANCY: chosen.get(keys.TENANCY, keys.DEFAULT_TENANCY)}
    selector, group = node_class.spec.placement_group_selector, node_class.placement_group
    if group_id := group.id if group else selector and selector.id:  # a plan from files knows only the selector
        labels[keys.PLACEMENT_GROUP] = group_id
    return labels


def can_place(node_class: NodeClass, labels: Mapping[str, str]) -> bool:
    """Whether the class's placement group takes a node with these labels."""
    group, dedicated = node_class.placement_group, labels[keys.TENANCY] == keys.DEDICATED
    if group is None:
        return True
    if dedicated and (group.strategy == "spread" or group.partitions > 2):
        return False
    return group.zone in ("", labels[keys.ZONE])


def supported_types(types: Sequence[InstanceType], node_class: NodeClass, labels: Mapping[str, str]) -> Bits:
    """The types that EC2 launches with the class's settings, for a target with these labels."""
    supported = np.ones(len(types), bool)
    for _, rule in _rules(node_class, labels[keys.TENANCY]):
        supported &= np.fromiter(map(rule, types), bool, len(types))
    if labels[keys.TENANCY] == keys.DEDICATED and labels[keys.CAPACITY_TYPE] == keys.SPOT:
        supported &= _sold_as_dedicated_spot(types)
    return supported


def _sold_as_dedicated_spot(types: Sequence[InstanceType]) -> Bits:
    """Those are the largest size and the metal sizes of each family, and no burstable type."""
    largest = {k.name.partition(".")[0]: k.name for k in sorted(types, key=lambda k: k.vcpus) if not is_metal(k.name)}
    names = {name for name in largest.values() if not _SHARES_ITS_CORES.match(name)}
    return np.array([kind.name in names or is_metal(kind.name) for kind in types], bool)


def features_used(spec: NodeClassSpec) -> Iterator[str]:
    """The facts that the catalog must hold for any type to suit the class. Older catalogs lack them."""
    if any(interface.interface_type != PRIMARY.interface_type for interface in spec.network_interfaces):
        yield EFA_INTERFACES
    if any(interface.network_card_index for interface in spec.network_interfaces):
        yield NETWORK_CARDS
    if spec.cpu_options.nested_virtualization == "enabled":
        yield NESTED_VIRTUALIZATION


def narrowing_clause(node_class: NodeClass) -> str:
    """Ends a sentence on the types that a pool can launch. It is empty if the class rules none out."""
    causes = [cause for cause, _ in _rules(node_class, keys.DEFAULT_TENANCY)]
    if (group := node_class.placement_group) and group.zone:
        causes.append(f"a placement group in {group.zone}")
    return f", and suits {' and '.join(causes)}" if causes else ""


def _rules(node_class: NodeClass, tenancy: str) -> Iterator[tuple[str, Callable[[InstanceType], bool]]]:
    """Each cause, and the test that it sets a type."""
    spec, group = node_class.spec, node_class.placement_group
    if node_class.network.ipv6:  # its pods always get their addresses from a prefix
        yield "an IPv6 cluster", lambda kind: kind.is_nitro
    if spec.ip_prefix_count:
        yield "ipPrefixCount", lambda kind: kind.is_nitro
    if spec.connection_tracking != ConnectionTracking():
        yield "connectionTracking", lambda kind: kind.is_nitro
    if spec.network_interfaces:
        yield "networkInterfaces", lambda kind: has_room_for_interfaces(kind, spec)
    if spec.cpu_options.nested_virtualization == "enabled":
        yield "nestedVirtualization", lambda kind: NESTED_VIRTUALIZATION in kind.more_resources
    if group and group.strategy == "cluster":
        yield "the cluster strategy", lambda kind: not _NOT_FOR_CLUSTER_GROUPS.match(kind.name)
    if tenancy == keys.DEDICATED:
        yield "dedicated tenancy", lambda kind: not _NOT_DEDICATED.match(kind.name)
