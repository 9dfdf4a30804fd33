"""CreateFleet, of type instant."""

import math
import uuid
from collections import Counter
from dataclasses import dataclass

from tests.harness.ec2.capacity_reservations import FLEET_MARKETS, INTERRUPTIBLE, market_of, target_of
from tests.harness.ec2.catalog import architectures
from tests.harness.ec2.cni import launch_prefixes
from tests.harness.ec2.launch_options import unsupported
from tests.harness.ec2.listing import check_tag_specifications, check_tags, like, tag_list, tags_for
from tests.harness.ec2.templates import Template, decode_user_data
from tests.harness.ec2.wire import ZONE_IDS, AwsError

STRATEGIES = {
    "on-demand": ("lowest-price", "prioritized"),
    "spot": ("lowest-price", "price-capacity-optimized", "capacity-optimized", "capacity-optimized-prioritized"),
}
QUOTA_CODES = {"on-demand": "VcpuLimitExceeded", "spot": "MaxSpotInstanceCountExceeded"}


@dataclass
class Pool:
    """One override, resolved."""

    template: Template
    override: dict
    data: dict
    offering: tuple  # (type, zone, capacity type)
    image: str
    user_data: str
    price: float
    problem: tuple | None  # (code, message) if it can never launch

    def echo(self):
        return {
            "LaunchTemplateAndOverrides": {
                "LaunchTemplateSpecification": {"LaunchTemplateId": self.template.id, "Version": "1"},
                "Overrides": self.override,
            },
            "Lifecycle": market_of(self.data) or self.offering[2],
        }

    def error(self, code, message):
        return self.echo() | {"ErrorCode": code, "ErrorMessage": message}


