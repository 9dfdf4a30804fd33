"""The simulated cloud's capacity reservations: how a scenario declares them, and their books."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import field

from tidepack.manifests.common import at
from tidepack.manifests.crds.capacity_reservations import Instances, check_reservation_id
from tidepack.model.base import InputError, Strict
from tidepack.model.capacity_reservations import CAPACITY_BLOCK
from tidepack.model.catalog import Catalog
from tidepack.model.reservation_supply import ACTIVE, EXPIRING, ListedReservation
from tidepack.simulation.clock import VirtualClock


class OthersUse(Strict, frozen=True):
    """From `at`, other users want so many of its instances. They take what is free, at once or as it comes free."""

    at: float
    count: Instances


class DeclaredReservation(Strict, frozen=True):
    id: str
    instance_type: str
    zone: str
    count: Instances
    tags: dict[str, str] = {}
    owner_id: str = field(default="000000000000", name="ownerID")
    instance_match_criteria: Literal["open", "targeted"] = "targeted"
    reservation_type: Literal["default", "capacity-block"] = "default"
    interruptible: bool = False
    starts_at: float = 0
    ends_at: float | None = None
    cancelled_at: float | None = None  # unlike the end, this is not known beforehand
    others: tuple[OthersUse, ...] = ()

    def listed(self, start: float, elapsed: float, ours: int = 0) -> ListedReservation:
        """As EC2 lists it so many seconds after the scenario's start, with so many of our instances in it."""
        state = ACTIVE if elapsed >= self.starts_at else "scheduled"
        for moment, ended in ((self.ends_at, "expired"), (self.cancelled_at, "cancelled")):
            state = ended if moment is not None and elapsed >= moment else state
        uses = (use for use in self.others if use.at <= elapsed)
        others = max(uses, key=lambda use: use.at, default=OthersUse(0, 0)).count
        return ListedReservation(
            self.id,
            self.instance_type,
            self.zone,
            self.count,
            max(self.count - others - ours, 0) if state == ACTIVE else 0,
            state,
            self.owner_id,
            self.instance_match_criteria,
            self.reservation_type,
            self.interruptible,
            start + self.starts_at,
            0 if self.ends_at is None else start + self.ends_at,
            tags=self.tags,
        )


def check_declared(declared: Iterable[DeclaredReservation], catalog: Catalog | None = None) -> None:
    seen, zones = set(), {kind.name: kind.zones for kind in catalog.types} if catalog else {}
    for index, found in enumerate(declared):
        with at(f"capacityReservations[{index}]"):
            check_reservation_id(found.id)
            if found.id in seen:
                raise InputError(f"{found.id} is declared twice")
            seen.add(found.id)
            moments = [found.starts_at, found.ends_at, found.cancelled_at, *(use.at for use in found.others)]
            if not all(0 <= moment < 1e9 for moment in moments if moment is not None):
                raise InputError("its times are seconds from the scenario's start, and cannot be negative")
            if found.ends_at is not None and found.ends_at <= found.starts_at:
                raise InputError("endsAt must be after startsAt")
            if found.reservation_type == CAPACITY_BLOCK and (found.ends_at is None or found.interruptible):
                raise InputError("a Capacity Block needs endsAt, and is not interruptible")
            if catalog and found.zone not in zones.get(found.instance_type, ()):
                raise InputError(f"the catalog has no {found.instance_type[:40]} in {found.zone[:40]}")


class Reservations:
    def __init__(self, clock: VirtualClock, end: Callable[[str, DeclaredReservation], None]) -> None:
        """`end` is given each instance whose reservation is over."""
        self._clock, self._end = clock, end
        self._declared: dict[str, DeclaredReservation] = {}
        self.instances: dict[str, list[str]] = {}  # by reservation, until they have shut down

    def declare(self, declared: DeclaredReservation) -> None:
        self._declared[declared.id], self.instances[declared.id] = declared, []
        listed = self._listed(declared.id)
        last = listed.reclaimed - self._clock.start if listed.reclaimed else declared.ends_at
        for moment in (last, declared.cancelled_at):
            if moment is not None:
                self._clock.after(max(moment - self._clock.elapsed, 0), self._empty, declared)

    def _empty(self, declared: DeclaredReservation) -> None:
        for name in list(self.instances[declared.id]):
            self._end(name, declared)

    def _listed(self, name: str) -> ListedReservation:
        return self._declared[name].listed(self._clock.start, self._clock.elapsed, len(self.instances[name]))

    def listing(self) -> list[ListedReservation]:
        return list(map(self._listed, self._declared))

    def has_room(self, name: str, instance_type: str, zone: str) -> bool:
        if name not in self._declared:
            return False
        listed = self._listed(name)
        is_reclaimed = 0 < listed.reclaimed <= self._clock.time()
        return (
            (listed.instance_type, listed.zone) == (instance_type, zone) and listed.available > 0 and not is_reclaimed
        )

    def is_expiring(self, name: str) -> bool:
        """Whether it is a block whose instances are about to be terminated."""
        return name in self._declared and self._listed(name).state_at(self._clock.time()) == EXPIRING
