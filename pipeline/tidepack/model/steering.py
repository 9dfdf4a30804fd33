"""What steering stores beside the target layout: the excess over the bound, and the objects that it may not patch."""

from tidepack.model.base import Value

STEERED = "steered"  # the note that says when this installation last wrote a soft taint or a deletion cost


class Excess(Value, frozen=True):
    """What the nodes cost above the bound for their pods, in $/h. It has no time, so a like scan writes nothing."""

    bound: float
    by_cause: dict[str, float]


class SteeringRefusal(Value, frozen=True):
    """A patch that failed. Its key is `node/NAME`, `pod/NAMESPACE/NAME`, or `namespace/NAME` for all pods there."""

    reason: str
    until: float
    failures: int = 1
