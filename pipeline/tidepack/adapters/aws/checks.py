"""Asks AWS whether our calls would be allowed. It makes a launch template for that, and launches nothing."""

import json
import re
import uuid
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.adapters.aws import profiles, tags
from tidepack.adapters.aws.api import Aws, AwsError, Json, filters, tolerating
from tidepack.adapters.aws.templates import NodeOptions, template_data
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.catalog import InstanceType
from tidepack.model.interfaces import interfaces
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork, ResolvedNodeClass
from tidepack.ports.cloud import Fleet, Launcher
from tidepack.ports.errors import BusyError

_READS = (
    "describe_instances",
    "describe_instance_status",
    "describe_instance_types",
    "describe_instance_type_offerings",
    "describe_launch_templates",
    "describe_spot_price_history",
    "describe_subnets",
    "describe_security_groups",
    "describe_images",
)
_DENIALS = ("UnauthorizedOperation", "AccessDenied", "AuthFailure")
_DENIED_ACTION = re.compile(r"not authorized to perform: ([\w-]+:\w+)")
_SAMPLE_TYPES = {"amd64": "m5.xlarge", "arm64": "m6g.xlarge"}  # nearly every zone has them
# No instance has this id. The policy names it, because it could not meet a condition on a tag.
_NO_INSTANCE = "i-00000000"


class DryRuns(NamedTuple):
    denied: list[str]  # actions, as IAM names them
    caveats: list[str]  # what was not shown either way


def caller(aws: Aws) -> str:
    try:
        return str(aws.call("sts", "get_caller_identity")["Arn"])
    except BusyError:  # with Pod Identity, a private cluster needs no route to STS
        with tolerating("UnauthorizedOperation"):  # only a known caller is told that
            aws.call("ec2", "describe_subnets", MaxResults=5)
        return "EC2 accepts them; STS does not answer, so their role is not shown"


def account_permissions(aws: Aws, cluster: str) -> DryRuns:
    """The calls that concern no node class."""
    runs = DryRuns([], [])
    for action in _READS:
        _try(aws, runs, action)
    _try(
        aws,
        runs,
        "create_launch_template",
        LaunchTemplateName=f"tidepack-{cluster[:90]}-doctor",
        LaunchTemplateData={"EbsOptimized": True},
        TagSpecifications=tags.specifications(tags.owned(cluster), "launch-template"),
    )
    if instance := _our_instance(aws, cluster):
        _try(aws, runs, "terminate_instances", InstanceIds=[instance])
        _try(aws, runs, "create_tags", Resources=[instance], Tags=tags.listed({tags.CLAIM: "doctor"}))
    else:
        _try(aws, runs, "terminate_instances", expected="InvalidInstanceID", InstanceIds=[_NO_INSTANCE])
        runs.caveats.append(f"there is no instance yet, so TerminateInstances was tried on the unused {_NO_INSTANCE}")
    return runs


def launch_permissions(
    aws: Aws,
    cluster: str,
    node_class: NodeClass,
    resolved: ResolvedNodeClass,
    network: ResolvedNetwork,
    launcher: Launcher | None,
) -> DryRuns:
    """A fleet's dry run does not stand for the RunInstances that it would make, which is what needs iam:PassRole.

    `launcher` makes the request and its launch template, as for a real node. Without it, nothing is made.
    """
    runs, spec, subnet = DryRuns([], []), node_class.spec, resolved.subnets[0]
    image = min(resolved.images, key=lambda image: image.variant not in ("", "standard"))
    kind = InstanceType(_SAMPLE_TYPES[image.arch], image.arch, 4, 16384, 4, 15, (subnet.zone,), hypervisor="nitro")
    source: Json
    if launcher:
        attempt = LaunchAttempt(uuid.uuid4().hex, ("doctor",))
        claim = NodeClaim(
            "doctor", "doctor", node_class.name, subnet.zone, keys.ON_DEMAND, (kind.name,), attempt, 0, {}, {}, {}
        )
        if network.placement_group:
            claim = replace(claim, labels={keys.PLACEMENT_GROUP: network.placement_group.id})
        # No instance ever runs from this template, so it is deleted as unused after an hour.
        fleet = json.loads(launcher.prepare(Fleet(claim, node_class, resolved, [kind])))["fleet"]
        source = {"LaunchTemplate": fleet["LaunchTemplateConfigs"][0]["LaunchTemplateSpecification"]}
        _try(aws, runs, "create_fleet", **fleet)
        _try(aws, runs, "delete_launch_template", LaunchTemplateName=source["LaunchTemplate"]["LaunchTemplateName"])
    else:
        runs.caveats.append("dryRun makes no launch template, so CreateFleet was not tried")
        source = {"ImageId": image.id, "MetadataOptions": {"HttpTokens": spec.metadata_options.http_tokens}}
        if spec.instance_profile or profiles.role_arn(aws, cluster, spec):
            source["IamInstanceProfile"] = {"Name": resolved.instance_profile}
        else:
            runs.caveats.append("dryRun makes no instance profile, so PassRole was not tried")
    # EC2 takes the subnet and the groups either in an interface or beside it, so they go where the template has them.
    node, groups = NodeOptions(interfaces(kind, spec, ()), {}, network.ipv6), list(resolved.security_groups)
    if "NetworkInterfaces" in template_data(spec, resolved, image.id, "", node):
        source["NetworkInterfaces"] = [{"DeviceIndex": 0, "SubnetId": subnet.id, "Groups": groups}]
    else:
        source |= {"SubnetId": subnet.id, "SecurityGroupIds": groups}
    owned = spec.tags | tags.owned(cluster)
    other = _try(
        aws,
        runs,
        "run_instances",
        MinCount=1,
        MaxCount=1,
        InstanceType=kind.name,
        TagSpecifications=tags.specifications(owned, "instance", "volume", "network-interface"),
        **source,
    )
    # EC2 takes some seconds to see a profile that we have just made, so only a given one is judged by this.
    if spec.instance_profile and "iaminstanceprofile" in other.lower():
        raise InputError(f"spec.instanceProfile: EC2 does not accept {spec.instance_profile}: {other}")
    return runs


def _try(aws: Aws, runs: DryRuns, action: str, *, expected: str = "DryRunOperation", **params: object) -> str:
    """Notes the outcome. Returns the message of an answer that is neither a yes nor a denial."""
    name = action.title().replace("_", "")
    try:
        aws.call("ec2", action, patience=5, launches=0, DryRun=True, **params)
    except AwsError as error:
        if error.code.startswith(_DENIALS):
            named = _DENIED_ACTION.search(error.detail)
            if (denied := named[1] if named else f"ec2:{name}") not in runs.denied:
                runs.denied.append(denied)
        elif not error.code.startswith(("DryRunOperation", expected)):
            runs.caveats.append(f"{name} gave no verdict ({error.code}: {error.detail})")
            return error.detail
    return ""


def _our_instance(aws: Aws, cluster: str) -> str:
    ours = filters({f"tag:{tags.CLUSTER}": [cluster], "instance-state-name": ["pending", "running"]})
    with tolerating(""):  # the dry run of this action reports a denial
        found = aws.pages("ec2", "describe_instances", "Reservations", Filters=ours, MaxResults=1000)
        return next((str(reservation["Instances"][0]["InstanceId"]) for reservation in found), "")
    return ""
