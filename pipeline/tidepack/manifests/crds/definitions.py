"""The CustomResourceDefinitions, generated from the structs that read the objects."""

from typing import Any

from msgspec import NODEFAULT, inspect

from tidepack.manifests.common import Document
from tidepack.manifests.crds import commitments, overlays
from tidepack.manifests.crds.buffers import BufferSpec
from tidepack.manifests.crds.capacity_reservations import ID_PATTERN, MAX_TAGS, OWNER_PATTERN
from tidepack.manifests.crds.nodeclaims import NodeClaimSpec, NodeClaimStatus
from tidepack.manifests.crds.nodepools import SAME_MODE, PoolSpec
from tidepack.manifests.crds.queries import query_definition
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.nodeclasses import NodeClassSpec
from tidepack.model.records import Kind

_QUANTITY = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
_DURATION = r"^(([0-9]+(\.[0-9]+)?(h|m|s|ms))+|0|Never)$"
_OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _rule(rule: str, message: str) -> Document:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


# What the API server can check beyond types, by struct and field. The readers check all the rest.
_REFINEMENTS: dict[str, Document] = {
    "TemplateSpec.expireAfter": {"pattern": _DURATION},
    "TemplateSpec.terminationGracePeriod": {"pattern": _DURATION},
    "DisruptionSpec.consolidateAfter": {"pattern": _DURATION},
    "BudgetSpec": _rule("has(self.schedule) == has(self.duration)", "schedule and duration go together"),
    "BudgetSpec.nodes": {"pattern": r"^((100|[0-9]{1,2})%|[0-9]+)$"},
    "BudgetSpec.duration": {"pattern": _DURATION},
    "PoolSpec": {
        "x-kubernetes-validations": [
            {"rule": "has(self.replicas) == has(oldSelf.replicas)", "message": f"replicas {SAME_MODE}"},
            {"rule": "!has(self.replicas) || !has(self.weight)", "message": "a pool with replicas has no weight"},
            {
                "rule": "!has(self.replicas) || !has(self.limits) "
                "|| size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
                "message": "a pool with replicas can limit only nodes",
            },
        ]
    },
    "PoolSpec.limits": {"additionalProperties": {"x-kubernetes-int-or-string": True, "pattern": _QUANTITY}},
    "NodeClassSpec": _rule(
        "has(self.role) != has(self.instanceProfile)", "set exactly one of role and instanceProfile"
    ),
    "CommitmentSpec": _rule(
        "has(self.reservedInstances) != has(self.savingsPlan)", "set exactly one of reservedInstances and savingsPlan"
    ),
    "SavingsPlanSpec.discount": {"pattern": commitments.DISCOUNT},
    "OverlaySpec": _rule("!has(self.price) || !has(self.priceAdjustment)", "set price or priceAdjustment, not both"),
    "OverlaySpec.price": {"pattern": overlays.PRICE},
    "OverlaySpec.priceAdjustment": {"pattern": overlays.ADJUSTMENT},
    "ImageTerm.alias": {"pattern": r"^(al2023|bottlerocket)@(latest|v[0-9.]+)$"},
    "PlacementGroupSelector": _rule("has(self.name) != has(self.id)", "set exactly one of name and id"),
    "PlacementGroupSelector.id": {"pattern": r"^pg-[0-9a-z]+$"},
    "BufferSpec": _rule(
        "has(self.podTemplateRef) != has(self.scalableRef)", "set one of podTemplateRef and scalableRef"
    ),
    "BufferSpec.limits": {"additionalProperties": {"x-kubernetes-int-or-string": True, "pattern": _QUANTITY}},
    "CapacityReservationTerm": _rule(
        "has(self.id) ? !(has(self.tags) || has(self.ownerID) || has(self.instanceMatchCriteria))"
        " : has(self.tags) || has(self.instanceMatchCriteria)",
        "set id alone, or else tags or instanceMatchCriteria",
    ),
    "CapacityReservationTerm.id": {"pattern": ID_PATTERN},
    "CapacityReservationTerm.ownerID": {"pattern": OWNER_PATTERN},
    "CapacityReservationTerm.tags": {"maxProperties": MAX_TAGS},
    "NodeClaimSpec": _rule("self.attempt == oldSelf.attempt", "a claim's attempt cannot change"),
}
_SCALE = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.nodes"}
_READY = ("Ready", '.status.conditions[?(@.type=="Ready")].status')
_WHY = ("Why not", '.status.conditions[?(@.type=="Ready")].message')
_COLUMNS = {
    Kind.POOL: [
        ("Class", ".spec.template.spec.nodeClassRef.name"),
        ("Nodes", ".status.resources.nodes"),
        ("Replicas", ".spec.replicas"),
        ("CPU", ".status.resources.cpu"),
        ("$/h", ".status.resources.hourlyCost"),
        _READY,
        _WHY,
    ],
    Kind.NODE_CLASS: [("Profile", ".status.instanceProfile"), _READY, _WHY],
    Kind.CAPACITY_BUFFER: [
        ("Chunks", ".status.replicas"),
        ("State", '.status.conditions[?(@.type=="Provisioning")].reason'),
        ("Message", '.status.conditions[?(@.type=="Provisioning")].message'),
    ],
    Kind.COMMITMENT: [
        ("$/h", ".status.hourlyCost"),
        ("Unused", ".status.unusedHourlyCost"),
        ("End", ".spec.end"),
        _READY,
        _WHY,
    ],
    Kind.OVERLAY: [("Weight", ".spec.weight"), _READY, _WHY],
    Kind.NODE_CLAIM: [
        ("Phase", ".status.phase"),
        ("Type", ".status.instanceType"),
        ("Capacity", r".metadata.labels.karpenter\.sh/capacity-type"),
        ("Zone", r".metadata.labels.topology\.kubernetes\.io/zone"),
        ("Node", ".status.nodeName"),
        ("$/h", ".status.hourlyPrice"),
        ("Leaving", ".status.removalReason"),
    ],
}


