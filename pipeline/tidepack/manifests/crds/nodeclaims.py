"""Reads and writes NodeClaims. This is a stored format: fields may be added, never changed."""

import msgspec
from msgspec import field

from tidepack.manifests.common import Document, Object, Source, decode, duration, format_time, timestamp
from tidepack.model import labels as keys
from tidepack.model.base import InputError, Value
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim, Phase
from tidepack.model.resources import Quantity, format_resources, parse_resources
from tidepack.model.taints import Taint

FORMAT = 1


class _Part(Value, frozen=True, rename="camel", kw_only=True):
    """Unknown fields are skipped, so that an older worker can read what a newer one wrote."""


class Reference(_Part, frozen=True):
    group: str
    kind: str
    name: str


class NodeClaimRequirement(_Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...]


class Requests(_Part, frozen=True):
    requests: dict[str, Quantity] = {}


class Expected(_Part, frozen=True):
    """The node that the planner counts on."""

    hourly_price: float
    labels: dict[str, str]
    capacity: dict[str, Quantity]
    allocatable: dict[str, Quantity]


class NodeClaimSpec(_Part, frozen=True, kw_only=True):
    format: int
    node_class_ref: Reference
    requirements: tuple[NodeClaimRequirement, ...]
    resources: Requests
    attempt: LaunchAttempt
    expected: Expected
    planned_at: str
    unsettled_labels: tuple[str, ...] = ()
    node_annotations: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: str = "Never"
    termination_grace_period: str = "Never"
    pods: tuple[str, ...] = ()
    reason: str = ""
    batch: str = ""
    move: str = ""
    node_pool_hash: str = ""
    node_class_hash: str = ""


class NodeClaimCondition(_Part, frozen=True):
    type: str
    status: str
    reason: str
    last_transition_time: str


class NodeClaimStatus(_Part, frozen=True):
    phase: Phase = Phase.PLANNED
    instance_id: str = field(default="", name="instanceID")
    instance_type: str = ""
    provider_id: str = field(default="", name="providerID")
    image_id: str = field(default="", name="imageID")
    subnet_id: str = field(default="", name="subnetID")
    security_groups: tuple[str, ...] = ()
    node_name: str = ""
    hourly_price: float | None = None
    labels: dict[str, str] = {}
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[NodeClaimCondition, ...] = ()
    removal_reason: str = ""
    drain_deadline: str | None = None


class _NodeClaimObject(Object, kw_only=True):
    spec: NodeClaimSpec
    status: NodeClaimStatus = NodeClaimStatus()


def read_node_claim(source: Source) -> NodeClaim:
    parsed = decode(source, _NodeClaimObject)
    meta, spec, status = parsed.metadata, parsed.spec, parsed.status
    if spec.format > FORMAT:
        raise InputError(f"spec.format: {spec.format} was written by a newer tidepack")
    chosen = {choice.key: choice.values for choice in spec.requirements}
    if not all(chosen.get(key) for key in (keys.POOL, keys.ZONE, keys.CAPACITY_TYPE, keys.INSTANCE_TYPE)):
        raise InputError("spec.requirements: they must name a pool, a zone, a capacity type and instance types")
    times = {c.type: timestamp(c.last_transition_time) for c in status.conditions if c.status == "True"}
    return NodeClaim(
        name=meta.name,
        pool=chosen[keys.POOL][0],
        node_class=spec.node_class_ref.name,
        zone=chosen[keys.ZONE][0],
        # The status differs from the spec once the node's capacity reservation has ended.
        capacity_type=status.labels.get(keys.CAPACITY_TYPE, chosen[keys.CAPACITY_TYPE][0]),
        options=chosen[keys.INSTANCE_TYPE],
        attempt=spec.attempt,
        price=spec.expected.hourly_price if status.hourly_price is None else status.hourly_price,
        labels=status.labels or spec.expected.labels,
        capacity=parse_resources(status.capacity or spec.expected.capacity, "capacity"),
        allocatable=parse_resources(status.allocatable or spec.expected.allocatable, "allocatable"),
        unsettled=() if status.instance_id else spec.unsettled_labels,
        pool_uid=next((owner.uid for owner in meta.owner_references if owner.kind == "NodePool"), ""),
        annotations=spec.node_annotations,
        taints=spec.taints,
        startup_taints=spec.startup_taints,
        requests=parse_resources(spec.resources.requests, "spec.resources.requests"),
        pods=spec.pods,
        reason=spec.reason,
        batch=spec.batch,
        move=spec.move,
        pool_hash=spec.node_pool_hash,
        class_hash=spec.node_class_hash,
        expire_after=duration(spec.expire_after),
        termination_grace=duration(spec.termination_grace_period),
        created=timestamp(spec.planned_at),
        phase=status.phase,
        instance_id=status.instance_id,
        instance_type=status.instance_type,
        provider_id=status.provider_id,
        image=status.image_id,
        subnet=status.subnet_id,
        security_groups=status.security_groups,
        node=status.node_name,
        launched=times.get("Launched", 0),
        registered=times.get("Registered", 0),
        initialized=times.get("Initialized", 0),
        drained=times.get("Drained", 0),
        removal=status.removal_reason,
        drain_deadline=timestamp(status.drain_deadline),
        deleted=timestamp(meta.deletion_timestamp),
        uid=meta.uid,
        version=meta.resource_version,
    )


