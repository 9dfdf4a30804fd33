"""What is left of the account's addresses, vCPU quotas, reservations and commitments, after a snapshot's nodes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.addresses import Addresses, Interfaces, PodNetwork, full_subnets, node_addresses
from tidepack.model.capacity_reservations import CAPACITY_BLOCK
from tidepack.model.catalog import InstanceType
from tidepack.model.interfaces import efa_only_on_first_card
from tidepack.model.nodeclasses import EFA_ONLY, NodeClass
from tidepack.model.quotas import quota_of
from tidepack.model.resources import HOST_NETWORK, PODS
from tidepack.planning.capacity.coverage import Coverage
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.targets import LaunchTarget
from tidepack.state.nodes import Launch, StateNode
from tidepack.state.snapshot import Snapshot


def pods_with_addresses(requests: Mapping[str, int]) -> int:
    return requests.get(PODS, 0) - requests.get(HOST_NETWORK, 0)


def _quota_type(labels: Mapping[str, str]) -> str:
    """A capacity reservation counts against the on-demand quota. A Capacity Block does not."""
    capacity_type = labels.get(keys.CAPACITY_TYPE, "")
    if capacity_type == keys.RESERVED and labels.get(keys.RESERVATION_TYPE) != CAPACITY_BLOCK:
        return keys.ON_DEMAND
    return capacity_type


class AddressUse(NamedTuple):
    """Says how many addresses a node takes."""

    network: PodNetwork
    types: Mapping[str, InstanceType]
    node_classes: Mapping[str, NodeClass]
    reserved_enis: int

    def of_type(self, instance_type: InstanceType, node_class: NodeClass | None, pods: int) -> Addresses:
        prefixes = others = efa_only = 0
        if node_class:
            prefixes = node_class.spec.ip_prefix_count or 0
            if listed := node_class.spec.network_interfaces:
                others = sum(interface.interface_type != EFA_ONLY for interface in listed) - 1
                efa_only = efa_only_on_first_card(node_class.spec)
        interfaces = Interfaces(
            instance_type.enis - self.reserved_enis - efa_only,
            instance_type.ips_per_eni - 1,
            instance_type.is_nitro,
            prefixes,
            others,
        )
        return node_addresses(self.network, interfaces, pods)

    def of_launch(self, launch: Launch, pods: int) -> Addresses:
        """The most that it takes, whichever of its types it comes as."""
        node_class = self.node_classes.get(launch.node_class)
        each = [self.of_type(self.types[name], node_class, pods) for name in launch.types if name in self.types]
        return Addresses(max((a.needed for a in each), default=0), max((a.taken for a in each), default=0))

    def by_subnet(self, launches: Iterable[tuple[Launch, int]]) -> Counter[str]:
        """What these nodes take, each with so many pods."""
        taken: Counter[str] = Counter()
        for (launch, pods), copies in Counter(launches).items():
            taken[launch.subnet] += copies * self.of_launch(launch, pods).taken
        return taken


class Ledger:
    """A node counts until it is gone. So do the pods that only have room reserved on it."""

    def __init__(self, snapshot: Snapshot, offerings: Offerings, reserved_enis: int) -> None:
        self._snapshot, self._offerings = snapshot, offerings
        self.use = AddressUse(snapshot.addresses.network, offerings.catalog.named, snapshot.node_classes, reserved_enis)
        self._daemon_pods: dict[int, int] = {}
        self._nearly_full: dict[int, bool] = {}

    @cached_property
    def addresses_left(self) -> dict[str, int]:
        """By subnet. It is negative where the nodes will want more than there is."""
        snapshot = self._snapshot
        if not snapshot.addresses.totals:
            return {}
        ours = ((node.launch, pods_with_addresses(node.used)) for node in snapshot.state_nodes if node.launch)
        taken, full = self.use.by_subnet(ours), full_subnets(snapshot.unavailable_offerings)
        left = {subnet: total - taken[subnet] for subnet, total in snapshot.addresses.totals.items()}
        return left | {subnet: min(left[subnet], 0) for subnet in full & left.keys()}

    def subnets_of(self, target: LaunchTarget) -> list[str]:
        """Those in which it may launch. The list is empty if their addresses have not been counted."""
        # Not `target.resolved`, which outlives a change of subnets within a zone.
        resolved = (self._snapshot.resolved or {}).get(target.pool.node_class)
        subnets = [subnet.id for subnet in resolved.subnets if subnet.zone == target.zone] if resolved else []
        return subnets if all(subnet in self.addresses_left for subnet in subnets) else []

    def of_offering(self, offering: int, pods: int) -> Addresses:
        """What a new node takes with so many pods besides those of DaemonSets."""
        offerings = self._offerings
        if offering not in self._daemon_pods:
            self._daemon_pods[offering] = pods_with_addresses(offerings.overhead_of(offering))
        node_class = offerings.target_of(offering).node_class
        return self.use.of_type(offerings.type_of(offering), node_class, pods + self._daemon_pods[offering])

    def growth(self, node: StateNode, pods: int) -> int:
        """How many free addresses an existing node needs for so many more pods."""
        assert node.launch is not None
        present = pods_with_addresses(node.used)
        before, after = (self.use.of_launch(node.launch, count) for count in (present, present + pods))
        # A node that started in a full subnet may never have got its warm addresses.
        return max(after.taken - before.taken, after.needed - before.needed if node.is_open else 0)

    def is_nearly_full(self, offering: int) -> bool:
        """Whether a node of this offering could run out of addresses before it has all the pods that it may have."""
        if not self._snapshot.addresses.totals:
            return False
        if offering not in self._nearly_full:
            left = [self.addresses_left[subnet] for subnet in self.subnets_of(self._offerings.target_of(offering))]
            most = self.of_offering(offering, max(int(self._offerings.room(PODS)[offering]), 0)).taken
            self._nearly_full[offering] = bool(left) and max(left) < most
        return self._nearly_full[offering]

    @cached_property
    def vcpus_used(self) -> Counter[str]:
        """By the quota's code."""
        return self._vcpus(self._snapshot.state_nodes)

    @cached_property
    def vcpus_unlaunched(self) -> Counter[str]:
        """A node in a capacity reservation needs no more than the reservation has taken already."""
        nodes = (node for node in self._snapshot.state_nodes if not node.claim or node.claim.unlaunched)
        return self._vcpus(node for node in nodes if node.name not in self._reservation_of)

    @cached_property
    def _reservation_of(self) -> dict[str, str]:
        """By node. A Node may get its labels a while after it has registered."""
        found = {}
        for node in self._snapshot.state_nodes:
            if name := node.labels.get(keys.RESERVATION_ID) or (
                node.claim and node.claim.labels.get(keys.RESERVATION_ID)
            ):
                found[node.name] = name
        return found

    def reservations_used(self, ignored: Collection[str] = ()) -> Counter[str]:
        return Counter(reservation for node, reservation in self._reservation_of.items() if node not in ignored)

    def reservations_left(self, ignored: Collection[str] = ()) -> dict[str, int]:
        if not (reservations := self._snapshot.capacity_reservations):
            return {}
        used = self.reservations_used(ignored)
        return {found.id: max(found.size - used[found.id], 0) for found in reservations}

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self._snapshot.commitments, self._snapshot.state_nodes, self._offerings.catalog.named)

    def _vcpus(self, nodes: Iterable[StateNode]) -> Counter[str]:
        """A node that may still come as several types counts against each of their quotas, as the largest."""
        used: Counter[str] = Counter()
        kinds = Counter((node.launch.types, _quota_type(node.labels)) for node in nodes if node.launch)
        for (names, capacity_type), copies in kinds.items():
            largest: dict[str, int] = {}
            for name in names:
                if name in self.use.types and (quota := quota_of(name, capacity_type)):
                    largest[quota.code] = max(largest.get(quota.code, 0), self.use.types[name].vcpus)
            used.update({code: vcpus * copies for code, vcpus in largest.items()})
        return used
