"""The cloud port on the simulator. It shares the API server's client, in this process or over HTTP."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import msgspec

from tidepack.adapters.kube.client import Client
from tidepack.model import labels as keys
from tidepack.model.base import digest
from tidepack.model.catalog import Catalog
from tidepack.model.instances import TerminateResult
from tidepack.model.kubelet import machine
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import Image, NodeClass, PlacementGroup, ResolvedNetwork, ResolvedNodeClass, Subnet
from tidepack.model.overlays import with_capacity
from tidepack.model.quotas import QuotaReading
from tidepack.model.reservation_supply import ListedReservation
from tidepack.model.taints import UNREGISTERED
from tidepack.ports.cloud import CatalogReading, Fleet, FreeAddresses, Instance, LaunchResult, Notice
from tidepack.simulation.cloud.ec2 import IMAGE, SECURITY_GROUP, FleetRequest, LaunchOption

T = TypeVar("T")


class SimulatedCloud:
    def __init__(self, client: Client, reserved_enis: int = 0) -> None:
        self._client, self._reserved_enis = client, reserved_enis

    def _call(self, action: str, reply: type[T], body: object = None) -> T:
        return msgspec.json.decode(self._client.call("POST", f"/cloud/{action}", body or {}), type=reply)

    def catalog(self, last: Catalog) -> Catalog:
        return self._call("catalog", Catalog)

    def read_catalog(self, last: Catalog, only: str = "") -> CatalogReading:
        """Its prices never change, so only a whole catalog needs a call."""
        return CatalogReading(last if only else self.catalog(last), {})

    def price_overrides(self) -> str:
        return ""

    def delete_unused_profiles(self, classes: Sequence[NodeClass]) -> bool:
        return False  # it makes none

    def resolve(self, node_class: NodeClass, *, read_only: bool = False) -> ResolvedNodeClass:
        subnets = tuple(Subnet(f"subnet-{zone}", zone) for zone in self._call("zones", list[str]))
        images = Image(IMAGE, "amd64"), Image(IMAGE, "arm64")
        return ResolvedNodeClass(node_class.spec_hash, "", subnets, (SECURITY_GROUP,), images, "simulated")

    def free_addresses(self, subnets: Collection[str]) -> FreeAddresses:
        return FreeAddresses({})

    def quotas(self, vcpus: Mapping[str, int]) -> dict[str, QuotaReading]:
        return {}

    def capacity_reservations(self) -> list[ListedReservation]:
        return self._call("capacity-reservations", list[ListedReservation])

    def resolve_network(self, node_class: NodeClass) -> ResolvedNetwork:
        """Every placement group exists here, and limits nothing."""
        if (selector := node_class.spec.placement_group_selector) is None:
            return ResolvedNetwork()
        return ResolvedNetwork(placement_group=PlacementGroup(selector.id or f"pg-{digest(selector)}", selector.name))

    def prepare(self, fleet: Fleet) -> str:
        claim = fleet.claim
        machines = ((kind.name, machine(kind, fleet.node_class.spec, self._reserved_enis)) for kind in fleet.types)
        machines = ((name, with_capacity(plain, fleet.overlaid.get(name, {}))) for name, plain in machines)
        machines = ((name, most.launched_for(fleet.node_class.spec, claim.requests)) for name, most in machines)
        request = FleetRequest(
            claim.attempt.token,
            claim.attempt.claims,
            claim.pool,
            claim.zone,
            claim.capacity_type,
            tuple(LaunchOption(name, booted.capacity, booted.allocatable) for name, booted in machines),
            {key: value for key, value in claim.labels.items() if not key.startswith(keys.INSTANCE)},
            (*claim.taints, UNREGISTERED),
            claim.startup_taints,
            fleet.cluster_uid,
        )
        return msgspec.json.encode(request).decode()

    def launch(self, request: str) -> LaunchResult:
        return self._call("launch", LaunchResult, msgspec.Raw(request))

    def instances(self, *, ids: Sequence[str] = (), token: str = "") -> list[Instance]:
        return self._call("instances", list[Instance], {"ids": ids, "token": token})

    def lookup(self, *ids: str) -> dict[str, Instance | None]:
        listed = {found.id: found for found in self.instances(ids=ids)} if ids else {}
        return {name: listed.get(name) for name in ids}

    def name_instance(self, instance: Instance, claim: NodeClaim) -> None:
        self._call("name", bool, {"id": instance.id, "claim": claim.name})

    def terminate(self, *ids: str) -> dict[str, TerminateResult]:
        return self._call("terminate", dict[str, TerminateResult], {"ids": ids})

    def failed_status_checks(self) -> dict[str, str]:
        return self._call("status-checks", dict[str, str])

    def zonal_shifts(self) -> dict[str, str]:
        return self._call("zonal-shifts", dict[str, str])

    def notices(self) -> list[Notice]:
        return self._call("notices", list[Notice])

    def acknowledge(self, notice: Notice) -> None:
        self._call("acknowledge", bool, {"receipt": notice.receipt})

    def tidy(self) -> None:
        """It has no launch templates."""
