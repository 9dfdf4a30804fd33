"""The permissions that a call needs: one for each action and resource, with its condition keys."""

from dataclasses import dataclass

from tests.harness.ec2.capacity_reservations import target_of
from tests.harness.ec2.listing import tag_dict, tags_for
from tests.harness.ec2.quotas import quota_arn
from tests.harness.ec2.wire import ACCOUNT, REGION


@dataclass
class Need:
    action: str
    resource: str
    context: dict

    def describe(self, call):
        return f"{call} needs {self.action} on {self.resource or 'some resource'} with {self.context}"


def needs(aws, action, params, region):
    """Judged before the call takes effect, while what it deletes still has its tags."""
    service = action.partition(":")[0]
    found = {"ec2": _ec2, "iam": _iam}.get(service, _other)(aws, action, params)
    unique = {(need.action, need.resource, str(need.context)): need for need in found}
    for need in unique.values():
        need.context |= {"aws:RequestedRegion": region, "aws:PrincipalAccount": ACCOUNT}
    return list(unique.values())


def _need(action, resource, has=None, sets=None, **more):
    context = {key.replace("_", ":"): value for key, value in more.items()}
    for key, value in (has or {}).items():
        context[f"aws:ResourceTag/{key}"] = context[f"{action.partition(':')[0]}:ResourceTag/{key}"] = value
    if sets:
        context |= {f"aws:RequestTag/{key}": value for key, value in sets.items()} | {"aws:TagKeys": list(sets)}
    return Need(action, resource, context)


def _arn(kind, name="*"):
    return f"arn:aws:ec2:{REGION}:{'' if kind == 'image' else ACCOUNT}:{kind}/{name}"


def _create(action, kind, tags):
    yield _need(action, _arn(kind), sets=tags)
    if tags:
        yield _need("ec2:CreateTags", _arn(kind), sets=tags, ec2_CreateAction=action.removeprefix("ec2:"))


def _pass_role(arn):
    return _need("iam:PassRole", arn, iam_PassedToService="ec2.amazonaws.com")


def _ec2(aws, action, params):
    if action == "ec2:CreateFleet":
        yield from _fleet(aws, params)
    elif action == "ec2:CreateLaunchTemplate":
        yield from _create(action, "launch-template", tags_for(params, "launch-template"))
    elif action == "ec2:DeleteLaunchTemplate":
        if template := aws.templates.find(params):
            yield _need(action, _arn("launch-template", template.id), template.tags)
        else:
            yield Need(action, "", {})
    elif action in ("ec2:TerminateInstances", "ec2:CreateTags", "ec2:DeleteTags"):
        for name in params.get("InstanceIds") or params.get("Resources", []):
            if target := aws.machines.by_id.get(name) or aws.templates.by_id.get(name):
                kind = "instance" if name.startswith("i-") else "launch-template"
                yield _need(action, _arn(kind, name), target.tags, tag_dict(params.get("Tags")))
            elif params.get("DryRun"):  # the cautious reading: it is judged as an instance that has no tags
                yield _need(action, _arn("instance", name))
            else:
                yield Need(action, "", {})
    elif action == "ec2:GetConsoleOutput":
        target = aws.machines.by_id.get(params["InstanceId"])
        yield _need(action, _arn("instance", target.id), target.tags) if target else Need(action, "", {})
    elif action == "ec2:RunInstances":
        yield from _run_instances(aws, params)
    else:
        yield _need(action, "*")


def _run_instances(aws, params):
    run, template = "ec2:RunInstances", aws.templates.find(params.get("LaunchTemplate", {}))
    base = template.data if template else {}
    if template:
        yield _need(run, _arn("launch-template", template.id), template.tags)
    for kind in ("instance", "volume", "network-interface"):
        yield from _create(run, kind, tags_for(base, kind) | tags_for(params, kind))
    data = base | params
    yield _need(run, _arn("image", data.get("ImageId")))
    if group := aws.placement_groups.of(data):
        yield _need(run, _arn("placement-group", group["GroupName"]))
    for interface in data.get("NetworkInterfaces") or [data | {"Groups": data.get("SecurityGroupIds", [])}]:
        yield _need(run, _arn("subnet", interface.get("SubnetId")))
        yield from (_need(run, _arn("security-group", group)) for group in interface.get("Groups", []))
    if profile := aws.moto.profile(data.get("IamInstanceProfile", {})):
        yield from (_pass_role(role["Arn"]) for role in profile["Roles"])


