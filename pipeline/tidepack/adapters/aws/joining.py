"""Evidence of why an instance does not join the cluster: its access entry, image, subnet and console."""

import re
from collections.abc import Iterator
from enum import Enum

from tidepack.adapters.aws.api import Aws, Json, filters, tolerating

_NODE_ENTRY = "EC2_LINUX"
_ROLE_PATH = re.compile(r"(?<=:role/).*/")  # an access entry may name a role with its path or without
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# The console also shows what the user's scripts print, which may be anything. Only the system's own complaints pass.
_COMPLAINT = re.compile(
    r"(\[ *[\d.]+\] )?("
    r"\[(FAILED|DEPEND| TIME )\] |Kernel panic|Out of memory"
    r"|(nodeadm|kubelet|early-boot-config|pluto|sundog)\[\d+\]: .*(?i:error|fatal|failed|unable|retrying)"
    r"|cloud-init\[\d+\]: [\d :,-]*\w+\.py\[(WARNING|ERROR|CRITICAL)\]: (Failed to run module|Unhandled)"
    r")"
)
_SECRET = re.compile(
    r"(?i:(?<=://)[^/\s]+(?=@)|(?:bearer|basic) \S+|[\w-]*(?:token|secret|passw|credential|key)[\w-]*\W{0,2}[=:].*)"
    r"|[A-Za-z0-9+/_=-]{32,}|A[KS]IA[A-Z0-9]{16}"
    r"|(?<=userdata: ).*"  # cloud-init quotes the start of what it cannot read, and cuts it off in mid-word
)
_WORD = re.compile(r"[^\s\"'=:,;()\[\]{}]{6,}")
_MAX_LINES, _MAX_WIDTH = 12, 240


class Access(Enum):
    GRANTED = "the role {role} has an access entry for nodes"
    MISSING = "the role {role} has no access entry, so its nodes cannot register"
    WRONG_TYPE = "the access entry of the role {role} is not of type EC2_LINUX, so its nodes cannot register"
    ONLY_BY_CONFIG_MAP = "the role {role} has no access entry, so its nodes register only if aws-auth lists it"

    def describe(self, role: str) -> str:
        return str(self.value).format(role=role)


def access_of(aws: Aws, cluster: str, role_arn: str) -> Access:
    found = aws.call("eks", "describe_cluster", name=cluster)["cluster"]
    mode = found.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP")
    # The list comes first, because an entry that does not exist has no ARN for a policy to allow.
    listed = () if mode == "CONFIG_MAP" else _principals(aws, cluster)
    principal = next((arn for arn in listed if _ROLE_PATH.sub("", arn) == _ROLE_PATH.sub("", role_arn)), None)
    if principal is None:
        return Access.MISSING if mode == "API" else Access.ONLY_BY_CONFIG_MAP
    entry = aws.call("eks", "describe_access_entry", clusterName=cluster, principalArn=principal)["accessEntry"]
    return Access.GRANTED if entry["type"] == _NODE_ENTRY else Access.WRONG_TYPE


def _principals(aws: Aws, cluster: str) -> Iterator[str]:
    more: Json = {}
    while True:
        page = aws.call("eks", "list_access_entries", clusterName=cluster, **more)
        yield from page["accessEntries"]
        if not page.get("nextToken"):
            return
        more = {"nextToken": page["nextToken"]}


def image_name(aws: Aws, image: str) -> str:
    found = aws.pages("ec2", "describe_images", "Images", Filters=filters({"image-id": [image]}))
    return next((str(described.get("Name", "")) for described in found), "")


def free_addresses(aws: Aws, subnet: str) -> int:
    found = aws.pages("ec2", "describe_subnets", "Subnets", Filters=filters({"subnet-id": [subnet]}))
    return next((int(described["AvailableIpAddressCount"]) for described in found), 0)


def console_output(aws: Aws, instance_id: str) -> str:
    """It may hold secrets. Only what `complaints` makes of it may be shown."""
    reply = None
    with tolerating("UnsupportedOperation"):  # only Nitro has the latest output
        reply = aws.call("ec2", "get_console_output", InstanceId=instance_id, Latest=True)
    reply = reply or aws.call("ec2", "get_console_output", InstanceId=instance_id)
    return _COLOUR.sub("", reply.get("Output", ""))


def complaints(console: str, user_data: str) -> list[str]:
    """The first lines that tell of a failure, less whatever looks like a secret or is quoted from the user data."""
    private = sorted(set(_WORD.findall(user_data)), key=len, reverse=True)
    lines = dict.fromkeys(line.strip() for line in console.splitlines() if _COMPLAINT.match(line.strip()))
    shown = []
    for line in list(lines)[:_MAX_LINES]:
        line = _SECRET.sub("…", line)  # first, while the words that give a secret away are still there
        for word in private:
            line = line.replace(word, "…")
        shown.append(line[:_MAX_WIDTH])
    return shown
