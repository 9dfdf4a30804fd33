"""The pods that controllers in a set of files would create."""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, field
from msgspec.structs import replace

from tidepack.manifests.common import Condition, Document, LabelSelector, Object, Wire, decode, label_selector
from tidepack.manifests.pods import to_shape, volume_claims
from tidepack.manifests.podspec import PodObject, VolumeClaimObject
from tidepack.manifests.requests import ContainerDefaults
from tidepack.manifests.storage import to_volume_claim
from tidepack.model.base import InputError, digest
from tidepack.model.pods import Pod
from tidepack.model.requirements import matches
from tidepack.model.storage import VolumeClaim

MAX_PODS = 1_000_000
KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job", "CronJob")
Replicas = Annotated[int, Meta(ge=0)]


class _Ordinals(Wire):
    start: Replicas = 0


class _Spec(Wire):
    template: PodObject
    selector: Document | None = None
    replicas: Replicas = 1
    parallelism: Replicas = 1
    completions: Replicas | None = None
    suspend: bool = False
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: list[VolumeClaimObject] = []


class _Status(Wire):
    succeeded: Replicas = 0
    conditions: list[Condition] = []


class _Controller(Object, kw_only=True):
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class _CronSpec(Wire):
    job_template: _Controller
    suspend: bool = False


class _CronJob(Object, kw_only=True):
    spec: _CronSpec


class Controller(NamedTuple):
    kind: str
    name: str
    namespace: str
    owner: str
    replicas: int
    spec: _Spec

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.name}"

    def owns(self, pod: Pod, owners: dict[str, str]) -> bool:
        """`owners` maps each controller of the namespace to its own controller."""
        owner = pod.shape.owner
        if self.id in (owner, owners.get(owner)):
            return True
        # A dump of Deployments and Pods often lacks the ReplicaSets between them.
        if self.kind != "Deployment" or owner in owners or not owner.startswith(f"ReplicaSet/{self.name}"):
            return False
        selector = label_selector(decode(self.spec.selector or {}, LabelSelector))
        return self.name in (owner[11:], owner[11:].rpartition("-")[0]) and matches(selector, pod.shape.labels)


def read_controller(document: Document) -> Controller:
    kind = document["kind"]
    if kind == "CronJob":  # one run is planned
        cron = decode(document, _CronJob)
        meta, job, suspended = cron.metadata, cron.spec.job_template, cron.spec.suspend
    else:
        job = decode(document, _Controller)
        meta, suspended = job.metadata, False
    spec, replicas = job.spec, job.spec.replicas
    if kind in ("Job", "CronJob"):
        over = any(c.type in ("Complete", "Failed") and c.status == "True" for c in job.status.conditions)
        left = spec.parallelism if spec.completions is None else max(spec.completions - job.status.succeeded, 0)
        replicas = 0 if over or suspended or spec.suspend else min(spec.parallelism, left)
    if replicas > MAX_PODS:
        raise InputError(f"spec.replicas: {replicas:,} is more than the limit of {MAX_PODS:,} pods")
    replicas = 0 if meta.deletion_timestamp else replicas
    return Controller(kind, meta.name, meta.namespace, meta.controller, replicas, spec)


def missing_pods(
    controller: Controller, existing: Sequence[Pod], taken: set[str], defaults: ContainerDefaults
) -> Iterator[tuple[Pod, dict[str, VolumeClaim]]]:
    """Its replicas beyond those that exist, each with the volume claims that would be made for it."""
    spec, template, namespace = controller.spec, controller.spec.template, controller.namespace
    if controller.kind == "Deployment":  # its controller adds this label, and matchLabelKeys often names it
        known = (pod.shape.labels.get("pod-template-hash") for pod in existing)
        revision = next(filter(None, known), digest(controller.id)[:10])
        labels = {"pod-template-hash": revision} | template.metadata.labels
        template = replace(template, metadata=replace(template.metadata, labels=labels))
    shape = to_shape(template, namespace, controller.id, defaults)
    gated, index = bool(template.spec.scheduling_gates), spec.ordinals.start
    stateful = controller.kind == "StatefulSet"
    for _ in range(controller.replicas - sum(not pod.deleted for pod in existing)):
        while f"{namespace}/{controller.name}-{index}" in taken:
            index += 1
        name, index = f"{controller.name}-{index}", index + 1
        made = {f"{c.metadata.name}-{name}": c for c in spec.volume_claim_templates if stateful}
        made |= {f"{name}-{v.name}": v.ephemeral.volume_claim_template for v in template.spec.volumes if v.ephemeral}
        claims = (
            tuple(dict.fromkeys((*volume_claims(template.spec, name), *made))) if made or template.spec.volumes else ()
        )
        pod = Pod(f"{namespace}/{name}", name, shape, template.spec.node_name, volume_claims=claims, gated=gated)
        yield pod, {f"{namespace}/{claim}": to_volume_claim(source) for claim, source in made.items()}
