"""What workers tell each other about instances and zones, so that one call to the cloud serves all of them."""

from enum import StrEnum

from tidepack.model.base import Value


class InstanceLookup(Value, frozen=True):
    """The cloud's latest answer about the instances that are to be removed."""

    asked: float
    answered: float
    states: dict[str, str]  # by instance id; empty for one that the cloud does not know


class TerminateOutcome(StrEnum):
    """The values are part of the stored format."""

    ACCEPTED = "accepted"  # or the instance had ended already
    UNKNOWN = "unknown"  # the cloud does not know the instance, or not yet
    NOT_OURS = "not-ours"  # it lacks this cluster's tag
    REFUSED = "refused"


class TerminateResult(Value, frozen=True):
    outcome: TerminateOutcome
    refusal: str = ""


class TerminateRequest(Value, frozen=True):
    """A drain's word that its instance may end now, and then the cloud's answer."""

    time: float  # of the request, or of the result once there is one
    result: TerminateResult | None = None
    node: str = ""  # a digest of the node and its pods; the request lapses when that changes


class ZonalShift(Value, frozen=True):
    """The cluster's traffic has been moved away from a zone."""

    zone_id: str
    cause: str  # a clause that names the zone and the kind of shift
    seen: float
