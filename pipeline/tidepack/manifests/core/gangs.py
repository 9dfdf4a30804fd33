"""The objects, labels and annotations by which Kueue, scheduler-plugins and Volcano declare a gang."""

from contextlib import suppress

from msgspec import field

from tidepack.manifests.common import (
    Condition,
    Document,
    Metadata,
    Object,
    Source,
    Wire,
    decode,
    format_time,
    timestamp,
)
from tidepack.model.base import InputError
from tidepack.model.gangs import (
    ACCEPTED,
    ATOMIC_CLASS,
    KUEUE_COUNT,
    KUEUE_GROUP,
    OUR_REASON,
    POD_GROUP,
    REQUEST,
    PodGroup,
    PodSet,
    ProvisioningRequest,
    RequestCondition,
)
from tidepack.model.pods import GANG_KEY, GANG_SIZE_KEY

REQUESTS, POD_GROUPS = "autoscaling.x-k8s.io/v1", "scheduling.x-k8s.io/v1alpha1"
VOLCANO_GROUPS = "scheduling.volcano.sh/v1beta1"
_KUEUE_NAME, _KUEUE_ONE_BY_ONE = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-fast-admission"
_REQUEST_PREFIXES = "autoscaling.x-k8s.io", "cluster-autoscaler.kubernetes.io"  # the second is the older spelling
_CONSUME_KEYS = [(f"{p}/consume-provisioning-request", f"{p}/provisioning-class-name") for p in _REQUEST_PREFIXES]
_GROUP_LABEL, _VOLCANO_ANNOTATION = "scheduling.x-k8s.io/pod-group", "scheduling.k8s.io/group-name"
_MOST_PODS = 16384  # of one request; each gets a record in Redis


def gang_labels(meta: Metadata, namespace: str) -> dict[str, str]:
    """What marks the shape of a pod with this metadata as a gang's. It is empty for most pods."""
    labels, annotations = meta.labels, meta.annotations
    if annotations:
        for consume, class_name in _CONSUME_KEYS:
            if annotations.get(consume) and annotations.get(class_name, ATOMIC_CLASS) == ATOMIC_CLASS:
                return {GANG_KEY: f"{REQUEST}/{namespace}/{annotations[consume]}"}
        # Kueue admits a StatefulSet by its first pod, and the second is made only when that one runs.
        if labels.get(_KUEUE_NAME) and KUEUE_COUNT in annotations and annotations.get(_KUEUE_ONE_BY_ONE) != "true":
            key = f"{KUEUE_GROUP}/{namespace}/{labels[_KUEUE_NAME]}"
            return {GANG_KEY: key, GANG_SIZE_KEY: annotations[KUEUE_COUNT].strip()[:40]}
    name = labels.get(_GROUP_LABEL) or annotations.get(_VOLCANO_ANNOTATION)
    return {GANG_KEY: f"{POD_GROUP}/{namespace}/{name}"} if name else {}


class _GroupSpec(Wire):
    min_member: int = 0


class _GroupStatus(Wire):
    succeeded: int = 0


class PodGroupObject(Object):
    spec: _GroupSpec = field(default_factory=_GroupSpec)
    status: _GroupStatus = field(default_factory=_GroupStatus)


def read_pod_group(source: Source) -> PodGroup:
    group = decode(source, PodGroupObject)
    if group.spec.min_member < 0:
        raise InputError(f"spec.minMember: {group.spec.min_member} is negative")
    return PodGroup(group.spec.min_member, group.status.succeeded)


class _Condition(Condition):
    message: str = ""


class _RequestStatus(Wire):
    conditions: list[_Condition] = []


class _RequestClass(Wire):
    provisioning_class_name: str = ""


class _RequestHead(Object):
    spec: _RequestClass = field(default_factory=_RequestClass)
    status: _RequestStatus = field(default_factory=_RequestStatus)


class _Reference(Wire):
    name: str = ""


class _PodSet(Wire):
    pod_template_ref: _Reference
    count: int


class _RequestSpec(_RequestClass):
    pod_sets: list[_PodSet] = []
    parameters: dict[str, str] = {}


class RequestObject(Object, kw_only=True):
    spec: _RequestSpec


def read_request(source: Source) -> ProvisioningRequest | None:
    """None for one that is another controller's. A bad spec is kept as its `problem`, for its status to say."""
    head = decode(source, _RequestHead)
    meta, conditions = head.metadata, head.status.conditions
    foreign = any(found.type == ACCEPTED and found.reason != OUR_REASON for found in conditions)
    if head.spec.provisioning_class_name != ATOMIC_CLASS or foreign or meta.deletion_timestamp:
        return None
    try:
        spec = decode(source, RequestObject).spec
        pod_sets, valid_seconds, problem = _pod_sets(spec), _valid_seconds(spec), ""
    except InputError as error:
        pod_sets, valid_seconds, problem = (), None, str(error)
    return ProvisioningRequest(
        namespace=meta.namespace,
        name=meta.name,
        pod_sets=pod_sets,
        uid=meta.uid or f"{meta.namespace}/{meta.name}",
        version=meta.resource_version,
        created=timestamp(meta.creation_timestamp),
        valid_seconds=valid_seconds,
        problem=problem,
        conditions={
            c.type: RequestCondition(c.status == "True", c.reason, c.message, timestamp(c.last_transition_time))
            for c in conditions
        },
    )


def _pod_sets(spec: _RequestSpec) -> tuple[PodSet, ...]:
    if not spec.pod_sets:
        raise InputError("spec.podSets: it needs at least one")
    for index, pod_set in enumerate(spec.pod_sets):
        if not pod_set.pod_template_ref.name:
            raise InputError(f"spec.podSets[{index}].podTemplateRef.name is missing")
        if pod_set.count < 1:
            raise InputError(f"spec.podSets[{index}].count: {pod_set.count} is less than 1")
    if (total := sum(pod_set.count for pod_set in spec.pod_sets)) > _MOST_PODS:
        raise InputError(f"spec.podSets: they have {total:,} pods, and the limit is {_MOST_PODS:,}")
    return tuple(PodSet(pod_set.pod_template_ref.name, pod_set.count) for pod_set in spec.pod_sets)


def _valid_seconds(spec: _RequestSpec) -> float | None:
    if (text := spec.parameters.get("ValidUntilSeconds")) is None:
        return None
    with suppress(ValueError):
        if 0 < (seconds := int(text)) < 2**31:
            return seconds
    raise InputError(f"spec.parameters.ValidUntilSeconds: {text[:40]!r} is not a positive number of seconds")


def request_status(conditions: dict[str, RequestCondition]) -> Document:
    return {
        "conditions": [
            {
                "type": name,
                "status": str(found.holds),
                "reason": found.reason,
                "message": found.message,
                "lastTransitionTime": format_time(found.since),
            }
            for name, found in conditions.items()
        ]
    }
