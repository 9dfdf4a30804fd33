"""Placement groups, with the limits that EC2's user guide gives for each strategy."""

import math

from tests.harness.ec2.catalog import specs
from tests.harness.ec2.wire import AwsError, new_id

SPREAD_LIMIT = 7  # running instances in a zone
SPREAD_IS_FULL = (
    "You've reached the limit of instances in this spread placement group. "
    "A spread placement group can have up to seven instances per Availability Zone."
)


class PlacementGroups:
    def __init__(self, aws):
        self._aws = aws
        self.by_id = {}

    def add(self, name, strategy, partitions=None):
        group = {"GroupId": new_id("pg"), "GroupName": name, "Strategy": strategy, "State": "available"}
        self.by_id[group["GroupId"]] = group | ({"PartitionCount": partitions} if partitions else {})
        return group["GroupId"]

    def describe_placement_groups(self, params):
        found = list(self.by_id.values())
        for field, key in (("GroupIds", "GroupId"), ("GroupNames", "GroupName")):
            for value in params.get(field, ()):
                if not any(group[key] == value for group in self.by_id.values()):
                    raise AwsError("InvalidPlacementGroup.Unknown", f"The Placement Group '{value}' is unknown.")
            found = [group for group in found if group[key] in params.get(field, [group[key]])]
        return {"PlacementGroups": found}

    def of(self, data):
        placement = data.get("Placement", {})
        named = (group for group in self.by_id.values() if group["GroupName"] == placement.get("GroupName"))
        return self.by_id.get(placement.get("GroupId")) or next(named, None)

    def named(self, data):
        """The template's data, with the group's name as an instance shows it."""
        group = self.of(data)
        return data | {"Placement": data["Placement"] | {"GroupName": group["GroupName"]}} if group else data

    def problem(self, data, name, capacity_type):
        """(code, message) if this instance type can never be launched with the template's placement."""
        placement, group = data.get("Placement", {}), self.of(data)
        if (wanted := placement.get("GroupId") or placement.get("GroupName")) and group is None:
            return "InvalidPlacementGroup.Unknown", f"The Placement Group '{wanted}' is unknown."
        if "PartitionNumber" in placement and not 1 <= placement["PartitionNumber"] <= (group or {}).get(
            "PartitionCount", 0
        ):
            return "InvalidParameterValue", "The placement group has no such partition"
        if group and group["Strategy"] not in specs()[name]["PlacementGroupInfo"]["SupportedStrategies"]:
            return "InvalidParameterCombination", f"{name} does not support the strategy {group['Strategy']}"
        dedicated = placement.get("Tenancy") == "dedicated"
        if group and dedicated and (group["Strategy"] == "spread" or group.get("PartitionCount", 0) > 2):
            return "InvalidParameterCombination", "This placement group takes no Dedicated Instances"
        if dedicated and capacity_type == "spot" and not _has_dedicated_spot(name):
            return "InvalidParameterCombination", f"{name} cannot be a Dedicated Spot Instance"
        return None

    def room(self, data, zone):
        """How many more instances the template's group takes in that zone."""
        if (group := self.of(data)) is None or group["Strategy"] == "partition":
            return math.inf
        running = (found for found in self._aws.machines.by_id.values() if found.state != "terminated")
        zones = [found.zone for found in running if self.of(found.template) is group]
        if group["Strategy"] == "spread":
            return SPREAD_LIMIT - zones.count(zone)
        return math.inf if set(zones) <= {zone} else 0

    def full(self, data):
        if self.of(data)["Strategy"] == "spread":
            return "UnfulfillableCapacity", SPREAD_IS_FULL
        return "InsufficientInstanceCapacity", "The placement group is in another Availability Zone"


def _has_dedicated_spot(name):
    """The largest size and the metal sizes of every family but the T ones."""
    family, size = name.split(".")
    vcpus = {n: info["VCpuInfo"]["DefaultVCpus"] for n, info in specs().items() if n.startswith(f"{family}.")}
    largest = "metal" in size or vcpus[name] == max(count for n, count in vcpus.items() if "metal" not in n)
    return largest and not specs()[name]["BurstablePerformanceSupported"]