def node_claim_object(claim: NodeClaim) -> Document:
    """The manifest that creates the NodeClaim."""

    def period(seconds: float | None) -> str:
        return "Never" if seconds is None else f"{seconds:.0f}s"

    chosen = {keys.POOL: claim.pool, keys.ZONE: claim.zone, keys.CAPACITY_TYPE: claim.capacity_type}
    choices = {key: (value,) for key, value in chosen.items()} | {keys.INSTANCE_TYPE: claim.options}
    spec = NodeClaimSpec(
        format=FORMAT,
        node_class_ref=Reference(keys.GROUP, "EC2NodeClass", claim.node_class),
        requirements=tuple(NodeClaimRequirement(key, "In", values) for key, values in choices.items()),
        resources=Requests(format_resources(claim.requests)),
        attempt=claim.attempt,
        expected=Expected(
            claim.price, claim.labels, format_resources(claim.capacity), format_resources(claim.allocatable)
        ),
        planned_at=format_time(claim.created, "milliseconds"),
        unsettled_labels=claim.unsettled,
        node_annotations=claim.annotations,
        taints=claim.taints,
        startup_taints=claim.startup_taints,
        expire_after=period(claim.expire_after),
        termination_grace_period=period(claim.termination_grace),
        pods=claim.pods,
        reason=claim.reason,
        batch=claim.batch,
        move=claim.move,
        node_pool_hash=claim.pool_hash,
        node_class_hash=claim.class_hash,
    )
    api_version = f"{keys.GROUP}/v1"
    owner = {"apiVersion": api_version, "kind": "NodePool", "name": claim.pool, "uid": claim.pool_uid}
    metadata: Document = {"name": claim.name, "labels": chosen, "finalizers": [keys.FINALIZER]}
    metadata |= {"ownerReferences": [owner]} if claim.pool_uid else {}
    return {"apiVersion": api_version, "kind": "NodeClaim", "metadata": metadata, "spec": msgspec.to_builtins(spec)}


def node_claim_status(claim: NodeClaim) -> Document:
    times = {"Launched": claim.launched, "Registered": claim.registered, "Initialized": claim.initialized}
    times["Drained"] = claim.drained
    status = NodeClaimStatus(
        phase=claim.phase,
        instance_id=claim.instance_id,
        instance_type=claim.instance_type,
        provider_id=claim.provider_id,
        image_id=claim.image,
        subnet_id=claim.subnet,
        security_groups=claim.security_groups,
        node_name=claim.node,
        hourly_price=claim.price,
        labels=claim.labels if claim.instance_id else {},
        capacity=format_resources(claim.capacity) if claim.instance_id else {},
        allocatable=format_resources(claim.allocatable) if claim.instance_id else {},
        conditions=tuple(
            NodeClaimCondition(name, "True", name, format_time(time, "milliseconds"))
            for name, time in times.items()
            if time
        ),
        removal_reason=claim.removal,
        drain_deadline=format_time(claim.drain_deadline) if claim.drain_deadline else None,
    )
    document: Document = msgspec.to_builtins(status)
    return document
