"""The allow-list. A field of a workload reaches a recording only if it is named here."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tidepack.manifests.common import Document, duration
from tidepack.manifests.core.pods import read_restart_price
from tidepack.model import labels as keys
from tidepack.model.base import InputError


def whole(*names: str) -> Document:
    """Fields that are kept with all that they hold."""
    return dict.fromkeys(names, True)


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_EXPRESSIONS = {"matchExpressions": whole("key", "operator", "values")}
_SELECTOR = whole("matchLabels") | _EXPRESSIONS
_POD_TERM = whole("topologyKey", "namespaces", "matchLabelKeys", "mismatchLabelKeys") | {
    "labelSelector": _SELECTOR,
    "namespaceSelector": _SELECTOR,
}
_POD_AFFINITY = {_REQUIRED: _POD_TERM, _PREFERRED: {"weight": True, "podAffinityTerm": _POD_TERM}}
_NODE_AFFINITY = {
    _REQUIRED: {"nodeSelectorTerms": _EXPRESSIONS},
    _PREFERRED: {"weight": True, "preference": _EXPRESSIONS},
}
_RESOURCES = {"resources": whole("requests", "limits")}
_CONTAINER = _RESOURCES | {"restartPolicy": True, "ports": whole("containerPort", "hostPort", "protocol")}
_POD_SPEC = {
    **whole("nodeSelector", "hostNetwork", "overhead", "priority", "restartPolicy"),
    **whole("activeDeadlineSeconds", "terminationGracePeriodSeconds"),
    **_RESOURCES,
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "affinity": {"nodeAffinity": _NODE_AFFINITY, "podAffinity": _POD_AFFINITY, "podAntiAffinity": _POD_AFFINITY},
    "tolerations": whole("key", "operator", "value", "effect", "tolerationSeconds"),
    "topologySpreadConstraints": {
        **whole("topologyKey", "maxSkew", "whenUnsatisfiable", "minDomains", "matchLabelKeys"),
        **whole("nodeAffinityPolicy", "nodeTaintsPolicy"),
        "labelSelector": _SELECTOR,
    },
}
_STRATEGY = {"type": True, "rollingUpdate": whole("maxSurge", "maxUnavailable")}
WORKLOAD_SPEC = {
    "selector": _SELECTOR,
    "strategy": _STRATEGY,
    "updateStrategy": _STRATEGY,
    "podManagementPolicy": True,
    "ordinals": whole("start"),
}
BUDGET_SPEC = whole("minAvailable", "maxUnavailable", "unhealthyPodEvictionPolicy") | {"selector": _SELECTOR}

_ANNOTATIONS = (*keys.DO_NOT_DISRUPT, "cluster-autoscaler.kubernetes.io/safe-to-evict")
# Each pod of a Job is replayed as a Job of its own, whose controller would overwrite these labels.
_JOB_LABELS = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), "simulation.tidepack.dev/job")


class PodTemplate(NamedTuple):
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Document


def pick(value: Any, allowed: Any) -> Any:
    """A copy with only the allowed fields. For a list, `allowed` describes each item."""
    if allowed is True:
        return value
    if isinstance(value, list):
        return [pick(item, allowed) for item in value]
    return {name: pick(value[name], inner) for name, inner in allowed.items() if value.get(name) is not None}


def pod_template(pod: Document) -> PodTemplate:
    """Of a pod, or of a controller's template."""
    meta, spec = pod.get("metadata") or {}, pick(pod["spec"], _POD_SPEC)
    for field, prefix in (("containers", "container"), ("initContainers", "init")):
        for index, container in enumerate(spec.get(field, ())):
            container["name"] = f"{prefix}-{index}"  # the real name is often that of the image
            if ports := [port for port in container.pop("ports", ()) if "hostPort" in port or spec.get("hostNetwork")]:
                container["ports"] = ports
    if volumes := list(_claimed_volumes(pod["spec"])):
        spec["volumes"] = volumes
    _unpin(spec)
    for rule in _maps_in([spec.get("affinity"), spec.get("topologySpreadConstraints")]):
        _restore_selector(rule)
    rename_job_labels([spec.get("affinity"), spec.get("topologySpreadConstraints")])
    return PodTemplate(_renamed(meta.get("labels") or {}), disruption_annotations(meta), spec)


