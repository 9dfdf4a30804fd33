"""eksctl's node groups. Each becomes a pool and a node class of its name."""

import copy
import re
from collections.abc import Iterator

from tidepack.manifests.common import Document, decode
from tidepack.manifests.conform import type_info
from tidepack.manifests.crds.strict import suggestion, unknown_fields
from tidepack.manifests.foreign.draft import NODE_CLASS, POOL, Draft, Origin, new_object, requirement
from tidepack.manifests.foreign.eksctl_class import class_spec
from tidepack.manifests.foreign.eksctl_reservations import confine_to_reservation, take_reservation
from tidepack.manifests.foreign.eksctl_schema import ClusterConfig, InstanceSelector, NodeGroup
from tidepack.manifests.foreign.hugepages import declare_hugepages
from tidepack.manifests.foreign.karpenter import choose_family, drop_refused_kubelet_fields, drop_reserved_tags
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.nodepools import DRIFTED, EMPTY, UNDERUTILIZED
from tidepack.model.resources import EFA, MEMORY, MIB, NODES, parse_amount

GROUP, KIND = "eksctl.io", "ClusterConfig"
GROUP_LABELS = ("eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name")
CAPACITY_LABEL = "eks.amazonaws.com/capacityType"
CAPACITY_TYPES = {"SPOT": keys.SPOT, "ON_DEMAND": keys.ON_DEMAND}

_LISTS = ("managedNodeGroups", "nodeGroups")
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_]{0,99}")
_STAY = "keep the nodes that need it in the group"
_TARGETS = "register pods or nodes with a TargetGroupBinding"
_ELSEWHERE = {
    "capacityReservation": "select reservations by id or tag in the class's capacityReservationSelectorTerms",
    "classicLoadBalancerNames": _TARGETS,
    "targetGroupARNs": _TARGETS,
    "cpuCredits": "set the account's default credit specification",
    "instancePrefix": "set the tag Name on the class",
    "releaseVersion": "pin the version in the class's alias",
    **dict.fromkeys(("outpostARN", "localZones", "enclaveEnabled", "instanceMarketOptions"), _STAY),
}
# These concern the Auto Scaling group, or say what holds for tidepack's nodes anyway.
_NEEDLESS = (
    *("propagateASGTags", "asgSuspendProcesses", "asgMetricsCollection", "maxInstanceLifetime", "nodeRepairConfig"),
    *("ebsOptimized", "containerRuntime"),
)
_DEFAULT_SIZE, _DEFAULT_TYPE = 2, "m5.large"


def pool_name(group: str) -> str:
    """A node group's name may have capitals and underscores, and a Kubernetes object's may not."""
    return re.sub(r"[^a-z0-9]+", "-", group.lower()).strip("-")


def node_groups(document: Document) -> Iterator[tuple[str, ClusterConfig, Document, bool]]:
    """Yields each group's place, its cluster, its own fields and whether EKS manages it."""
    for name in document.keys() - set(_LISTS):
        if hint := suggestion(name, _LISTS, 0.8):
            raise InputError(f"{name[:80]}: unknown field{hint}")
    cluster = decode(document, ClusterConfig)
    if not _CLUSTER_NAME.fullmatch(name := cluster.metadata.name):  # it goes into selectors and a role's name
        raise InputError(f"metadata.name: {name[:100]!r} is not a cluster's name of letters, digits, '-' and '_'")
    for field, groups in zip(_LISTS, (cluster.managed_node_groups, cluster.node_groups), strict=True):
        for index, group in enumerate(groups):
            place = f"node group {str(group['name'])[:80]}" if "name" in group else f"{field}[{index}]"
            yield place, cluster, copy.deepcopy(group), field == _LISTS[0]


def translate(file: str, source: str, cluster: ClusterConfig, fields: Document, managed: bool) -> list[Draft]:
    pool, node_class = (Draft(file, source, Origin.EKSCTL, {}) for _ in range(2))
    lifetime, template = str(fields.get("maxInstanceLifetime", 0)), fields.pop("launchTemplate", None)
    bottlerocket = fields.pop("bottlerocket", {})
    reservation = take_reservation(fields)
    for name in (*_ELSEWHERE, *_NEEDLESS):
        if (value := fields.pop(name, None)) and str(value).lower() != "false" and name in _ELSEWHERE:
            pool.losses.append(f"{name}: tidepack does not support this field; {_ELSEWHERE[name]}")
    for problem in unknown_fields(fields, type_info(NodeGroup), ""):
        # eksctl refuses these too, and a misspelt `taints` must not give a pool without them.
        if "did you mean" in problem:
            raise InputError(problem.removeprefix("."))
        pool.losses.append(f"{problem.removeprefix('.')}; {_STAY}")
    group = decode(fields, NodeGroup)
    name = pool_name(group.name)
    pool.document = new_object(POOL, name, _pool_spec(pool, group, "Never" if lifetime == "0" else f"{lifetime}s"))
    node_class.document = new_object(NODE_CLASS, name, class_spec(node_class, cluster, group, managed, bottlerocket))
    if reservation:
        confine_to_reservation(pool, node_class, reservation)
    drop_reserved_tags(node_class)
    choose_family(node_class, "amiFamily")
    drop_refused_kubelet_fields(node_class, "kubeletExtraConfig")
    declare_hugepages(node_class)
    if group.ami.startswith("ami-") and "amiFamily" not in fields:
        node_class.obstacle = "amiFamily is missing, and it tells how the image joins; name the image's family"
    if template:
        node_class.obstacle = "launchTemplate: its content is not in the file; write its settings into the group"
    return [pool, node_class]


