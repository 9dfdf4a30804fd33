"""Nodes and their volume limits."""

from msgspec import field

from tidepack.manifests.common import Condition, Object, Source, Wire, decode, timestamp
from tidepack.model import labels as keys
from tidepack.model.base import printable
from tidepack.model.nodes import AGENT_CONDITIONS, FailedCondition, Node
from tidepack.model.resources import VOLUMES, Quantity, Resources, parse_resources
from tidepack.model.taints import Taint


class _NodeSpec(Wire):
    provider_id: str = field(default="", name="providerID")
    taints: list[Taint] = []
    unschedulable: bool = False


class _NodeStatus(Wire):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: list[Condition] | None = None


class _Node(Object):
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


def read_node(source: Source) -> Node:
    node = decode(source, _Node)
    meta, status = node.metadata, node.status
    ready = next((condition for condition in status.conditions or () if condition.type == "Ready"), None)
    return Node(
        name=meta.name,
        labels={keys.canonical(key): value for key, value in meta.labels.items()} | meta.labels,
        capacity=parse_resources(status.capacity or status.allocatable, "status.capacity"),
        allocatable=parse_resources(status.allocatable or status.capacity, "status.allocatable"),
        uid=meta.uid,
        provider_id=node.spec.provider_id,
        taints=tuple(node.spec.taints),
        finalizers=tuple(meta.finalizers),
        created=timestamp(meta.creation_timestamp),
        # A node written by hand has no conditions, and is meant to be ready.
        ready=ready.status == "True" if ready else not meta.resource_version,
        ready_changed=timestamp(ready.last_transition_time) if ready else 0,
        failed_conditions=tuple(
            FailedCondition(condition.type, printable(condition.reason[:100]), condition.last_transition_time or "")
            for condition in status.conditions or ()
            if condition.type in AGENT_CONDITIONS and condition.status == "False"
        ),
        cordoned=node.spec.unschedulable,
        hold_annotated=keys.HOLD in meta.annotations,
        cordon_annotated=keys.CORDONED in meta.annotations,
        protected=any(meta.annotations.get(key) == "true" for key in keys.DO_NOT_DISRUPT),
        deleting=meta.deletion_timestamp is not None,
        version=meta.resource_version,
    )


class _VolumeNodeResources(Wire):
    count: int | None = None


class _Driver(Wire):
    name: str
    allocatable: _VolumeNodeResources | None = None


class _CsiNodeSpec(Wire):
    drivers: list[_Driver] | None = None


class _CsiNode(Object):
    spec: _CsiNodeSpec = field(default_factory=_CsiNodeSpec)


def read_volume_limits(source: Source) -> Resources:
    drivers = decode(source, _CsiNode).spec.drivers or []
    return {VOLUMES + d.name: d.allocatable.count for d in drivers if d.allocatable and d.allocatable.count is not None}


def read_namespace(source: Source) -> dict[str, str]:
    """Its labels. The one annotation that matters is kept among them."""
    meta = decode(source, Object).metadata
    return meta.labels | {key: value for key, value in meta.annotations.items() if key == keys.SURGE}
