"""The capacity reservations that an edited class selects. Only AWS knows their tags, so a diff assumes the worst."""

from msgspec.structs import replace

from tidepack.model.nodeclasses import NodeClass
from tidepack.model.reservation_supply import KnownReservation, ReservationSupply, terms_digest

_FIELD = "capacityReservationSelectorTerms"


def supply_after(
    supply: ReservationSupply | None, old: NodeClass | None, new: NodeClass
) -> tuple[ReservationSupply | None, dict[str, str]]:
    """Returns it, and what had to be guessed, by field."""
    before = old.spec.capacity_reservation_selector_terms if old else ()
    after = new.spec.capacity_reservation_selector_terms
    if before == after:
        return supply, {}
    supply = supply or ReservationSupply()

    def reselected(known: KnownReservation) -> KnownReservation:
        suspects = [term for term in before if known.listed.matches(replace(term, tags={}))]
        kept = new.name in known.node_classes and bool(suspects) and all(term in after for term in suspects)
        users = {*known.node_classes} - {new.name}
        users |= {new.name} if kept or any(map(known.listed.matches, after)) else set()
        return replace(known, node_classes=tuple(sorted(users)))

    reservations = {name: reselected(known) for name, known in supply.reservations.items()}
    guess = "it is taken to find no reservation by a changed tag, and none that no class's status shows"
    certain = all(term.id in reservations for term in after)
    changed = ReservationSupply(reservations, supply.terms | {new.name: terms_digest(new)})
    return changed, {} if certain else {_FIELD: guess}
