"""CapacityBuffers, in SIG Autoscaling's API group and in ours, and the PodTemplates that they name."""

import copy
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import astuple, replace

from tidepack.manifests.common import Document, Object, Source, Wire, decode, timestamp, within
from tidepack.manifests.core.pods import to_shape
from tidepack.manifests.core.podspec import PodObject
from tidepack.manifests.core.surge import read_deployment
from tidepack.manifests.crds.strict import as_document, check_resource_names, read_spec
from tidepack.model.base import InputError, Strict
from tidepack.model.buffers import ACTIVE_CAPACITY, BufferCondition, CapacityBuffer, ScalableDeployment
from tidepack.model.pods import PodShape
from tidepack.model.resources import CPU, MEMORY, PODS, STORAGE, Quantity, parse_resources

BUFFER_KIND, BUFFER_GROUP = "CapacityBuffer", "autoscaling.x-k8s.io"
UPSTREAM_BUFFERS = f"{BUFFER_GROUP}/v1beta1"
_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Name = Annotated[str, Meta(min_length=1, max_length=253)]


class PodTemplateRef(Strict, frozen=True):
    name: _Name


class ScalableRef(Strict, frozen=True):
    kind: _Name
    name: _Name
    api_group: str = ""


class BufferSpec(Strict, frozen=True):
    provisioning_strategy: str = ACTIVE_CAPACITY
    pod_template_ref: PodTemplateRef | None = None
    scalable_ref: ScalableRef | None = None
    replicas: _Count | None = None
    percentage: _Count | None = None
    limits: dict[str, Quantity] = {}


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class _Status(Wire):
    replicas: int | None = None
    conditions: list[_Condition] = []


class _Buffer(Object):
    status: _Status = field(default_factory=_Status)


def read_buffer(source: Source) -> CapacityBuffer | None:
    """For the mirror. A buffer with a bad spec is kept, since its status has to say what is wrong."""
    document = as_document(source)
    found = decode(document, _Buffer)
    meta, conditions = found.metadata, found.status.conditions
    if meta.deletion_timestamp:
        return None
    buffer = CapacityBuffer(
        meta.namespace,
        meta.name,
        meta.uid,
        timestamp(meta.creation_timestamp),
        status_replicas=found.status.replicas,
        conditions=tuple(BufferCondition(c.type, c.status, c.reason, c.message) for c in conditions),
        transitions={condition.type: condition.last_transition_time for condition in conditions},
    )
    try:
        spec = read_buffer_spec(document)
        limits = parse_resources(spec.limits, "spec.limits")
    except InputError as error:
        return replace(buffer, problem=str(error))
    return replace(
        buffer,
        pod_template=spec.pod_template_ref.name if spec.pod_template_ref else "",
        scalable=f"{spec.scalable_ref.kind}/{spec.scalable_ref.name}" if spec.scalable_ref else "",
        replicas=spec.replicas,
        percentage=spec.percentage,
        limits=limits,
    )


def read_buffer_spec(document: Document) -> BufferSpec:
    written = copy.deepcopy(document.get("spec"))
    if isinstance(written, dict) and written.pop("refillStrategy", "recreate") != "recreate":
        raise InputError("spec.refillStrategy: tidepack always refills a buffer, so it supports only recreate")
    # If an API server has checked the fields' names, one that we do not know is from a later version of the API.
    spec = read_spec({"spec": written}, BufferSpec, [] if decode(document, Object).metadata.uid else None)
    if (strategy := spec.provisioning_strategy) not in ("", ACTIVE_CAPACITY):
        raise InputError(f"spec.provisioningStrategy: tidepack supports only {ACTIVE_CAPACITY}, not {strategy[:80]!r}")
    if bool(spec.pod_template_ref) == bool(spec.scalable_ref):
        raise InputError("spec: set exactly one of podTemplateRef and scalableRef")
    if spec.replicas is None and not spec.limits:
        if spec.pod_template_ref:
            raise InputError("spec.podTemplateRef needs replicas or limits; percentage goes with scalableRef")
        if spec.percentage is None:
            raise InputError("spec: set replicas, percentage or limits")
    check_resource_names(spec.limits, (CPU, MEMORY, STORAGE, PODS), "spec.limits")
    return spec


class PodTemplateObject(Object):
    template: PodObject | None = None


def read_pod_template(source: Source) -> PodShape | None:
    found = decode(source, PodTemplateObject)
    with within("template.spec"):
        return to_shape(found.template, found.metadata.namespace, "") if found.template else None


class _DeploymentStatus(Wire):
    ready_replicas: int = 0


class _Readiness(Wire):
    status: _DeploymentStatus = field(default_factory=_DeploymentStatus)


class _DeploymentSpec(Wire):
    template: PodObject


class _Deployment(Object, kw_only=True):
    spec: _DeploymentSpec


def read_scalable_deployment(source: Source) -> ScalableDeployment:
    deployment = ScalableDeployment(*astuple(read_deployment(source)))
    with suppress(InputError):  # only a buffer needs the template
        if not decode(source, _Readiness).status.ready_replicas:
            found = decode(source, _Deployment)
            return replace(deployment, template=to_shape(found.spec.template, found.metadata.namespace, ""))
    return deployment
