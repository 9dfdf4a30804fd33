"""The cloud, as several ports. A stage names the one that it uses."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from tidepack.model.base import Value
from tidepack.model.catalog import Catalog, InstanceType, UnavailableOffering
from tidepack.model.instances import TerminateResult
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork, ResolvedNodeClass
from tidepack.model.quotas import QuotaReading
from tidepack.model.reservation_supply import ListedReservation


class Fleet(NamedTuple):
    """What to launch: as many equal nodes as there are NodeClaims."""

    claim: NodeClaim
    node_class: NodeClass
    resolved: ResolvedNodeClass
    types: Sequence[InstanceType]
    cluster_uid: str = ""
    overlaid: Mapping[str, Mapping[str, int]] = {}  # by type, the resources that NodeOverlays add


class InstanceState(StrEnum):
    RUNNING = "running"  # or starting
    STOPPED = "stopped"  # or on its way down
    GONE = "gone"


class Instance(Value, frozen=True):
    id: str
    instance_type: str
    zone: str
    provider_id: str
    state: InstanceState = InstanceState.RUNNING
    token: str = ""
    claim: str = ""
    named: bool = False
    launched: float = 0
    image: str = ""
    subnet: str = ""
    security_groups: tuple[str, ...] = ()
    pool: str = ""
    cluster_uid: str = ""  # empty on an instance of the first release
    end_reason: str = ""  # why it no longer runs, unless a caller of the API asked for that
    class_fault: bool = False  # every instance of its node class would end for that reason
    reservation: str = ""  # the capacity reservation that a listing or a lookup shows it in


class Fault(StrEnum):
    """What a failure is about, if that is more than the offering that was asked for."""

    NODE_CLASS = "nodeclass"  # it will not pass
    VCPU_QUOTA = "quota"
    ADDRESSES = "addresses"


class LaunchFailure(Value, frozen=True):
    code: str
    message: str
    unavailable: UnavailableOffering | None = None
    report: bool = False  # the operator must act: a quota, a permission, the configuration
    fault: Fault | None = None


class LaunchResult(Value, frozen=True):
    """A definite answer."""

    instances: tuple[Instance, ...] = ()
    failures: tuple[LaunchFailure, ...] = ()


SPOT_INTERRUPTION, INSTANCE_STOPPING = "SpotInterruption", "InstanceStopping"
RESERVATION_INTERRUPTION = "ReservationInterruption"


class Notice(Value, frozen=True):
    receipt: str
    instances: tuple[str, ...] = ()  # none for a message that is foreign or malformed
    cause: str = ""
    drain: bool = False
    avoid_offering: bool = False


class CatalogReading(NamedTuple):
    catalog: Catalog
    unread: Mapping[str, str]  # by capacity type, why its prices could not be read


class CatalogSource(Protocol):
    """What can be launched."""

    def catalog(self, last: Catalog) -> Catalog:
        """Keeps the values of `last` for whatever cannot be had now."""

    def read_catalog(self, last: Catalog, only: str = "") -> CatalogReading:
        """The same, and says what could not be had. With `only`, it reads just that capacity type's prices."""

    def resolve_network(self, node_class: NodeClass) -> ResolvedNetwork:
        """Raises InputError if the class's placement group cannot be used."""

    def price_overrides(self) -> str:
        """A digest of the operator's own prices."""

    def delete_unused_profiles(self, classes: Sequence[NodeClass]) -> bool:
        """Deletes our instance profiles that none of these classes needs. True if an instance keeps one of those."""

    def resolve(self, node_class: NodeClass, *, read_only: bool = False) -> ResolvedNodeClass: ...


class FreeAddresses(NamedTuple):
    by_subnet: dict[str, int]  # a subnet that cannot run out is left out
    ipv6: bool = False  # pods take no IPv4 address


class Supply(Protocol):
    """What the account has left."""

    def free_addresses(self, subnets: Collection[str]) -> FreeAddresses: ...
    def quotas(self, vcpus: Mapping[str, int]) -> dict[str, QuotaReading]:
        """By code. `vcpus` has the sizes of the instance types that are known."""

    def capacity_reservations(self) -> list[ListedReservation]:
        """All that the account owns or is lent, in any state. It raises rather than return a part."""


class CatalogAndSupply(CatalogSource, Supply, Protocol):
    pass


class Launcher(Protocol):
    def prepare(self, fleet: Fleet) -> str:
        """Returns the request that `launch` will send. It launches nothing."""

    def launch(self, request: str) -> LaunchResult:
        """The same request never launches twice."""


class Instances(Protocol):
    def instances(self, *, ids: Sequence[str] = (), token: str = "") -> list[Instance]:
        """Those that are tagged with this cluster's name. A new one may be missing for minutes."""

    def lookup(self, *ids: str) -> dict[str, Instance | None]:
        """Asks by id, whatever the tags say. None is an instance that the cloud does not know.

        An id that is left out got no answer, and must be asked for again. Earlier ids are tried first.
        """

    def name_instance(self, instance: Instance, claim: NodeClaim) -> None: ...
    def terminate(self, *ids: str) -> dict[str, TerminateResult]:
        """Ends those that have this cluster's tag. One bad id holds up no other. Ids are left out as by `lookup`."""

    def tidy(self) -> None:
        """Deletes launch templates that are no longer used."""


class Health(Protocol):
    """What the cloud knows to be impaired."""

    def failed_status_checks(self) -> dict[str, str]:
        """The check that each impaired instance fails, by instance id. Some of the instances may be others'."""

    def zonal_shifts(self) -> dict[str, str]:
        """The kind of each shift that is in force for the cluster, by the id of the zone that it moves away from."""


class Notices(Protocol):
    """The interruption queue."""

    def notices(self) -> list[Notice]: ...
    def acknowledge(self, notice: Notice) -> None: ...


class Cloud(CatalogSource, Supply, Launcher, Instances, Health, Notices, Protocol):
    """All of them, as an adapter provides them."""
