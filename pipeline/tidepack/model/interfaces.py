"""The network interfaces that a node is launched with, and the resources that they give it."""

from collections.abc import Container

from tidepack.model.branch_interfaces import BRANCH_INTERFACES
from tidepack.model.catalog import InstanceType
from tidepack.model.nodeclasses import EFA_ONLY, NetworkInterface, NodeClassSpec
from tidepack.model.resources import EFA, EFA_INTERFACES, NETWORK_CARDS, POD_ENI, Resources

PRIMARY = NetworkInterface(0, 0, "interface")


def interfaces(kind: InstanceType, spec: NodeClassSpec, requests: Container[str]) -> tuple[NetworkInterface, ...]:
    """Those that the class lists. If it lists none, a node whose pods ask for EFA gets all that its type has."""
    if spec.network_interfaces:
        return spec.network_interfaces
    count = kind.more_resources.get(EFA_INTERFACES, 0) if EFA in requests else 0
    if not count or (count > 1 and spec.associate_public_ip_address):  # EC2 gives several interfaces no public address
        return (PRIMARY,)
    # Every further card takes an EFA-only interface at index 0, and some take no other. It needs no address either.
    if 1 < count < _cards(kind):  # a p6-b300 has 17 cards and 16 EFAs, and its first card is the one without
        return PRIMARY, *(NetworkInterface(card, 0, "efa-only") for card in range(1, count + 1))
    return tuple(NetworkInterface(card, 0, "efa-only" if card else "efa") for card in range(count))


def has_room_for_interfaces(kind: InstanceType, spec: NodeClassSpec) -> bool:
    """Every card is taken to hold as many interfaces as the first."""
    listed = spec.network_interfaces
    return _efa_count(listed) <= kind.more_resources.get(EFA_INTERFACES, 0) and all(
        interface.network_card_index < _cards(kind) and interface.device_index < kind.enis for interface in listed
    )


def efa_only_on_first_card(spec: NodeClassSpec) -> int:
    """Each takes the place of an interface that would have held addresses for pods."""
    return sum(not one.network_card_index and one.interface_type == EFA_ONLY for one in spec.network_interfaces)


def network_resources(kind: InstanceType, spec: NodeClassSpec) -> Resources:
    """The most that a node of this type can offer."""
    counts = {EFA: _efa_count(interfaces(kind, spec, (EFA,))), POD_ENI: BRANCH_INTERFACES.get(kind.name, 0)}
    return {resource: count for resource, count in counts.items() if count}


def as_launched(resources: Resources, spec: NodeClassSpec, requests: Container[str]) -> Resources:
    """What a node has once it is bought for pods with these requests. EFA cannot be added to it later."""
    if EFA in requests or spec.network_interfaces:
        return resources
    return {resource: amount for resource, amount in resources.items() if resource != EFA}


def _cards(kind: InstanceType) -> int:
    return kind.more_resources.get(NETWORK_CARDS, 1)


def _efa_count(listed: tuple[NetworkInterface, ...]) -> int:
    return sum(interface.interface_type != PRIMARY.interface_type for interface in listed)
