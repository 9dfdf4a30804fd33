"""Builds the CreateFleet request, and decides which offerings each of its errors makes unavailable."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.api import Json, is_transient
from tidepack.adapters.aws.capacity_reservations import fleet_market
from tidepack.model import labels as keys
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.overlays import RANKED
from tidepack.model.quotas import quota_of
from tidepack.ports.cloud import Fault, LaunchFailure

_NO_CAPACITY = (
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientHostCapacity",
    "UnfulfillableCapacity",
    "Unsupported",
    "ReservationCapacityExceeded",
    "InvalidFleetConfiguration",
    "SpotMaxPriceTooLow",
)
_VCPU_QUOTA = ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded")
_QUOTA = ("MaxFleetCountExceeded", "InstanceLimitExceeded")
_NO_ADDRESSES = ("InsufficientFreeAddressesInSubnet", "InsufficientCidrBlocks")
# Each is about something that the node class names, or about the account, and waiting does not mend it.
_PERMANENT = (
    "InvalidAMIID.",
    "InvalidBlockDeviceMapping",
    "InvalidGroup.",
    "InvalidKMSKey",
    "InvalidPlacementGroup",
    "InvalidSecurityGroupID.",
    "InvalidSnapshot",
    "InvalidSubnetID.",
    "InvalidUserData.",
    "Blocked",
    "OptInRequired",
)
_DENIED = ("UnauthorizedOperation", "AccessDenied")
_GUARDRAILS = ("explicit deny", "service control policy")  # these often forbid only some instance types
_SPOT: Json = {"SpotOptions": {"AllocationStrategy": "price-capacity-optimized"}}
_PRIORITIZED: dict[str, Json] = {
    keys.SPOT: {"SpotOptions": {"AllocationStrategy": "capacity-optimized-prioritized"}},
    keys.ON_DEMAND: {"OnDemandOptions": {"AllocationStrategy": "prioritized"}},
}
IN_PROGRESS = "IdempotentCallInProgress"
_NO_SPOT = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
MAX_TEMPLATES = 50  # in one fleet
MISSING_TEMPLATE = ("InvalidLaunchTemplateName.NotFoundException", "InvalidLaunchTemplateId.NotFound")


def fleet_request(claim: NodeClaim, subnet: str, templates: Mapping[str, str], own_tags: Mapping[str, str]) -> Json:
    """`templates` has each type's launch template, cheapest type first."""
    configs: dict[str, list[Json]] = {}
    # On demand goes by our order, since EC2's own "lowest price" knows nothing of a price file.
    prioritized = claim.capacity_type == keys.ON_DEMAND or (
        claim.capacity_type == keys.SPOT and RANKED in claim.annotations
    )
    for rank, (name, template) in enumerate(templates.items()):
        priority = {"Priority": float(rank)} if prioritized else {}
        configs.setdefault(template, []).append(
            {"InstanceType": name, "SubnetId": subnet, "AvailabilityZone": claim.zone} | priority
        )
    market, options = claim.capacity_type, _PRIORITIZED[claim.capacity_type] if prioritized else _SPOT
    if claim.capacity_type == keys.RESERVED:
        market, options = fleet_market(claim)
    every_tag = {**own_tags, tags.POOL: claim.pool, tags.ATTEMPT: claim.attempt.token}
    return options | {
        "Type": "instant",
        "ClientToken": claim.attempt.token,
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": len(claim.attempt.claims),
            "DefaultTargetCapacityType": market,
        },
        "LaunchTemplateConfigs": [
            {
                "LaunchTemplateSpecification": {"LaunchTemplateName": template, "Version": "$Latest"},
                "Overrides": overrides,
            }
            for template, overrides in configs.items()
        ],
        "TagSpecifications": tags.specifications(every_tag, "instance", "volume", "fleet"),
    }


def overrides(request: Json) -> Iterator[Json]:
    return (override for config in request["LaunchTemplateConfigs"] for override in config["Overrides"])


def template_names(request: Json) -> list[str]:
    return [config["LaunchTemplateSpecification"]["LaunchTemplateName"] for config in request["LaunchTemplateConfigs"]]


def is_permanent(code: str, message: str) -> bool:
    """Whether every launch of the node class will fail in this way until someone mends it."""
    return code.startswith(_PERMANENT) or (code in _DENIED and not any(words in message for words in _GUARDRAILS))


def reply_failures(request: Json, pool: str, reply: Json) -> Iterator[LaunchFailure]:
    launched = any(entry.get("InstanceIds") for entry in reply.get("Instances", ()))
    for error in reply.get("Errors", ()):
        code, message = error.get("ErrorCode", "Unknown"), error.get("ErrorMessage", "")
        named = error.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
        name = named.get("InstanceType")
        for failure in failures(request, pool, code, message, [named] if name else overrides(request)):
            if name and (launched or name in message) and failure.report and not failure.unavailable:
                # Another type did launch, or EC2 blames this one. A pool that backed off would ask for it again.
                yield replace(failure, unavailable=UnavailableOffering(name, ANY, ANY, pool), fault=None)
            else:
                yield failure


def failures(request: Json, pool: str, code: str, message: str, failed: Iterable[Json]) -> Iterator[LaunchFailure]:
    """`failed` are the overrides that the error is about."""
    capacity_type = request["TargetCapacitySpecification"]["DefaultTargetCapacityType"]
    zone = next(overrides(request))["AvailabilityZone"]
    if code == _NO_SPOT:
        yield LaunchFailure(code, message, UnavailableOffering(ANY, ANY, keys.SPOT), report=True)
    elif code in _NO_ADDRESSES:
        yield LaunchFailure(code, message, UnavailableOffering(ANY, zone, ANY, pool), True, Fault.ADDRESSES)
    elif code in _VCPU_QUOTA:
        # An error about several overrides is sure to concern only the quota of the first, which EC2 is to prefer.
        names = [override["InstanceType"] for override in failed]
        for name in names:
            if quota_of(name, capacity_type) == quota_of(names[0], capacity_type):
                yield LaunchFailure(
                    code, message, UnavailableOffering(name, ANY, capacity_type), True, Fault.VCPU_QUOTA
                )
    elif is_permanent(code, message):
        yield LaunchFailure(code, message, report=True, fault=Fault.NODE_CLASS)
    elif code in _NO_CAPACITY or code in _QUOTA:
        for override in failed:  # a quota applies to the whole region, so no other zone would help
            unavailable = UnavailableOffering(override["InstanceType"], ANY if code in _QUOTA else zone, capacity_type)
            yield LaunchFailure(code, message, unavailable, report=code in _QUOTA)
    else:  # a transient error or a missing template is retried; anything else is reported to the operator
        yield LaunchFailure(code, message, report=not is_transient(code) and code not in MISSING_TEMPLATE)
