"""The specs of NodePools and EC2NodeClasses: the cluster's own, and stand-ins for nodes that belong to no pool."""

from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import takewhile
from typing import NamedTuple

from tidepack.manifests.common import Document, Source
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.crds.strict import as_document
from tidepack.model import labels as keys
from tidepack.model.nodeclasses import BOTTLEROCKET
from tidepack.model.nodes import Node
from tidepack.recording.fields import disruption_annotations, pick, whole

STAND_IN = "recorded"  # the name of what stands in for a real pool, class, role or tag

_TAINT = whole("key", "value", "effect")
_POOL_SPEC = {
    **whole("replicas", "weight", "limits"),
    "disruption": {
        **whole("consolidationPolicy", "consolidateAfter"),
        "budgets": whole("nodes", "reasons", "schedule", "duration"),
    },
    "template": {
        "metadata": whole("labels"),
        "spec": {
            **whole("expireAfter", "terminationGracePeriod"),
            "nodeClassRef": whole("name"),
            "requirements": whole("key", "operator", "values", "minValues"),
            "taints": _TAINT,
            "startupTaints": _TAINT,
        },
    },
}
# Only what decides how much a node can hold.
_CLASS_SPEC = {
    "instanceStorePolicy": True,
    "kubelet": {
        **whole("maxPods", "podsPerCore", "kubeReserved", "systemReserved", "reservedSystemCPUs"),
        **whole("evictionHard", "evictionSoft", "evictionSoftGracePeriod"),
        **whole("cpuManagerPolicy", "cpuManagerPolicyOptions"),
    },
    "blockDeviceMappings": whole("deviceName", "rootVolume") | {"ebs": whole("volumeSize")},
}
# Taints that come and go over a node's life.
_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", f"{keys.GROUP}/"),
    *("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler", "aws-node-termination-handler/"),
)


def reduce_pool(source: Source) -> Document:
    pool = as_document(source)
    spec: Document = pick(pool["spec"], _POOL_SPEC)
    if annotations := disruption_annotations(pool["spec"]["template"].get("metadata") or {}):
        spec["template"]["metadata"]["annotations"] = annotations
    read_pool({"metadata": {"name": pool["metadata"]["name"]}, "spec": spec})  # refuses what `simulate` would
    return spec


def reduce_node_class(source: Source) -> Document:
    real = as_document(source)["spec"]
    aliases = [term.get("alias", "") for term in real.get("amiSelectorTerms", ())]
    bottlerocket = real.get("amiFamily") == BOTTLEROCKET or any(name.startswith("bottlerocket@") for name in aliases)
    spec: Document = default_class("bottlerocket" if bottlerocket else "al2023") | pick(real, _CLASS_SPEC)
    for device in spec.get("blockDeviceMappings", ()):
        device.setdefault("ebs", {}).setdefault("volumeSize", "20Gi")  # a snapshot gave the real one its size
    read_node_class({"spec": spec})
    return spec


def default_class(family: str = "al2023") -> Document:
    terms = [{"tags": {STAND_IN: "*"}}]
    return {
        "role": STAND_IN,
        "amiSelectorTerms": [{"alias": f"{family}@latest"}],
        "subnetSelectorTerms": terms,
        "securityGroupSelectorTerms": terms,
    }


def capacity_type(node: Node) -> str:
    """Karpenter, managed node groups and eksctl each have a label for it."""
    names = (keys.CAPACITY_TYPE, "eks.amazonaws.com/capacityType", "node-lifecycle")
    return keys.SPOT if any(node.labels.get(name, "").lower() == keys.SPOT for name in names) else keys.ON_DEMAND


class _NodeGroup(NamedTuple):
    arch: str
    capacity_type: str
    labels: tuple[tuple[str, str], ...]
    taints: tuple[tuple[str, str, str], ...]


def stand_in_pools(nodes: Iterable[Node], selected: Set[str], *, beside_real_pools: bool) -> list[Document]:
    """One for each group of nodes that pods can tell apart.

    Beside real pools, a group that no pod can ask for needs none, and the others keep to their instance types, so that
    they do not open up offerings that the real pools rule out.
    """
    groups: dict[_NodeGroup, set[str]] = defaultdict(set)
    for node in nodes:
        if instance_type := node.labels.get(keys.INSTANCE_TYPE):
            groups[_group_of(node, selected)].add(instance_type)
    specs = []
    for group, types in sorted(groups.items()):
        if beside_real_pools and not group.labels and not group.taints:
            continue
        allowed = {keys.ARCH: [group.arch], keys.CAPACITY_TYPE: [group.capacity_type]}
        if beside_real_pools:
            allowed[keys.INSTANCE_TYPE] = sorted(types)
        else:
            allowed[keys.INSTANCE + "category"] = sorted({"c", "m", "r", *map(_category, types)})
        requirements = [{"key": key, "operator": "In", "values": values} for key, values in allowed.items()]
        taints = [{"key": key, "value": value, "effect": effect} for key, value, effect in group.taints]
        spec = {"nodeClassRef": {"name": STAND_IN}, "requirements": requirements, "taints": taints}
        specs.append({"template": {"metadata": {"labels": dict(group.labels)}, "spec": spec}})
    return specs


def _group_of(node: Node, selected: Set[str]) -> _NodeGroup:
    labels = [
        (key, value)
        for key, value in node.labels.items()
        if key in selected and key != keys.CLAIM and not keys.is_well_known(keys.canonical(key))
    ]
    taints = [
        (taint.key, taint.value, taint.effect)
        for taint in node.taints
        if not taint.key.startswith(_PASSING_TAINTS) and not taint.key.endswith("not-ready")
    ]
    arch = node.labels.get(keys.ARCH, "amd64")
    return _NodeGroup(arch, capacity_type(node), tuple(sorted(labels)), tuple(sorted(taints)))


def _category(instance_type: str) -> str:
    """The letters before the generation: `inf` for inf2.xlarge."""
    return "".join(takewhile(str.isalpha, instance_type))