def disruption_annotations(metadata: Document) -> dict[str, str]:
    annotations = metadata.get("annotations") or {}
    kept = {key: annotations[key] for key in _ANNOTATIONS if _is_switch_or_duration(annotations.get(key, ""))}
    # The number as tidepack reads it, so that no free text is copied.
    price = read_restart_price(annotations.get(keys.RESTART_PRICE))
    return kept if price is None else kept | {keys.RESTART_PRICE: str(price)}


def _is_switch_or_duration(text: str) -> bool:
    with suppress(InputError):
        return text in ("true", "false") or bool(duration(text))
    return False


def is_zonal(claim: Document) -> bool:
    """A volume that several nodes can mount, as on EFS, is taken to tie its pods to no zone."""
    return not {"ReadWriteMany", "ReadOnlyMany"} & set(claim.get("spec", {}).get("accessModes") or ())


def claim_spec() -> Document:
    return {"accessModes": ["ReadWriteOnce"]}


def _claimed_volumes(spec: Document) -> Iterator[Document]:
    for volume in spec.get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            yield {"name": volume["name"], "persistentVolumeClaim": {"claimName": claim["claimName"]}}
        elif volume.get("ephemeral"):
            yield {"name": volume["name"], "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}


def _unpin(spec: Document) -> None:
    """Drops the rules that no simulated node could meet: a node's name, and being outside every NodePool."""
    if keys.HOSTNAME in spec.get("nodeSelector", ()):
        spec["nodeSelector"] = {key: value for key, value in spec["nodeSelector"].items() if key != keys.HOSTNAME}
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", [])
    unmet = ((keys.HOSTNAME, "In"), (keys.POOL, "DoesNotExist"))
    for term in terms:
        term["matchExpressions"] = [
            e for e in term.get("matchExpressions", ()) if (e["key"], e["operator"]) not in unmet
        ]
    if not all(term["matchExpressions"] for term in terms):
        del affinity[_REQUIRED]


def _restore_selector(rule: Document) -> None:
    """The API server merges a pod's own values for `matchLabelKeys` into the selector. Simulated pods have others."""
    own = [*rule.get("matchLabelKeys", ()), *rule.get("mismatchLabelKeys", ())]
    if own and "matchExpressions" in (selector := rule.get("labelSelector", {})):
        selector["matchExpressions"] = [e for e in selector["matchExpressions"] if e["key"] not in own]


def rename_job_labels(rules: object) -> None:
    for rule in _maps_in(rules):
        if "matchLabels" in rule:
            rule["matchLabels"] = _renamed(rule["matchLabels"])
        for expression in rule.get("matchExpressions", ()):
            expression["key"] = _JOB_LABELS.get(expression["key"], expression["key"])
        for field in rule.keys() & {"matchLabelKeys", "mismatchLabelKeys"}:
            rule[field] = [_JOB_LABELS.get(key, key) for key in rule[field]]


def _renamed(labels: dict[str, str]) -> dict[str, str]:
    return {_JOB_LABELS.get(key, key): value for key, value in labels.items()}


def selected_keys(spec: Document) -> Iterator[str]:
    """The label keys that any rule in the spec looks at. All other labels are left out of a recording."""
    for rule in _maps_in(spec):
        for field in ("matchLabels", "nodeSelector", "matchLabelKeys", "mismatchLabelKeys"):
            yield from rule.get(field, ())
        yield from (expression["key"] for expression in rule.get("matchExpressions", ()))
        if "topologyKey" in rule:
            yield rule["topologyKey"]


def _maps_in(value: object) -> Iterator[Document]:
    if isinstance(value, dict):
        yield value
        # The keys of these are the user's own words, so they must not be taken for fields.
        value = [inner for name, inner in value.items() if name not in ("matchLabels", "nodeSelector")]
    if isinstance(value, list):
        for item in value:
            yield from _maps_in(item)
