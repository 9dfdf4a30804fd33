"""Placement groups, and the launches whose failures say nothing about an offering outside their placement."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidepack.adapters.aws.api import Aws, Json, filters, tolerating
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.catalog import ANY
from tidepack.model.nodeclasses import NodeClassSpec, PlacementGroup
from tidepack.ports.cloud import LaunchFailure, LaunchResult

_SPREAD_IS_FULL = "spread placement group"  # EC2 reports the limit of seven instances a zone as a lack of capacity


def check(aws: Aws, spec: NodeClassSpec) -> None:
    """Raises InputError if the class selects a group that cannot be used."""
    _described_group(aws, spec)


def placement_group(aws: Aws, spec: NodeClassSpec) -> PlacementGroup | None:
    if (group := _described_group(aws, spec)) is None:
        return None
    name, strategy = group["GroupName"], group["Strategy"]
    zone = _zone_of(aws, name) if strategy == "cluster" else ""
    return PlacementGroup(group["GroupId"], name, strategy, group.get("PartitionCount", 0), zone)


def _described_group(aws: Aws, spec: NodeClassSpec) -> Json | None:
    if (selector := spec.placement_group_selector) is None:
        return None
    # A filter would take * and ? in a name for wildcards.
    named: Json = {"GroupIds": [selector.id]} if selector.id else {"GroupNames": [selector.name]}
    with tolerating("InvalidPlacementGroup"):
        reply = aws.call("ec2", "describe_placement_groups", patience=5, **named)
        if group := next((found for found in reply["PlacementGroups"] if found["State"] == "available"), None):
            return dict(group)
    raise InputError(f"placementGroupSelector: {selector.id or selector.name} is not an available placement group")


def _zone_of(aws: Aws, name: str) -> str:
    inside = filters({"placement-group-name": [name], "instance-state-name": ["pending", "running"]})
    for reservation in aws.pages("ec2", "describe_instances", "Reservations", Filters=inside, MaxResults=1000):
        for instance in reservation["Instances"]:
            if instance["Placement"].get("GroupName") == name:
                return str(instance["Placement"]["AvailabilityZone"])
    return ""


def placement_of(spec: NodeClassSpec, labels: Mapping[str, str]) -> Json:
    """The launch template's `Placement` for a NodeClaim with these labels. It is empty for most."""
    found: Json = {"Tenancy": keys.DEDICATED} if labels.get(keys.TENANCY) == keys.DEDICATED else {}
    if spec.placement_group_selector:
        found["GroupId"] = labels[keys.PLACEMENT_GROUP]
        if labels.get(keys.PARTITION, "").isdecimal():
            found["PartitionNumber"] = int(labels[keys.PARTITION])
    return found


def confined(result: LaunchResult, recorded: Json) -> LaunchResult:
    """A group or dedicated hardware can be out of capacity where other pools still get instances."""
    if not recorded.get("placement"):
        return result
    return replace(result, failures=tuple(_confined(failure, recorded["pool"]) for failure in result.failures))


def _confined(failure: LaunchFailure, pool: str) -> LaunchFailure:
    unavailable = failure.unavailable
    if unavailable is None or unavailable.zone == ANY or unavailable.pool != ANY:
        return failure
    if _SPREAD_IS_FULL in failure.message:
        whole_zone = replace(unavailable, instance_type=ANY, capacity_type=ANY, pool=pool)
        return replace(failure, unavailable=whole_zone, report=True)
    return replace(failure, unavailable=replace(unavailable, pool=pool))
