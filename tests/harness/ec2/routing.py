"""A call's way through the double: record, validate, throttle, authorize, inject faults, then answer."""

import traceback

from botocore import xform_name
from botocore.exceptions import ClientError

from tests.harness.ec2.access import needs
from tests.harness.ec2.backend import ADMINISTRATOR
from tests.harness.ec2.listing import check_tags, tag_dict
from tests.harness.ec2.policy import allows
from tests.harness.ec2.validation import validate
from tests.harness.ec2.wire import REGION, AwsError, encode, encode_error

OWNERS = {
    "catalog": (
        "ec2:DescribeInstanceTypes",
        "ec2:DescribeInstanceTypeOfferings",
        "ec2:DescribeSpotPriceHistory",
        "pricing:GetProducts",
    ),
    "quotas": ("servicequotas:GetServiceQuota",),
    "images": ("ec2:DescribeImages",),
    "placement_groups": ("ec2:DescribePlacementGroups",),
    "reservations": ("ec2:DescribeCapacityReservations",),
    "joining": ("eks:ListAccessEntries", "eks:DescribeAccessEntry", "ec2:GetConsoleOutput"),
    "machines": ("ec2:DescribeInstances", "ec2:DescribeInstanceStatus", "ec2:TerminateInstances"),
    "zonal_shifts": ("arc-zonal-shift:GetManagedResource",),
    "templates": (
        "ec2:CreateLaunchTemplate",
        "ec2:DeleteLaunchTemplate",
        "ec2:DescribeLaunchTemplates",
        "ec2:DescribeLaunchTemplateVersions",
    ),
}
OWNER_OF = {action: owner for owner, actions in OWNERS.items() for action in actions}
# moto would answer these from instances and templates of its own, which nothing else here sees.
UNSUPPORTED = ("ec2:RunInstances", "ec2:DeleteFleets", "ec2:DescribeFleets", "ec2:CreateLaunchTemplateVersion")


def answer(aws, call, request):
    service, _, operation = call.action.partition(":")
    launched = None
    try:
        with aws.lock:
            aws.calls.append(call)
            failure = _admit(aws, call)
            if call.action == "ec2:CreateFleet":
                result, launched = aws.fleets.create_fleet(call.params, failure)
            else:
                result = aws.handle(call.action, call.params)
            drop = aws.drops[call.action] > 0
            aws.drops[call.action] -= drop
        # Outside the lock: a queue's long poll, or a hook, may take its time.
        reply = aws.moto.forward(operation, *request) if result is None else encode(service, operation, result)
        if launched is not None and aws.on_fleet:
            aws.on_fleet(call, launched)
        return None if drop else reply
    except AwsError as error:
        call.error = error.code
        return encode_error(service, error)
    except Exception as error:
        if aws.serving:  # else moto was stopped under a long poll
            traceback.print_exc()
        call.error = "HarnessError"
        return encode_error(service, AwsError(call.error, repr(error)))


def _admit(aws, call):
    """Raises if the call is refused. Returns the code, if any, that a fleet must report for every override."""
    service = call.action.partition(":")[0]
    validate(call.action, call.params)
    call.needs = needs(aws, call.action, call.params, call.region)
    if call.region != REGION and service not in ("iam", "sts", "pricing"):
        raise AwsError("AuthFailure", f"This account is in {REGION}, not {call.region}")
    if service == "ec2" and aws.throttling:
        aws.throttle.admit(call.action, call.params)
    if refused := aws.forbid & {call.action, *(need.action for need in call.needs)} or _against_policy(aws, call):
        code = {"ec2": "UnauthorizedOperation", "iam": "AccessDenied", "sts": "AccessDenied"}.get(service)
        raise AwsError(code or "AccessDeniedException", f"You are not authorized to perform: {min(refused)}")
    if call.params.get("DryRun"):
        _check_dry_run(aws, call)
        raise AwsError("DryRunOperation", "The call would have succeeded, but DryRun is set")
    if faults := aws.faults[call.action]:
        code, in_reply = faults.pop(0)
        if not in_reply:
            raise AwsError(code, "An injected failure")
        return code
    return None


def _against_policy(aws, call):
    """The actions that the call needs and the caller's policy does not allow."""
    if aws.policy is None or call.access_key == ADMINISTRATOR:
        return set()
    refused = [need for need in call.needs if not allows(aws.policy, need)]
    if aws.policy is aws.shipped_policy:
        aws.denials |= dict.fromkeys(need.describe(call.action) for need in refused)
    return {need.action for need in refused}


def _check_dry_run(aws, call):
    """A dry run also fails on some things that do not exist."""
    if call.action == "ec2:TerminateInstances":
        aws.machines.visible(call.params["InstanceIds"])
    elif call.action == "ec2:RunInstances":
        template = call.params.get("LaunchTemplate")
        data = (aws.templates.get(template).data if template else {}) | call.params
        if "NetworkInterfaces" in data and data.keys() & {"SecurityGroupIds", "SubnetId"}:
            message = "Network interfaces and an instance-level subnet or security groups may not both be specified"
            raise AwsError("InvalidParameterCombination", message)
        profile = data.get("IamInstanceProfile")
        if profile and not aws.moto.profile(profile):
            message = f"Value ({profile['Name']}) for parameter iamInstanceProfile.name is invalid."
            raise AwsError("InvalidParameterValue", message)


def handle(aws, action, params):
    """The result, or None if the call is moto's to answer."""
    method = xform_name(action.partition(":")[2])
    if action in OWNER_OF:
        return getattr(getattr(aws, OWNER_OF[action]), method)(params)
    if action in UNSUPPORTED:
        raise AwsError("UnsupportedOperation", f"This test double does not model {action}")
    if action in ("ssm:GetParameter", "ssm:GetParameters"):
        public = any(name.startswith("/aws/") for name in params.get("Names") or [params["Name"]])
        return getattr(aws.images, method)(params) if public else None
    if action == "eks:DescribeCluster":
        if params["name"] != aws.cluster["name"]:
            raise AwsError("ResourceNotFoundException", f"No cluster found for name: {params['name']}.", 404)
        return {"cluster": aws.cluster}
    if action == "iam:RemoveRoleFromInstanceProfile":  # moto crashes on a role that is not there
        profile = aws.moto.profile({"Name": params["InstanceProfileName"]})
        if profile and params["RoleName"] not in [role["RoleName"] for role in profile["Roles"]]:
            raise AwsError("NoSuchEntity", f"The role {params['RoleName']} is not in the instance profile.", 404)
    if action == "ec2:DescribeSubnets":
        return _describe_subnets(aws, params)
    if action == "ec2:CreateTags":
        return _create_tags(aws, params)
    return None


def _describe_subnets(aws, params):
    try:
        result = aws.moto.client("ec2").describe_subnets(**params)
    except ClientError as error:
        raise AwsError(error.response["Error"]["Code"], error.response["Error"]["Message"]) from None
    for subnet in result["Subnets"]:
        subnet["AvailableIpAddressCount"] = aws.free_addresses(subnet["SubnetId"])
    return result


def _create_tags(aws, params):
    if any(name.startswith("i-") for name in params["Resources"]):
        return aws.machines.create_tags(params)
    if not any(name.startswith("lt-") for name in params["Resources"]):
        return None
    for template in [aws.templates.get({"LaunchTemplateId": name}) for name in params["Resources"]]:
        check_tags(params["Tags"], template.tags)
        template.tags = template.tags | tag_dict(params["Tags"])
    return {}
