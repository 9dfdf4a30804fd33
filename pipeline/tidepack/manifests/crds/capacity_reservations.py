"""The fields of an EC2NodeClass that concern capacity reservations. The status has Karpenter's, and the counts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from tidepack.manifests.common import Document, Wire, at, decode, format_time, timestamp
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.capacity_reservations import DEFAULT
from tidepack.model.nodeclasses import CapacityReservationTerm, NodeClass
from tidepack.model.reservation_supply import (
    ACTIVE,
    KnownReservation,
    ListedReservation,
    ReservationSupply,
    terms_digest,
)

ID_PATTERN, OWNER_PATTERN = r"^cr-[0-9a-z]{1,60}$", r"^[0-9]{12}$"
MAX_TAGS = 20
Instances = Annotated[int, Meta(ge=0, le=1_000_000)]


def check_reservation_terms(terms: Sequence[CapacityReservationTerm]) -> None:
    for index, term in enumerate(terms):
        place = f"spec.capacityReservationSelectorTerms[{index}]"
        if not (term.id or term.tags or term.instance_match_criteria):
            raise InputError(f"{place}: set id, tags or instanceMatchCriteria")
        if term.id and term != CapacityReservationTerm(term.id):
            raise InputError(f"{place}: id cannot be set with another field")
        if term.id:
            with at(f"{place}.id"):
                check_reservation_id(term.id)
        if term.owner_id and not re.fullmatch(OWNER_PATTERN, term.owner_id):
            raise InputError(f"{place}.ownerID: {term.owner_id[:40]!r} is not an account id of 12 digits; quote it")
        if len(term.tags) > MAX_TAGS or not all(key and value for key, value in term.tags.items()):
            raise InputError(f"{place}.tags: at most {MAX_TAGS} are allowed, and no key or value may be empty")


def check_reservation_id(text: str) -> None:
    if not re.fullmatch(ID_PATTERN, text):
        raise InputError(f"{text[:40]!r} is not an id such as cr-0a1b2c3d")


class ReservationStatus(Wire, omit_defaults=True):
    id: str
    instance_type: str
    availability_zone: str
    owner_id: str = field(default="", name="ownerID")
    instance_match_criteria: str = ""
    reservation_type: Literal["default", "capacity-block"] | None = None
    state: str = ""
    interruptible: bool = False
    end_time: str | None = None
    total_instance_count: Instances | None = None
    available_instance_count: Instances | None = None


class _Status(Wire):
    capacity_reservations: list[ReservationStatus] = []


class _NodeClass(Wire):
    status: _Status = field(default_factory=_Status)


def reservation_status(listed: ListedReservation, now: float) -> Document:
    status = ReservationStatus(
        listed.id,
        listed.instance_type,
        listed.zone,
        listed.owner_id,
        listed.match_criteria,
        "default" if listed.reservation_type == DEFAULT else "capacity-block",
        listed.state_at(now),
        listed.interruptible,
        format_time(listed.ends) if listed.ends else None,
        listed.total,
        listed.available,
    )
    document: Document = msgspec.to_builtins(status)
    return document


class ReservationsInFiles:
    """Gathers the reservations that node classes show in their status."""

    def __init__(self) -> None:
        self._shown: dict[str, list[ReservationStatus]] = {}  # by node class

    def add(self, name: str, document: Document) -> None:
        shown = decode(document, _NodeClass).status.capacity_reservations
        for index, status in enumerate(shown):
            with at(f"status.capacityReservations[{index}].id"):
                check_reservation_id(status.id)
            with at(f"status.capacityReservations[{index}].endTime"):
                timestamp(status.end_time)
        self._shown[name] = shown

    def supply(
        self, classes: Iterable[NodeClass], node_labels: Iterable[Mapping[str, str]], warnings: list[str]
    ) -> ReservationSupply | None:
        held = Counter(labels.get(keys.RESERVATION_ID) for labels in node_labels)
        terms = {found.name: digest for found in classes if (digest := terms_digest(found))}
        known: dict[str, KnownReservation] = {}
        for name in sorted(terms):
            if not self._shown.get(name):
                warnings.append(
                    f"EC2NodeClass {name} selects capacity reservations, but its status.capacityReservations lists "
                    "none, so none is planned."
                )
            for status in self._shown.get(name, ()):
                if status.id not in known and status.available_instance_count is None:
                    warnings.append(
                        f"EC2NodeClass {name}: its status does not say how much of {status.id} is free, so it is taken "
                        "to be full. Add availableInstanceCount to that entry of status.capacityReservations."
                    )
                found = known.get(status.id) or _known(status, held[status.id])
                known[status.id] = replace(found, node_classes=tuple(dict.fromkeys((*found.node_classes, name))))
        return ReservationSupply(dict(sorted(known.items())), terms) if known else None


def _known(status: ReservationStatus, held: int) -> KnownReservation:
    available = status.available_instance_count or 0
    total = held + available if status.total_instance_count is None else status.total_instance_count
    listed = ListedReservation(
        status.id,
        status.instance_type,
        status.availability_zone,
        total,
        available,
        status.state or ACTIVE,
        status.owner_id,
        status.instance_match_criteria,
        status.reservation_type or DEFAULT,
        status.interruptible,
        ends=timestamp(status.end_time),
    )
    return KnownReservation(listed, min(total, held + available))
