"""How many of its subnet's addresses a node takes, and how many there are."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tidepack.model.base import Value
from tidepack.model.catalog import ANY, UnavailableOffering

PREFIX_SIZE = 16  # a /28
_FULL = "subnet:"


class PodNetwork(Value, frozen=True):
    """How pods get addresses. The defaults are the VPC CNI's, but for `serves_cordoned_nodes`."""

    in_node_subnet: bool = True  # False with IPv6, custom networking or an overlay
    prefixes: bool = False
    warm_enis: int = 1
    warm_prefixes: int = 1
    warm_ips: int = 0  # if this or the next is set, the two above do not count
    minimum_ips: int = 0
    serves_cordoned_nodes: bool = True  # only a VPC CNI that has been seen is taken not to
    ipv6: bool = False  # a node's prefixes are then IPv6 ones


class Interfaces(NamedTuple):
    """What matters here of an instance type and its node class."""

    enis: int  # those that pods may use
    slots: int  # secondary addresses or prefixes on each
    nitro: bool
    launch_prefixes: int  # ipPrefixCount
    others: int = 0  # those besides the primary one that it is launched with, and that have an address


class Addresses(NamedTuple):
    needed: int  # with fewer, some pod does not start
    taken: int  # with those that the CNI keeps warm where it can


class AddressSupply(Value, frozen=True):
    # By subnet, how many addresses tidepack's nodes may take in all: the free ones, and those that they held when
    # these were counted. It stays true while our nodes come and go, and an error in `node_addresses` cancels out.
    totals: dict[str, int] = {}
    network: PodNetwork = PodNetwork()
    marks: dict[str, int] = {}  # the totals as of the last change that was large enough to plan again for


@lru_cache(maxsize=1 << 14)
def node_addresses(network: PodNetwork, interfaces: Interfaces, pods: int) -> Addresses:
    """`pods` leaves out those on the host's network. Each interface has one address of its own besides its slots."""
    enis, slots, nitro, launch_prefixes, others = interfaces
    at_launch = launch_prefixes if nitro and not network.ipv6 else 0
    each = 1 + PREFIX_SIZE * at_launch  # of an interface that the node is launched with
    if not network.in_node_subnet or enis < 1 or slots < 1:
        return Addresses((1 + others) * each, (1 + others) * each)
    size = PREFIX_SIZE if nitro and (network.prefixes or at_launch) else 1
    needed = _divide_up(pods, size)  # in slots, as is `taken`
    if network.warm_ips or network.minimum_ips:
        taken = _divide_up(max(pods + network.warm_ips, network.minimum_ips), size)
    elif size == PREFIX_SIZE:
        taken = needed + network.warm_prefixes
    else:
        whole = _divide_up(pods, slots)
        taken = max(whole + network.warm_enis, 1) * slots
        # The CNI fills the first interface one address at a time if it must, but asks for each further one whole.
        needed = whole * slots if whole > 1 else needed

    def addresses(used_slots: int) -> int:
        used_slots = min(max(used_slots, at_launch), enis * slots)
        return used_slots * size + max(_divide_up(used_slots, slots), 1) + others * each

    return Addresses(addresses(needed), addresses(taken))


def _divide_up(amount: int, unit: int) -> int:
    return -(-amount // unit)


def subnet_full(subnet: str, zone: str) -> UnavailableOffering:
    """Records that EC2 has found no address there. The subnet stands in the place of an instance type."""
    return UnavailableOffering(_FULL + subnet, zone, ANY)


def full_subnets(unavailable_offerings: Iterable[UnavailableOffering]) -> set[str]:
    names = (unavailable.instance_type for unavailable in unavailable_offerings)
    return {name.removeprefix(_FULL) for name in names if name.startswith(_FULL)}