def definitions() -> list[Document]:
    conditions = {"conditions": {"type": "array", "items": _OPEN}}
    lists = {name: {"type": "array", "items": _OPEN} for name in ("subnets", "securityGroups", "amis")}
    use = conditions | {name: {"type": "number"} for name in ("hourlyCost", "unusedHourlyCost")}
    lists["capacityReservations"] = {"type": "array", "items": _OPEN}
    class_status = conditions | lists | {"instanceProfile": {"type": "string"}, "observedCapacity": _OPEN}
    pool_status = conditions | {"resources": _OPEN, "migration": _OPEN, "nodes": {"type": "integer"}}
    buffer_status = conditions | {"replicas": {"type": "integer"}, "provisioningStrategy": {"type": "string"}}
    return [
        _definition(Kind.POOL, "tpool", PoolSpec, {"type": "object", "properties": pool_status}),
        _definition(Kind.NODE_CLASS, "tclass", NodeClassSpec, {"type": "object", "properties": class_status}),
        _definition(Kind.NODE_CLAIM, "tclaim", NodeClaimSpec, _schema(inspect.type_info(NodeClaimStatus))),
        _definition(Kind.CAPACITY_BUFFER, "tbuffer", BufferSpec, {"type": "object", "properties": buffer_status}),
        query_definition(),
        _definition(Kind.COMMITMENT, "tcommitment", commitments.CommitmentSpec, {"type": "object", "properties": use}),
        _definition(Kind.OVERLAY, "toverlay", overlays.OverlaySpec, {"type": "object", "properties": conditions}),
    ]


def _definition(kind: Kind, short: str, spec: type, status: Document) -> Document:
    resource = RESOURCES[kind]
    columns = [{"name": name, "type": "string", "jsonPath": path} for name, path in _COLUMNS[kind]]
    schema = {
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": _schema(inspect.type_info(spec)), "status": status},
    }
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}} | ({"scale": _SCALE} if kind is Kind.POOL else {}),
        "additionalPrinterColumns": [
            *columns,
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    # Karpenter has the same plurals, so only the short names are unambiguous in a cluster that has both.
    names = {"kind": resource.name, "plural": resource.plural, "shortNames": [short], "categories": ["tidepack"]}
    scope = "Namespaced" if resource.namespaced else "Cluster"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{keys.GROUP}"},
        "spec": {"group": keys.GROUP, "scope": scope, "names": names, "versions": [version]},
    }


def _schema(info: inspect.Type) -> Document:
    def without_none(**limits: Any) -> Document:
        return {name: limit for name, limit in limits.items() if limit is not None}

    match info:
        case inspect.StructType():
            name = info.cls.__name__
            fields = {
                f.encode_name: _schema(f.type) | _REFINEMENTS.get(f"{name}.{f.encode_name}", {}) for f in info.fields
            }
            required = [f.encode_name for f in info.fields if f.default is NODEFAULT and f.default_factory is NODEFAULT]
            return (
                {"type": "object", "properties": fields}
                | without_none(required=required or None)
                | _REFINEMENTS.get(name, {})
            )
        case inspect.UnionType():
            options = [option for option in info.types if not isinstance(option, inspect.NoneType)]
            return _schema(options[0]) if len(options) == 1 else {"x-kubernetes-int-or-string": True}
        case inspect.VarTupleType():
            return {"type": "array", "items": _schema(info.item_type)} | without_none(
                minItems=info.min_length, maxItems=info.max_length
            )
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _schema(info.value_type)}
        case inspect.LiteralType():
            return {"type": "string", "enum": sorted(map(str, info.values))}
        case inspect.IntType():
            return {"type": "integer"} | without_none(minimum=info.ge, maximum=info.le)
        case inspect.FloatType():
            return {"type": "number"}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.StrType() | inspect.EnumType():
            return {"type": "string"}
    raise TypeError(f"no schema for {info}")
