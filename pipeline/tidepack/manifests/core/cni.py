"""Reads from the VPC CNI's pod how it hands out addresses."""

from tidepack.manifests.common import Source, Wire, decode
from tidepack.model.addresses import PodNetwork

NAMESPACE, SELECTOR = "kube-system", "k8s-app=aws-node"
MANAGE_CORDONED = "AWS_MANAGE_ENIS_NON_SCHEDULABLE"
CORDONS_UNSERVED = (
    "The VPC CNI gives no addresses on cordoned nodes, so new nodes are not held. kube-scheduler binds their pods, "
    "which is slower and takes more nodes"
)
CORDON_REMEDY = f"Set {MANAGE_CORDONED}=true in the environment of aws-node, or set `binding: scheduler`."


class _Variable(Wire):
    name: str = ""
    value: str = ""


class _Container(Wire):
    name: str = ""
    env: list[_Variable] = []


class _Spec(Wire):
    containers: list[_Container] = []


class _Pod(Wire):
    spec: _Spec


def read_pod_network(source: Source) -> PodNetwork:
    """A value that cannot be read counts as the default, as it does for the CNI."""
    containers, default = decode(source, _Pod).spec.containers, PodNetwork()
    env = {v.name: v.value.strip() for container in containers if container.name == "aws-node" for v in container.env}

    def flag(name: str) -> bool:
        return env.get(name, "").lower() in ("1", "t", "true")

    def number(name: str, otherwise: int) -> int:
        text = env.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 7 else otherwise

    return PodNetwork(
        in_node_subnet=not flag("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG"),
        prefixes=flag("ENABLE_PREFIX_DELEGATION"),
        warm_enis=number("WARM_ENI_TARGET", default.warm_enis),
        warm_prefixes=number("WARM_PREFIX_TARGET", default.warm_prefixes),
        warm_ips=number("WARM_IP_TARGET", default.warm_ips),
        minimum_ips=number("MINIMUM_IP_TARGET", default.minimum_ips),
        # With IPv6 a node gets its one prefix at the start, cordoned or not.
        serves_cordoned_nodes=flag(MANAGE_CORDONED) or flag("ENABLE_IPv6"),
    )
