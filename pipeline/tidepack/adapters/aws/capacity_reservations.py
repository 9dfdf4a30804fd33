"""Lists capacity reservations, and aims a launch at one."""

from msgspec.structs import replace

from tidepack.adapters.aws.api import Aws, Json
from tidepack.model import labels as keys
from tidepack.model.capacity_reservations import CAPACITY_BLOCK, DEFAULT
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClassSpec
from tidepack.model.reservation_supply import FULL, ListedReservation, reservation_closed
from tidepack.ports.cloud import Fault, LaunchFailure, LaunchResult

_PLATFORM = "Linux/UNIX"
_INTERRUPTIBLE = "interruptible-capacity-reservation"


def list_reservations(aws: Aws) -> list[ListedReservation]:
    """Terms are matched by the caller: one listing serves every class, and an id that is gone fails no call."""
    described = aws.pages("ec2", "describe_capacity_reservations", "CapacityReservations", patience=1, MaxResults=1000)
    return list(map(_listed, described))


def _listed(found: Json) -> ListedReservation:
    return ListedReservation(
        found["CapacityReservationId"],
        found.get("InstanceType", ""),
        found.get("AvailabilityZone", ""),
        found.get("TotalInstanceCount", 0),
        found.get("AvailableInstanceCount", 0),
        found["State"],
        found.get("OwnerId", ""),
        found.get("InstanceMatchCriteria", ""),
        found.get("ReservationType", DEFAULT),
        found.get("Interruptible", False),
        found["StartDate"].timestamp() if "StartDate" in found else 0,
        found["EndDate"].timestamp() if "EndDate" in found else 0,
        found.get("PlacementGroupArn", "").partition("placement-group/")[2],
        _unfit(found),
        {tag["Key"]: tag.get("Value", "") for tag in found.get("Tags", ())},
    )


def _unfit(found: Json) -> str:
    if (platform := found.get("InstancePlatform", _PLATFORM)) != _PLATFORM:
        return f"is for {platform}, and not for {_PLATFORM}"
    if (tenancy := found.get("Tenancy", keys.DEFAULT_TENANCY)) != keys.DEFAULT_TENANCY:
        return f"has the tenancy {tenancy}, and tidepack uses only reservations of default tenancy"
    if (kind := found.get("ReservationType", DEFAULT)) not in (DEFAULT, CAPACITY_BLOCK):
        return f"is of the type {kind}, which tidepack does not know"
    return "is on an Outpost" if found.get("OutpostArn") else ""


def _market(claim: NodeClaim) -> str:
    """Empty for an ordinary reservation, which takes on-demand instances."""
    if claim.labels.get(keys.RESERVATION_TYPE) == CAPACITY_BLOCK:
        return CAPACITY_BLOCK
    return _INTERRUPTIBLE if claim.labels.get(keys.RESERVATION_INTERRUPTIBLE) == "true" else ""


def template_options(claim: NodeClaim, spec: NodeClassSpec) -> Json:
    """What a launch template needs for the claim's capacity type. It is empty for most."""
    if claim.capacity_type == keys.RESERVED:
        wanted = {
            "CapacityReservationPreference": "capacity-reservations-only",
            "CapacityReservationTarget": {"CapacityReservationId": claim.labels[keys.RESERVATION_ID]},
        }
        market = {"InstanceMarketOptions": {"MarketType": _market(claim)}} if _market(claim) else {}
        return {"CapacityReservationSpecification": wanted} | market
    if claim.capacity_type == keys.ON_DEMAND and spec.capacity_reservation_selector_terms:
        # EC2 would put it in an open reservation, and so take the room of a node that was planned there.
        return {"CapacityReservationSpecification": {"CapacityReservationPreference": "none"}}
    return {}


def fleet_market(claim: NodeClaim) -> tuple[str, Json]:
    """For a reserved claim, the fleet's capacity type and the options that go with it."""
    if _market(claim) == _INTERRUPTIBLE:
        return "reserved-capacity", {"ReservedCapacityOptions": {"ReservationTypes": [_INTERRUPTIBLE]}}
    return _market(claim) or keys.ON_DEMAND, {}


def confined_to_reservation(result: LaunchResult, recorded: Json) -> LaunchResult:
    """A reservation that refuses a launch says nothing of on-demand capacity, or of the node class.

    A fault of the class shows again when the pods are launched elsewhere.
    """
    if not (reservation := recorded.get("reservation")):
        return result
    failures, closed = result.failures, reservation_closed(reservation)
    if not failures and len(result.instances) < recorded["fleet"]["TargetCapacitySpecification"]["TotalTargetCapacity"]:
        failures = (LaunchFailure(FULL, "the fleet came back short", closed),)

    def confined(failure: LaunchFailure) -> LaunchFailure:
        is_passing = not (failure.unavailable or failure.report)
        if is_passing or failure.fault is Fault.ADDRESSES:
            return failure
        return replace(failure, message=f"{reservation}: {failure.message}", unavailable=closed, fault=None)

    return replace(result, failures=tuple(map(confined, failures)))
