"""Asks AWS whether our calls would be allowed, without changing anything."""

from collections.abc import Iterator

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.api import Aws, AwsError, Json, filters
from tidepack.model.nodeclasses import ResolvedNodeClass

_READS = (
    "describe_instances",
    "describe_instance_types",
    "describe_instance_type_offerings",
    "describe_launch_templates",
    "describe_spot_price_history",
    "describe_subnets",
    "describe_security_groups",
    "describe_images",
)
_DENIALS = ("UnauthorizedOperation", "AccessDenied", "AuthFailure")


def caller(aws: Aws) -> str:
    return str(aws.call("sts", "get_caller_identity")["Arn"])


def denied(aws: Aws, cluster: str, resolved: ResolvedNodeClass | None) -> Iterator[str]:
    """Yields the EC2 actions whose dry run is denied. Some can be tried only once a template or instance exists."""
    calls: list[tuple[str, Json]] = [(action, {}) for action in _READS]
    owned, ours = tags.owned(cluster), filters({f"tag:{tags.CLUSTER}": [cluster]})
    template = {"LaunchTemplateName": f"tidepack-{cluster[:90]}-doctor", "LaunchTemplateData": {"EbsOptimized": True}}
    calls.append(
        ("create_launch_template", template | {"TagSpecifications": tags.specifications(owned, "launch-template")})
    )
    if found := _first(aws, "describe_launch_templates", "LaunchTemplates", ours):
        name = {"LaunchTemplateName": found["LaunchTemplateName"]}
        calls.append(("delete_launch_template", name))
        if resolved:
            overrides = [{"SubnetId": resolved.subnets[0].id, "InstanceType": "m5.large"}]
            fleet = {
                "Type": "instant",
                "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": "on-demand"},
                "LaunchTemplateConfigs": [
                    {"LaunchTemplateSpecification": name | {"Version": "$Latest"}, "Overrides": overrides}
                ],
                "TagSpecifications": tags.specifications(owned, "instance", "volume", "fleet"),
            }
            calls.append(("create_fleet", fleet))
    if found := _first(aws, "describe_instances", "Reservations", ours):
        instance = found["Instances"][0]["InstanceId"]
        calls.append(("terminate_instances", {"InstanceIds": [instance]}))
        calls.append(("create_tags", {"Resources": [instance], "Tags": tags.listed({tags.CLAIM: "doctor"})}))
    for action, params in calls:
        try:
            aws.call("ec2", action, DryRun=True, **params)
        except AwsError as error:
            if error.code.startswith(_DENIALS):
                yield "ec2:" + action.title().replace("_", "")


def _first(aws: Aws, action: str, field: str, conditions: list[Json]) -> Json | None:
    try:
        return next(aws.pages("ec2", action, field, Filters=conditions), None)
    except AwsError:  # the dry run of this action reports the denial
        return None