def _pool_spec(draft: Draft, group: NodeGroup, expire_after: str) -> Document:
    rules = [*_instance_types(draft, group), requirement(keys.CAPACITY_TYPE, "In", *_capacity_types(draft, group))]
    if group.availability_zones:
        rules.append(requirement(keys.ZONE, "In", *group.availability_zones))
    # `eksctl delete nodegroup` drains every node with the group's label, so ours must not have it.
    labels = {key: value for key, value in group.labels.items() if not key.startswith("alpha.eksctl.io/")}
    node = {
        "nodeClassRef": {"name": pool_name(group.name)},
        "requirements": rules,
        "taints": _taints(group.taints),
        "expireAfter": expire_after,
    }
    sizes = (group.max_size, group.desired_capacity, group.min_size, _DEFAULT_SIZE)
    most = next(size for size in sizes if size is not None)
    if group.min_size:
        advice = "keep that many nodes in the group, or hold room with pods of a low priority"
        draft.losses.append(f"minSize: a pool without pods has no node; {advice}")
    if group.efa_enabled:
        draft.notes.append(f"efaEnabled: a node gets its type's EFA interfaces if its pods ask for {EFA}")
        if not group.placement.group_name:
            advice = "create a cluster placement group, and name it in the class's placementGroupSelector"
            draft.losses.append(f"efaEnabled: the placement group that eksctl made goes with the node group; {advice}")
        advice = "add a group that lets the nodes send each other all traffic to securityGroupSelectorTerms"
        draft.notes.append(f"efaEnabled: eksctl's security group for EFA goes with the node group; {advice}")
    disruption: Document = {"consolidateAfter": "10m"}  # cluster-autoscaler's scale-down-unneeded-time
    update = group.update_config
    if update.max_unavailable or update.max_unavailable_percentage:
        at_once = update.max_unavailable or f"{update.max_unavailable_percentage}%"
        others = {"nodes": "10%", "reasons": [EMPTY, UNDERUTILIZED]}
        disruption["budgets"] = [{"nodes": str(at_once), "reasons": [DRIFTED]}, others]
    template = {"metadata": {"labels": labels}, "spec": node}
    return {"template": template, "limits": {NODES: str(most)}, "disruption": disruption}


def _instance_types(draft: Draft, group: NodeGroup) -> list[Document]:
    mixed = group.instances_distribution.instance_types if group.instances_distribution else ()
    if not (group.instance_types or mixed) and group.instance_selector:
        return list(_selected(group.instance_selector))
    draft.notes.append("the pool has only the group's instance types; tidepack saves more with a wider choice")
    types = group.instance_types or mixed or (group.instance_type or _DEFAULT_TYPE,)
    return [requirement(keys.INSTANCE_TYPE, "In", *types)]


def _selected(selector: InstanceSelector) -> Iterator[Document]:
    yield requirement(keys.ARCH, "In", selector.cpu_architecture.replace("x86_64", "amd64"))
    if selector.vcpus:
        yield requirement(keys.INSTANCE + "cpu", "In", selector.vcpus)
    if selector.memory:
        size = re.fullmatch(r"([\d.]+) ?(?:([MGT])i?B?)?", selector.memory, re.IGNORECASE)
        if not size:
            raise InputError(f"instanceSelector.memory: {selector.memory[:40]!r} is not a size such as 16GiB")
        amount = parse_amount(MEMORY, f"{size[1]}{(size[2] or 'G').upper()}i")
        yield requirement(keys.INSTANCE + "memory", "In", amount // MIB)
    if selector.gpus is not None:
        key = keys.INSTANCE + "gpu-count"
        yield requirement(key, "In", selector.gpus) if selector.gpus else requirement(key, "DoesNotExist")


def _capacity_types(draft: Draft, group: NodeGroup) -> list[str]:
    mix = group.instances_distribution
    if mix is None:
        return [keys.SPOT if group.spot else keys.ON_DEMAND]
    if mix.max_price is not None:
        draft.losses.append("instancesDistribution.maxPrice: tidepack sets no price; limit the pool's hourlyCost")
    if mix.on_demand_percentage_above_base_capacity >= 100:
        return [keys.ON_DEMAND]
    if not (mix.on_demand_base_capacity or mix.on_demand_percentage_above_base_capacity):
        return [keys.SPOT]
    draft.losses.append(
        "instancesDistribution: tidepack keeps no share on demand, and buys spot where it is cheaper; "
        f"have the pods that need on demand select it by {keys.CAPACITY_TYPE}"
    )
    return [keys.SPOT, keys.ON_DEMAND]


def _taints(taints: object) -> object:
    if not isinstance(taints, dict):
        return taints or []
    split = ((key, str(text).rpartition(":")) for key, text in taints.items())
    return [{"key": key, "value": value, "effect": effect} for key, (value, _, effect) in split]
