"""The pod templates of the controllers that replace evicted pods."""

from msgspec import field

from tidepack.manifests.common import Document, Object, Source, Wire, decode, within
from tidepack.manifests.core.pods import to_shape
from tidepack.manifests.core.podspec import PodObject
from tidepack.manifests.core.requests import container_sizes
from tidepack.manifests.core.workloads import read_workload
from tidepack.model.arrivals import PodTemplate
from tidepack.model.records import TEMPLATE_KINDS, Kind

_TEMPLATE_HASH, _REVISION_HASH = "pod-template-hash", "controller-revision-hash"


class _RollingUpdate(Wire):
    partition: int = 0


class _UpdateStrategy(Wire):
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _Ordinals(Wire):
    start: int = 0


class _Spec(Wire):
    template: PodObject
    pod_replacement_policy: str = ""
    parallelism: int = 1
    completions: int | None = None
    update_strategy: _UpdateStrategy = field(default_factory=_UpdateStrategy)
    ordinals: _Ordinals = field(default_factory=_Ordinals)


class _Status(Wire):
    observed_generation: int = 0
    update_revision: str = ""
    succeeded: int = 0


class _Controller(Object, kw_only=True):
    spec: _Spec
    status: _Status = field(default_factory=_Status)


def read_template(kind: str, source: Source) -> PodTemplate | None:
    """None for a controller that wants no pods, as most ReplicaSets and Jobs of a cluster do."""
    if kind != "StatefulSet" and not read_workload(source).replicas:  # a CapacityBuffer may name an idle StatefulSet
        return None
    controller = decode(source, _Controller)
    meta, spec, revision = controller.metadata, controller.spec, _revision(kind, controller)
    spec.template.metadata.labels = spec.template.metadata.labels | (revision or {})
    with within("spec.template.spec"):
        shape = to_shape(spec.template, meta.namespace, f"{kind}/{meta.name}")
        containers = container_sizes(spec.template.spec)
    partition = spec.update_strategy.rolling_update.partition
    partition += spec.ordinals.start if partition else 0
    done = _done(controller) if shape.gang else 0
    return PodTemplate(shape, containers, revision, partition, spec.pod_replacement_policy == "Failed", done)


def _done(job: _Controller) -> int:
    spec, succeeded = job.spec, job.status.succeeded
    later = max((spec.completions or 0) - spec.parallelism, 0)  # the pods of further waves
    return max(succeeded - later, 0)


def _revision(kind: str, controller: _Controller) -> dict[str, str] | None:
    meta, status, labels = controller.metadata, controller.status, controller.spec.template.metadata.labels
    if kind == "Job":  # its template cannot change while it has pods
        return {}
    if kind == "ReplicaSet" and meta.controller and _TEMPLATE_HASH in labels:  # a rollout makes a new ReplicaSet
        return {_TEMPLATE_HASH: labels[_TEMPLATE_HASH]}
    if kind == "StatefulSet" and status.update_revision and status.observed_generation >= meta.generation:
        return {_REVISION_HASH: status.update_revision}
    return None


def template_record(document: Document) -> tuple[Kind, str, PodTemplate] | None:
    """The record for a controller in a file. A Deployment stands in for its ReplicaSets where a dump lacks them."""
    kind = document["kind"]
    if (kind not in TEMPLATE_KINDS and kind != "Deployment") or not (template := read_template(kind, document)):
        return None
    if kind == "Deployment":
        return Kind.REPLICA_SET, template.shape.workload, template
    return TEMPLATE_KINDS[kind], f"{template.shape.namespace}/{template.shape.owner.partition('/')[2]}", template
