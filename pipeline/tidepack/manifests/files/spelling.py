"""Mistakes in hand-written workloads that the API server would refuse, and that would otherwise silently change a plan.

We read few of a workload's fields and Kubernetes keeps adding more, so an unknown one is not an error by itself.
"""

from functools import cache
from typing import Any, NamedTuple

from msgspec import inspect

from tidepack.manifests import common
from tidepack.manifests.conform import type_info
from tidepack.manifests.core import podspec
from tidepack.manifests.crds.strict import check_resource_names, suggestion
from tidepack.model.base import InputError
from tidepack.model.resources import CPU, MEMORY, STORAGE, parse_resources
from tidepack.model.taints import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Toleration

# We know every field of these, so any other is a mistake.
_CLOSED = (
    *(podspec.ResourceSpec, podspec.Affinity, podspec.NodeAffinity, podspec.PodAffinity, podspec.PodTerm),
    *(podspec.PreferredNode, podspec.PreferredPod, podspec.SpreadConstraint, Toleration),
    *(common.LabelSelector, common.NodeSelector, common.NodeSelectorTerm, common.Expression),
)
# Real fields that we do not read, and that would be taken for typos.
_UNREAD = ("claims", "tolerationSeconds", "restartPolicyRules", "completionMode", "idleReplicaCount")
_PROPER_PLACES = {
    **dict.fromkeys(("requests", "limits"), "under resources"),
    **dict.fromkeys(("nodeAffinity", "podAffinity", "podAntiAffinity"), "under affinity"),
    **dict.fromkeys(("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"), "in the pod's spec"),
    **dict.fromkeys(("containers", "initContainers", "priorityClassName", "runtimeClassName"), "in the pod's spec"),
    "resources": "in a container",
    "replicas": "in the controller's spec",
}


class _Layout(NamedTuple):
    kind: type
    names: frozenset[str]
    children: dict[str, "_Layout"]


def check_fields(document: common.Document, kind: type) -> None:
    """An object with a UID has passed the API server, and is not checked."""
    if not common.decode(document, common.Object).metadata.uid and (problem := _first_mistake(document, _layout(kind))):
        raise InputError(problem.removeprefix("."))


@cache
def _layout(kind: type) -> _Layout:
    info = type_info(kind)
    assert isinstance(info, inspect.StructType)
    inner = {field.encode_name: _struct_in(field.type) for field in info.fields}
    # A PVC has `resources` of its own, and no user writes a status.
    children = {
        name: _layout(struct)
        for name, struct in inner.items()
        if struct and struct is not podspec.PvcSpec and name != "status"
    }
    return _Layout(kind, frozenset(inner), children)


def _struct_in(info: inspect.Type) -> type | None:
    if isinstance(info, inspect.UnionType):
        return _struct_in(info.types[0])
    if isinstance(info, inspect.ListType):
        return _struct_in(info.item_type)
    return info.cls if isinstance(info, inspect.StructType) else None


def _first_mistake(value: Any, layout: _Layout) -> str:
    if isinstance(value, dict):
        for name in value:
            if name not in layout.names:
                if problem := _unknown_field_problem(name, layout.kind):
                    return f".{name[:80]}: {problem}"
            elif name in layout.children and (problem := _first_mistake(value[name], layout.children[name])):
                return f".{name}{problem}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if problem := _first_mistake(item, layout):
                return f"[{index}]{problem}"
    return ""


@cache
def _unknown_field_problem(name: str, kind: type) -> str:
    if name in _UNREAD:
        return ""
    if name in _PROPER_PLACES:
        return f"unknown field here; it belongs {_PROPER_PLACES[name]}"
    hint = suggestion(name, sorted(_layout(kind).names), 0.5 if kind in _CLOSED else 0.8)
    return f"unknown field{hint}" if hint or kind in _CLOSED else ""


def check_values(spec: podspec.PodSpec) -> None:
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            _check_resources(container.resources, f"{field}[{index}].resources")
            if container.restart_policy:
                _one_of(container.restart_policy, ("Always", "OnFailure", "Never"), f"{field}[{index}].restartPolicy")
    if spec.resources:
        _check_resources(spec.resources, "resources")
    for index, toleration in enumerate(spec.tolerations):
        _one_of(toleration.operator, ("Equal", "Exists", "Gt", "Lt"), f"tolerations[{index}].operator")
        _one_of(toleration.effect, (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE), f"tolerations[{index}].effect")


def _check_resources(resources: podspec.ResourceSpec, field: str) -> None:
    check_resource_names(resources.requests, (CPU, MEMORY, STORAGE), f"{field}.requests")
    if resources.limits:
        check_resource_names(resources.limits, (CPU, MEMORY, STORAGE), f"{field}.limits")
        limits = parse_resources(resources.limits, f"{field}.limits")
        for name, amount in parse_resources(resources.requests, f"{field}.requests").items():
            if amount > limits.get(name, amount):
                asked, limit = resources.requests[name], resources.limits[name]
                raise InputError(f"{field}.requests.{name}: {asked} is above the limit of {limit}")


def _one_of(value: str, allowed: tuple[str, ...], field: str) -> None:
    if value and value not in allowed:
        raise InputError(f"{field}: expected {' or '.join(allowed)}, found {value[:40]!r}")
