"""EC2's capacity reservations and Capacity Blocks: instances of one type in one zone that are paid for already."""

from tidepack.model.base import Value

DEFAULT, CAPACITY_BLOCK = "default", "capacity-block"


class CapacityReservation(Value, frozen=True):
    id: str
    instance_type: str
    zone: str
    # The most instances that this cluster can have in it, with those that it has. Plans subtract the nodes and
    # NodeClaims that carry its id, as those are never behind.
    size: int
    node_classes: tuple[str, ...]  # those that select it
    reservation_type: str = DEFAULT
    interruptible: bool = False
    ends: float = 0  # zero if it has no end
