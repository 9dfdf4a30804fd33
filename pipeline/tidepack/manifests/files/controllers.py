"""The pods that controllers in a set of files would create."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, field
from msgspec.structs import replace

from tidepack.manifests.common import Condition, Document, LabelSelector, Object, Wire, at, decode, label_selector
from tidepack.manifests.core.pods import pvc_names, to_shape
from tidepack.manifests.core.podspec import PodObject, PvcObject
from tidepack.manifests.core.requests import ContainerDefaults
from tidepack.manifests.core.storage import to_pvc
from tidepack.model.base import InputError, digest
from tidepack.model.pods import Pod, PodShape
from tidepack.model.requirements import Term, matches
from tidepack.model.storage import PersistentVolumeClaim

MAX_PODS = 1_000_000
_REVISION = "pod-template-hash"
Replicas = Annotated[int, Meta(ge=0, lt=2**31)]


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
    volume_claim_templates: list[PvcObject] = []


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


KINDS: dict[str, type] = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job"), _Controller),
    "CronJob": _CronJob,
}


class Controller(NamedTuple):
    kind: str
    name: str
    namespace: str
    owner: str
    replicas: int
    spec: _Spec
    selector: Term
    deleting: bool = False

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def template_path(self) -> str:
        return "spec.jobTemplate.spec.template.spec" if self.kind == "CronJob" else "spec.template.spec"

    def owns(self, pod: Pod, owners: dict[str, str]) -> bool:
        """`owners` maps each controller of the namespace to its own controller."""
        owner = pod.shape.owner
        if self.id in (owner, owners.get(owner)):
            return True
        # A dump of Deployments and Pods often lacks the ReplicaSets between them.
        if self.kind != "Deployment" or owner in owners or not owner.startswith(f"ReplicaSet/{self.name}"):
            return False
        replica_set = owner.removeprefix("ReplicaSet/")
        return self.name in (replica_set, replica_set.rpartition("-")[0]) and matches(self.selector, pod.shape.labels)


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
        finished = any(c.type in ("Complete", "Failed") and c.status == "True" for c in job.status.conditions)
        if spec.completions is None:  # a work queue: the first success ends it
            left = 0 if job.status.succeeded else spec.parallelism
        else:
            left = max(spec.completions - job.status.succeeded, 0)
        replicas = 0 if finished or suspended or spec.suspend else min(spec.parallelism, left)
    with at("spec.selector"):
        selector = label_selector(decode(spec.selector or {}, LabelSelector)) if kind == "Deployment" else ()
    deleting = bool(meta.deletion_timestamp)
    replicas = 0 if deleting else replicas
    return Controller(kind, meta.name, meta.namespace, meta.controller, replicas, spec, selector, deleting)


def add_missing_pods(
    controllers: Sequence[tuple[str, Controller, ContainerDefaults]],
    pods: dict[str, Pod],
    pvcs: dict[str, PersistentVolumeClaim],
) -> None:
    """Adds each controller's replicas beyond those that exist, and the PVCs that would be made for them."""
    if not controllers:
        return
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for _, controller, _ in controllers:
        owners[controller.namespace][controller.id] = controller.owner
    by_name: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods.values():
        name = pod.shape.owner.partition("/")[2]
        parent = owners[pod.shape.namespace].get(pod.shape.owner, "").partition("/")[2]
        for candidate in {name, name.rpartition("-")[0], parent}:
            by_name[pod.shape.namespace, candidate].append(pod)
    wanted, total = [], len(pods)
    # StatefulSets choose their names first: the names of their PVCs depend on them.
    for place, controller, defaults in sorted(controllers, key=lambda c: (c[1].kind != "StatefulSet", c[1][:3])):
        siblings = owners[controller.namespace]
        if controller.owner in siblings:  # its pods are counted under its own controller
            continue
        existing = [pod for pod in by_name[controller.namespace, controller.name] if controller.owns(pod, siblings)]
        count = max(controller.replicas - sum(not pod.deleted for pod in existing), 0)
        if (total := total + count) > MAX_PODS:
            raise InputError(f"{place}: its {count:,} replicas take the files past the limit of {MAX_PODS:,} pods")
        wanted.append((controller, _shape(controller, existing, defaults), count))
    taken = {pod.key for pod in pods.values()} | pods.keys()
    for controller, shape, count in wanted:
        for name in itertools.islice(_free_names(controller, taken), count):
            pod = _replica(controller, shape, name, pvcs)
            pods[pod.uid] = pod
            taken.add(pod.uid)


def _shape(controller: Controller, existing: Sequence[Pod], defaults: ContainerDefaults) -> PodShape:
    """The template's shape with the labels that the controller adds, which selectors and matchLabelKeys often name."""
    template, added = controller.spec.template, {}
    if controller.kind == "Deployment":
        known = (pod.shape.labels.get(_REVISION) for pod in sorted(existing, key=lambda pod: (-pod.created, pod.name)))
        added = {_REVISION: next(filter(None, known), digest(controller.id)[:10])}
    elif controller.kind == "Job":
        added = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), controller.name)
    template = replace(template, metadata=replace(template.metadata, labels=added | template.metadata.labels))
    return to_shape(template, controller.namespace, controller.id, defaults)


def _free_names(controller: Controller, taken: set[str]) -> Iterator[str]:
    names = (f"{controller.name}-{index}" for index in itertools.count(controller.spec.ordinals.start))
    return (name for name in names if f"{controller.namespace}/{name}" not in taken)


def _replica(controller: Controller, shape: PodShape, name: str, pvcs: dict[str, PersistentVolumeClaim]) -> Pod:
    spec, namespace = controller.spec.template.spec, controller.namespace
    templates = controller.spec.volume_claim_templates if controller.kind == "StatefulSet" else []
    used: tuple[str, ...] = ()
    if templates or spec.volumes:
        made = {f"{template.metadata.name}-{name}": template for template in templates}
        # A volumeClaimTemplate takes the place of a volume of its name.
        spec = replace(spec, volumes=[v for v in spec.volumes if f"{v.name}-{name}" not in made])
        made |= {f"{name}-{v.name}": v.ephemeral.volume_claim_template for v in spec.volumes if v.ephemeral}
        used = tuple(dict.fromkeys((*pvc_names(spec, name), *made)))
        for pvc_name, template in made.items():
            pvcs.setdefault(f"{namespace}/{pvc_name}", to_pvc(template))
    gated = bool(spec.scheduling_gates)
    return Pod(f"{namespace}/{name}", name, shape, spec.node_name, volume_claims=used, gated=gated, finite=spec.finite)