def _fleet(aws, params):
    """A fleet is authorized as itself, and again as the RunInstances calls that it makes for the caller."""
    fleet, run = "ec2:CreateFleet", "ec2:RunInstances"
    yield from _create(fleet, "fleet", tags_for(params, "fleet"))
    for config in params.get("LaunchTemplateConfigs", []):
        template = aws.templates.find(config.get("LaunchTemplateSpecification", {}))
        if template is None:
            yield Need(run, "", {})
            continue
        for kind in ("instance", "volume", "network-interface", "spot-instances-request"):
            tags = tags_for(template.data, kind) | tags_for(params, kind)
            if kind in ("instance", "volume") or tags_for(params, kind):
                yield from _create(fleet, kind, tags)
            # A spot request is authorized only when it is tagged.
            if tags or kind != "spot-instances-request":
                yield from _create(run, kind, tags)
        for group in template.security_groups:
            tags = tag_dict(aws.moto.security_groups().get(group, {}).get("Tags"))
            yield _need(run, _arn("security-group", group), tags)
        used = {("launch-template", template.id): template.tags}
        if group := aws.placement_groups.of(template.data):
            used["placement-group", group["GroupName"]] = {}
        if reservation := aws.reservations.by_id.get(target_of(template.data)):  # another account may own it
            yield from (_need(action, reservation["CapacityReservationArn"]) for action in (fleet, run))
        roles = set()
        for override in config.get("Overrides") or [{}]:
            data = template.data | override
            if image := aws.images.by_id.get(data.get("ImageId")):
                used["image", image.id] = image.tags
            if subnet := aws.moto.subnets().get(data.get("SubnetId")):
                used["subnet", subnet["SubnetId"]] = tag_dict(subnet.get("Tags"))
            if profile := data.get("IamInstanceProfile") and aws.moto.profile(data["IamInstanceProfile"]):
                roles |= {role["Arn"] for role in profile["Roles"]}
        yield from (_need(action, _arn(*key), tags) for key, tags in used.items() for action in (fleet, run))
        yield from map(_pass_role, roles)


def _iam(aws, action, params):
    def role_arn(name):
        return aws.moto.roles().get(name, {}).get("Arn", f"arn:aws:iam::{ACCOUNT}:role/{name}")

    if name := params.get("InstanceProfileName"):
        profile, sets = aws.moto.profile({"Name": name}), tag_dict(params.get("Tags"))
        arn = profile["Arn"] if profile else f"arn:aws:iam::{ACCOUNT}:instance-profile{params.get('Path', '/')}{name}"
        if action == "iam:CreateInstanceProfile":
            # IAM shows the tags of a resource being created as its resource tags too.
            yield from (_need(each, arn, sets, sets) for each in [action] + ["iam:TagInstanceProfile"] * bool(sets))
        else:
            yield _need(action, arn, tag_dict(profile.get("Tags")), sets) if profile else Need(action, "", {})
        if action == "iam:AddRoleToInstanceProfile":
            yield _pass_role(role_arn(params["RoleName"]))
    else:
        yield _need(action, role_arn(params["RoleName"]) if "RoleName" in params else "*")


def _other(aws, action, params):
    if action.startswith("ssm:") and (names := params.get("Names") or ("Name" in params and [params["Name"]])):
        for name in names:
            owner = "" if name.startswith("/aws/") else ACCOUNT
            yield _need(action, f"arn:aws:ssm:{REGION}:{owner}:parameter/{name.lstrip('/')}")
    elif action.startswith("sqs:") and (queue := params.get("QueueName") or params.get("QueueUrl")):
        # The batch calls have no actions of their own.
        yield _need(action.removesuffix("Batch"), f"arn:aws:sqs:{REGION}:{ACCOUNT}:{queue.rpartition('/')[2]}")
    elif action == "servicequotas:GetServiceQuota":
        yield _need(action, quota_arn(params))
    elif action == "eks:DescribeCluster":
        yield _need(action, f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{params['name']}")
    elif action == "arc-zonal-shift:GetManagedResource":
        yield Need(action, "*", {"arc-zonal-shift:ResourceIdentifier": params["resourceIdentifier"]})
    elif action == "eks:ListAccessEntries":
        yield _need(action, f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{params['clusterName']}")
    elif action == "eks:DescribeAccessEntry":
        entry = f"{params['clusterName']}/role/{ACCOUNT}/{params['principalArn'].rpartition('/')[2]}/0123-abcd"
        yield _need(action, f"arn:aws:eks:{REGION}:{ACCOUNT}:access-entry/{entry}")
    elif action != "sts:GetCallerIdentity":
        yield _need(action, "*")
