"""The instance profiles that we make for node classes with a `role`. Only such a class leads to a call to IAM."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.api import Aws, AwsError, Json, filters, tolerating
from tidepack.model.base import InputError, digest
from tidepack.model.nodeclasses import NodeClassSpec

_ALIVE = ["pending", "running", "shutting-down", "stopping", "stopped"]


class Deletion(NamedTuple):
    deleted: list[str]
    in_use: list[str]  # no class needs these, but an instance still has them


def instance_profile(aws: Aws, cluster: str, spec: NodeClassSpec, *, read_only: bool) -> str:
    """A role gets one profile, which all of the cluster's classes with that role share."""
    name = profile_name(aws, cluster, spec)
    if spec.instance_profile:  # it is taken on trust, since a private cluster may have no route to IAM
        return name
    profile, role = _find(aws, name), spec.role.rpartition("/")[2]
    if profile and profile["Roles"]:
        return name
    _check_role(aws, role)
    if read_only:
        return name
    if profile is None:
        with tolerating("EntityAlreadyExists"):
            aws.call("iam", "create_instance_profile", InstanceProfileName=name, Tags=tags.listed(tags.owned(cluster)))
    with tolerating("LimitExceeded"):  # a profile holds one role, so an earlier call got through
        aws.call("iam", "add_role_to_instance_profile", InstanceProfileName=name, RoleName=role)
    return name


def profile_name(aws: Aws, cluster: str, spec: NodeClassSpec) -> str:
    return spec.instance_profile or _name(aws, cluster, spec.role)


def role_arn(aws: Aws, cluster: str, spec: NodeClassSpec) -> str:
    """Empty for a class with `instanceProfile`, and while our profile holds no role."""
    profile = _find(aws, _name(aws, cluster, spec.role)) if spec.role else None
    return str(profile["Roles"][0]["Arn"]) if profile and profile["Roles"] else ""


def delete_unused(aws: Aws, cluster: str, needed: Iterable[NodeClassSpec]) -> Deletion:
    """Deletes our profiles that are neither for one of these classes nor on an instance."""
    kept, outcome = {profile_name(aws, cluster, spec) for spec in needed}, Deletion([], [])
    for name in [name for name in _names(aws) if name.startswith(_prefix(cluster)) and name not in kept]:
        profile = _find(aws, name)  # the listing has no tags
        if profile is None or not _is_ours(aws, cluster, profile):
            continue
        if _is_on_an_instance(aws, profile):
            outcome.in_use.append(name)
            continue
        for role in profile["Roles"]:
            with tolerating("NoSuchEntity"):
                aws.call(
                    "iam", "remove_role_from_instance_profile", InstanceProfileName=name, RoleName=role["RoleName"]
                )
        with tolerating("NoSuchEntity"):
            aws.call("iam", "delete_instance_profile", InstanceProfileName=name)
        outcome.deleted.append(name)
    return outcome


def _prefix(cluster: str) -> str:
    return f"tidepack-{cluster[:90]}-"


def _name(aws: Aws, cluster: str, role: str) -> str:
    return _prefix(cluster) + digest((aws.region, role))


def _find(aws: Aws, name: str) -> Json | None:
    with tolerating("NoSuchEntity"):
        return dict(aws.call("iam", "get_instance_profile", patience=5, InstanceProfileName=name)["InstanceProfile"])
    return None


def _check_role(aws: Aws, role: str) -> None:
    """Otherwise a misspelt role would show as a denied iam:PassRole, and leave an empty profile behind."""
    try:
        aws.call("iam", "get_role", patience=5, RoleName=role)
    except AwsError as error:
        if error.code == "NoSuchEntity":
            raise InputError(f"spec.role: the IAM role {role} does not exist") from None
        if error.code != "AccessDenied":  # the policy of release 0.1.0 lacks this call
            raise


def _names(aws: Aws) -> Iterator[str]:
    marker: Json = {}
    while True:
        page = aws.call("iam", "list_instance_profiles", MaxItems=1000, **marker)
        yield from (profile["InstanceProfileName"] for profile in page["InstanceProfiles"])
        if not page.get("IsTruncated"):
            return
        marker = {"Marker": page["Marker"]}


def _is_ours(aws: Aws, cluster: str, profile: Json) -> bool:
    """IAM is global. A cluster of our name in another region has our tag too, and only the name tells them apart."""
    if tags.of(profile).get(tags.CLUSTER) != cluster:
        return False
    for role in profile["Roles"]:
        with_path = role["Path"] + role["RoleName"]
        spellings = role["RoleName"], with_path, with_path.removeprefix("/"), role["Arn"]
        return any(profile["InstanceProfileName"] == _name(aws, cluster, spelling) for spelling in spellings)
    return True


def _is_on_an_instance(aws: Aws, profile: Json) -> bool:
    """Whoever launched it, an instance would lose its credentials with the profile's role."""
    using = filters({"iam-instance-profile.arn": [profile["Arn"]], "instance-state-name": _ALIVE})
    return any(aws.pages("ec2", "describe_instances", "Reservations", patience=1, Filters=using, MaxResults=1000))
