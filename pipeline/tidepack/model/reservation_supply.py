"""What EC2 says of capacity reservations, and which of them each node class selects."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tidepack.model import labels as keys
from tidepack.model.base import Value, digest
from tidepack.model.capacity_reservations import CAPACITY_BLOCK, DEFAULT
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.nodeclasses import CapacityReservationTerm, NodeClass

ACTIVE, EXPIRING = "active", "expiring"
ENDED = ("expired", "cancelled", "failed", "payment-failed", "unsupported")
FULL = "ReservationCapacityExceeded"
DRAIN_SECONDS = 600  # that a block's nodes get before EC2 begins to terminate them
_RECLAIM_SECONDS, _ULTRASERVER_RECLAIM_SECONDS = 1800, 3600  # before a block's end
_ULTRASERVERS = "p6e-"


class ListedReservation(Value, frozen=True):
    id: str
    instance_type: str
    zone: str
    total: int
    available: int
    state: str = ACTIVE
    owner_id: str = ""
    match_criteria: str = ""  # open or targeted
    reservation_type: str = DEFAULT
    interruptible: bool = False
    starts: float = 0
    ends: float = 0  # zero if it has no end
    placement_group: str = ""  # its name or id
    unfit: str = ""  # why none of our nodes can run in it
    tags: dict[str, str] = {}

    @property
    def reclaimed(self) -> float:
        """When EC2 begins to terminate a block's instances. Those of other reservations run on, so it is zero."""
        if self.reservation_type != CAPACITY_BLOCK or not self.ends:
            return 0
        is_ultraserver = self.instance_type.startswith(_ULTRASERVERS)
        return self.ends - (_ULTRASERVER_RECLAIM_SECONDS if is_ultraserver else _RECLAIM_SECONDS)

    def state_at(self, now: float) -> str:
        """EC2's state, brought forward to that time. A time of zero leaves it as it is."""
        if self.state != ACTIVE or not now:
            return self.state
        if now < self.starts:
            return "scheduled"
        if 0 < self.ends <= now:
            return "expired"
        return EXPIRING if self.reclaimed and now >= self.reclaimed - DRAIN_SECONDS else ACTIVE

    def matches(self, term: CapacityReservationTerm) -> bool:
        return (
            term.id in ("", self.id)
            and term.owner_id in ("", self.owner_id)
            and term.instance_match_criteria in (None, self.match_criteria)
            # As in EC2's filters, * and ? are wildcards and a bracket is not.
            and all(k in self.tags and fnmatchcase(self.tags[k], v.replace("[", "[[]")) for k, v in term.tags.items())
        )


class KnownReservation(Value, frozen=True):
    """One that a class selects, or that a node is in."""

    listed: ListedReservation  # without its tags
    size: int  # as in CapacityReservation
    node_classes: tuple[str, ...] = ()  # those whose terms match it


class ReservationSupply(Value, frozen=True):
    """The last complete reading."""

    reservations: dict[str, KnownReservation] = {}  # by id
    terms: dict[str, str] = {}  # by node class, a digest of the terms that were matched; left out if it has none
    problem: str = ""  # why the latest attempt to read failed

    def is_current(self, node_class: NodeClass) -> bool:
        return self.terms.get(node_class.name, "") == terms_digest(node_class)

    def selected_by(self, node_class: NodeClass) -> list[KnownReservation]:
        """None, if the class's terms have changed since the reading."""
        if not self.is_current(node_class):
            return []
        return [known for known in self.reservations.values() if node_class.name in known.node_classes]


def terms_digest(node_class: NodeClass) -> str:
    terms = node_class.spec.capacity_reservation_selector_terms
    return digest(terms) if terms else ""


def selecting(classes: Sequence[NodeClass], listed: ListedReservation) -> tuple[str, ...]:
    return tuple(
        sorted(c.name for c in classes if any(map(listed.matches, c.spec.capacity_reservation_selector_terms)))
    )


def reservation_closed(reservation: str) -> UnavailableOffering:
    """While this is in force, the reservation takes no more nodes than it has."""
    return UnavailableOffering(reservation, ANY, keys.RESERVED)
