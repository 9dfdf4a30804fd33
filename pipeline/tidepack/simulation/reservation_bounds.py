"""The capacity reservations that the lower bound may use."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidepack.model.nodeclasses import NodeClass
from tidepack.model.reservation_supply import ReservationSupply
from tidepack.simulation.scenario import Scenario
from tidepack.stages.status.capacity_reservations import matched


def supply_at(scenario: Scenario, classes: Iterable[NodeClass], moment: float) -> ReservationSupply | None:
    """Other users are left out, since a cluster that had filled a reservation before them would keep all of it."""
    listing = [replace(declared, others=()).listed(0, moment) for declared in scenario.capacity_reservations]
    return matched(listing, list(classes)) if listing else None