class Fleets:
    def __init__(self, aws):
        self._aws = aws
        self._replies = {}
        self._rules = []
        self.in_progress = set()  # the tokens whose first call EC2 has yet to finish
        self.mistakes = []

    def set_capacity(self, count, patterns, code):
        self._rules.insert(0, (patterns, math.inf if count is None else count, code, Counter()))

    def _capacity(self, offering):
        """(instances left, the error once there are none, the tally to charge). The newest matching rule counts."""
        for patterns, count, code, taken in self._rules:
            if all(map(like, offering, patterns)):
                return count - taken[offering], code, taken
        return math.inf, None, Counter()

    def create_fleet(self, params, failure=None):
        """Returns the reply and the new instances; None for those on a replay. `failure` fails every override."""
        token = params.get("ClientToken")
        if token is not None and (len(token) > 64 or not token.isascii()):
            raise AwsError("InvalidParameterValue", "A client token is at most 64 ASCII characters")
        if token in self.in_progress:
            raise AwsError("IdempotentCallInProgress", "A call with this client token is in progress")
        if token and token in self._replies and not self._aws.ignore_client_token:
            earlier, reply = self._replies[token]
            if earlier != params:
                raise AwsError("IdempotentParameterMismatch", "This client token was used with other parameters")
            if failure:
                return {"FleetId": reply["FleetId"], "Errors": [{"ErrorCode": failure}]}, None
            return reply, None
        kind, count, strategy = _check(params)
        pools = [pool for config in params["LaunchTemplateConfigs"] for pool in self._pools(config, kind, params)]
        if len({(pool.template.id, pool.offering) for pool in pools}) < len(pools):
            raise AwsError("InvalidFleetConfig", "The fleet names one instance pool twice")
        self.mistakes += [": ".join(pool.problem) for pool in pools if pool.problem]
        reply = {"FleetId": f"fleet-{uuid.uuid4()}", "Instances": [], "Errors": []}
        launched = []
        for pool in sorted(pools, key=lambda pool: self._rank(pool, strategy, count)):
            if failure or pool.problem:
                reply["Errors"].append(pool.error(*(pool.problem or (failure, "An injected failure"))))
            elif len(launched) < count:
                launched += self._fill(pool, count - len(launched), params, reply)
        self._replies[token] = params, reply
        return reply, launched

    def _rank(self, pool, strategy, count):
        if strategy.endswith("prioritized"):
            return pool.override.get("Priority", math.inf), pool.price
        # The capacity strategies prefer pools deep enough for the whole request.
        return "capacity" in strategy and self._capacity(pool.offering)[0] < count, pool.price

    def _fill(self, pool, wanted, params, reply):
        aws, (name, zone, kind), subnet = self._aws, pool.offering, pool.override["SubnetId"]
        left, code, taken = self._capacity(pool.offering)
        if (in_group := aws.placement_groups.room(pool.data, zone)) < min(left, wanted):
            reply["Errors"].append(pool.error(*aws.placement_groups.full(pool.data)))
            wanted = in_group
        room, code = min(
            # A reservation is charged to the quota when it is made, and its capacity is held for it.
            (math.inf if target_of(pool.data) else aws.quotas.room(name, kind), QUOTA_CODES[kind]),
            (aws.free_addresses(subnet) // (1 + 16 * launch_prefixes(pool.data)), "InsufficientFreeAddressesInSubnet"),
            (aws.reservations.room(pool.data), "ReservationCapacityExceeded") if target_of(pool.data) else (left, code),
            key=lambda limit: max(limit[0], 0),
        )
        tags = _instance_tags(pool.template, params) | {
            "aws:ec2:fleet-id": reply["FleetId"],
            "aws:ec2launchtemplate:id": pool.template.id,
            "aws:ec2launchtemplate:version": "1",
        }
        launched = [
            aws.machines.launch(
                hidden_for=aws.visibility_delay,
                type=name,
                zone=zone,
                capacity_type=kind,
                price=pool.price,
                tags=dict(tags),
                image=pool.image,
                user_data=pool.user_data,
                subnet=subnet,
                client_token=params.get("ClientToken"),
                template=pool.data,
                reservation=aws.reservations.place(pool.data, pool.offering),
                security_groups=tuple(pool.template.security_groups),
            )
            for _ in range(min(wanted, room))
        ]
        taken[pool.offering] += len(launched)
        for instance in launched:
            aws.cni.launched(instance)
        if launched:
            place = {"AvailabilityZone": zone, "AvailabilityZoneId": ZONE_IDS[zone], "SubnetId": subnet}
            ids = [instance.id for instance in launched]
            reply["Instances"].append(pool.echo() | place | {"InstanceIds": ids, "InstanceType": name})
        if len(launched) < wanted:
            reply["Errors"].append(pool.error(code, f"No more {kind} {name} can be launched in {zone}"))
        return launched

    def _pools(self, config, kind, params):
        aws, reference = self._aws, config.get("LaunchTemplateSpecification", {})
        template = aws.templates.get(reference)
        if "Version" not in reference:
            raise AwsError("MissingParameter", "The launch template's Version is required")
        if reference["Version"] not in ("1", "$Latest", "$Default"):
            raise AwsError("InvalidLaunchTemplateId.VersionNotFound", f"No version {reference['Version']}")
        check_tags(tag_list(_instance_tags(template, params)))
        user_data = decode_user_data(
            reference.get("LaunchTemplateSpecificationUserData", template.data.get("UserData", ""))
        )
        for override in config.get("Overrides") or [{}]:
            data = aws.placement_groups.named(template.data) | override
            if missing := [key for key in ("InstanceType", "ImageId", "SubnetId") if key not in data]:
                raise AwsError("MissingParameter", f"Neither the template nor the override gives {missing[0]}")
            name, subnet = data["InstanceType"], aws.moto.subnets().get(data["SubnetId"])
            if name not in aws.catalog.zones:
                raise AwsError("InvalidParameterValue", f"The instance type '{name}' does not exist")
            if subnet is None:
                raise AwsError("InvalidSubnetID.NotFound", f"The subnet ID '{data['SubnetId']}' does not exist")
            zone = subnet["AvailabilityZone"]
            if override.get("AvailabilityZone", zone) != zone:
                raise AwsError("InvalidParameterValue", f"{data['SubnetId']} is not in {override['AvailabilityZone']}")
            image, offering = aws.images.get(data["ImageId"]), (name, zone, kind)
            problem = self._problem(template, data, image, offering, params)
            price = aws.catalog.prices.get(offering, math.inf)
            yield Pool(template, override, data, offering, image.id, user_data, price, problem)

    def _problem(self, template, data, image, offering, params):
        aws, (name, zone, kind) = self._aws, offering
        if zone not in aws.catalog.zones[name] or offering not in aws.catalog.prices:
            return "InvalidFleetConfiguration", f"{name} is not offered as {kind} in {zone}"
        market = params["TargetCapacitySpecification"]["DefaultTargetCapacityType"]
        if problem := aws.reservations.problem(data, name, zone, market):
            return problem
        if image.architecture not in architectures(name):
            return "InvalidParameterValue", f"The architecture of {name} does not match the AMI's, {image.architecture}"
        if (profile := data.get("IamInstanceProfile")) and aws.moto.profile(profile) is None:
            value = profile.get("Name") or profile.get("Arn")
            return "InvalidParameterValue", (
                f"Value ({value}) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name"
            )
        if unknown := [group for group in template.security_groups if group not in aws.moto.security_groups()]:
            return "InvalidGroup.NotFound", f"The security group '{unknown[0]}' does not exist"
        vpc = aws.moto.subnets()[data["SubnetId"]]["VpcId"]
        if strangers := [g for g in template.security_groups if aws.moto.security_groups()[g]["VpcId"] != vpc]:
            return "InvalidParameter", f"{strangers[0]} and {data['SubnetId']} belong to different networks"
        if problem := unsupported(data, name) or aws.placement_groups.problem(data, name, kind):
            return problem
        if kind == "on-demand" and tags_for(data, "spot-instances-request"):
            return "InvalidParameterValue", "The template tags a spot request, but an on-demand launch has none"
        tags_in_metadata = data.get("MetadataOptions", {}).get("InstanceMetadataTags") == "enabled"
        if tags_in_metadata and any("/" in key or " " in key for key in _instance_tags(template, params)):
            return "InvalidParameterValue", "Tag keys in instance metadata cannot hold a slash or a space"
        return None


def _instance_tags(template, params):
    return tags_for(template.data, "instance") | tags_for(params, "instance")


def _check(params):
    if params.get("Type") != "instant":
        raise AwsError("InvalidParameterValue", "Type must be instant: the default, maintain, relaunches instances")
    if not 1 <= len(params.get("LaunchTemplateConfigs", [])) <= 50:
        raise AwsError("InvalidParameterValue", "A fleet takes from 1 to 50 launch template configs")
    check_tag_specifications(params, {"fleet", "instance", "volume", "network-interface"})
    target = params.get("TargetCapacitySpecification", {})
    kind, count = target.get("DefaultTargetCapacityType"), target.get("TotalTargetCapacity", 0)
    if (kind == "reserved-capacity") != (
        INTERRUPTIBLE in params.get("ReservedCapacityOptions", {}).get("ReservationTypes", ())
    ):
        raise AwsError("InvalidParameterCombination", "ReservedCapacityOptions go with the type reserved-capacity")
    kind = "on-demand" if kind in FLEET_MARKETS else kind
    if kind not in STRATEGIES or count < 1:
        raise AwsError("InvalidTargetCapacitySpecification", "Give a capacity type and a positive total")
    if target.get("OnDemandTargetCapacity" if kind == "spot" else "SpotTargetCapacity"):
        raise AwsError("InvalidTargetCapacitySpecification", "This test double takes one capacity type a call")
    options = params.get("SpotOptions" if kind == "spot" else "OnDemandOptions", {})
    strategy = options.get("AllocationStrategy", "lowest-price")
    if strategy not in STRATEGIES[kind]:
        raise AwsError("InvalidParameterValue", f"'{strategy}' is not an allocation strategy for {kind}")
    return kind, count, strategy
