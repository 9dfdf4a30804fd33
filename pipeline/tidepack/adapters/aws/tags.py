"""The tags that mark resources as tidepack's. They are a stored format.

None of Karpenter's tags is used, because Karpenter would terminate instances that have them.
"""

from collections.abc import Mapping

from tidepack.adapters.aws.api import Json

CLUSTER, FORMAT = "tidepack.dev/cluster", "tidepack.dev/format"
POOL, ATTEMPT, CLAIM = "tidepack.dev/nodepool", "tidepack.dev/attempt", "tidepack.dev/nodeclaim"
CLUSTER_UID = "tidepack.dev/cluster-uid"
TEMPLATE = "aws:ec2launchtemplate:id"  # EC2 sets this one


def owned(cluster: str) -> dict[str, str]:
    return {f"kubernetes.io/cluster/{cluster}": "owned", "eks:eks-cluster-name": cluster, CLUSTER: cluster, FORMAT: "1"}


def listed(tags: Mapping[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def specifications(tags: Mapping[str, str], *resources: str) -> list[Json]:
    return [{"ResourceType": resource, "Tags": listed(tags)} for resource in resources]


def of(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", ())}
