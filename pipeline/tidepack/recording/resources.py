"""The kinds that are watched. Their readers keep only what a recording needs, so nothing else stays in memory."""

from functools import partial
from typing import NamedTuple

from tidepack.manifests.common import Document, Metadata, Source, timestamp
from tidepack.manifests.core.gangs import gang_labels
from tidepack.manifests.core.nodes import read_namespace, read_node
from tidepack.manifests.crds.strict import as_document
from tidepack.manifests.kinds import KARPENTER, KARPENTER_AWS, OURS, RESOURCES, Resource
from tidepack.model.base import digest
from tidepack.model.pods import GANG_KEY
from tidepack.model.records import Kind
from tidepack.recording import buffers, fields, prices
from tidepack.recording.fields import PodTemplate
from tidepack.recording.pools import reduce_node_class, reduce_pool

_APPS = "apps/v1"
_FINISHED = ("Succeeded", "Failed")
# The label that tells which version of its owner's template a pod was made from. A ReplicaSet has only one version.
_VERSION_LABELS = {"ReplicaSet": "", "StatefulSet": "controller-revision-hash", "DaemonSet": "pod-template-generation"}

PodGroup = tuple[str, str]  # the UID of a controller, and the value of its pods' version label


class ObservedPod(NamedTuple):
    """Times are the API server's, and 0 where it has none."""

    namespace: str
    name: str
    template: PodTemplate
    owner_kind: str
    group: PodGroup | None  # set if its controller is recorded in its place
    created: float
    bound: float | None
    finished: float | None
    deletion_deadline: float
    gated: bool
    ready: bool
    evicted: bool
    on_fargate: bool
    gang: str


class ObservedWorkload(NamedTuple):
    deployment: str  # for a ReplicaSet, the name of its Deployment
    revision: str  # a digest of the whole template, image included, which is never written
    group: PodGroup | None  # the pods of that revision, once its controller has named them
    replicas: int | None
    paused: bool
    template: PodTemplate
    spec: Document  # without the template and the replicas


class ObservedNodeClaim(NamedTuple):
    provider_id: str
    created: float


def _controller(document: Document) -> Document:
    return next((owner for owner in document["metadata"].get("ownerReferences", ()) if owner.get("controller")), {})


def _read_pod(source: Source) -> ObservedPod | None:
    pod = as_document(source)
    meta, spec, status, owner = pod["metadata"], pod["spec"], pod.get("status", {}), _controller(pod)
    if owner.get("kind") == "Node":  # a static pod comes with its node
        return None
    conditions = {found["type"]: found for found in status.get("conditions") or () if found["status"] == "True"}
    group = None
    if owner.get("apiVersion") == _APPS and owner["kind"] in _VERSION_LABELS:
        group = owner["uid"], meta.get("labels", {}).get(_VERSION_LABELS[owner["kind"]], "")
    exits = [found.get("state", {}).get("terminated", {}) for found in status.get("containerStatuses") or ()]
    last_exit = max((timestamp(found.get("finishedAt")) for found in exits), default=0)
    marks = Metadata(labels=meta.get("labels") or {}, annotations=meta.get("annotations") or {})
    return ObservedPod(
        namespace=meta["namespace"],
        name=meta["name"],
        template=fields.pod_template(pod),
        owner_kind=owner.get("kind", ""),
        group=group,
        created=timestamp(meta.get("creationTimestamp")),
        bound=timestamp(conditions.get("PodScheduled", {}).get("lastTransitionTime")) if spec.get("nodeName") else None,
        finished=last_exit if status.get("phase") in _FINISHED else None,
        deletion_deadline=timestamp(meta.get("deletionTimestamp")),
        gated=bool(spec.get("schedulingGates")),
        ready="Ready" in conditions,
        evicted="DisruptionTarget" in conditions,
        on_fargate=spec.get("schedulerName") == "fargate-scheduler",
        gang=gang_labels(marks, meta["namespace"]).get(GANG_KEY, ""),
    )


def _read_workload(kind: str, source: Source) -> ObservedWorkload | None:
    workload = as_document(source)
    meta, spec, owner = workload["metadata"], workload["spec"], _controller(workload)
    if meta.get("deletionTimestamp"):
        return None
    kept = fields.pick(spec, fields.WORKLOAD_SPEC)
    if claims := [claim for claim in spec.get("volumeClaimTemplates", ()) if fields.is_zonal(claim)]:
        names = (claim["metadata"]["name"] for claim in claims)
        kept["volumeClaimTemplates"] = [{"metadata": {"name": name}, "spec": fields.claim_spec()} for name in names]
    own = spec["template"].get("metadata", {})
    # But for this label, a ReplicaSet's template equals that of its Deployment.
    labels = {key: value for key, value in own.get("labels", {}).items() if key != "pod-template-hash"}
    return ObservedWorkload(
        deployment=owner["name"] if (owner.get("apiVersion"), owner.get("kind")) == (_APPS, "Deployment") else "",
        revision=digest([labels, own.get("annotations", {}), spec["template"]["spec"]]),
        group=_current_group(kind, workload),
        replicas=None if kind == "DaemonSet" else spec.get("replicas", 1),
        paused=spec.get("paused", False),
        template=fields.pod_template(spec["template"]),
        spec=kept,
    )


def _current_group(kind: str, workload: Document) -> PodGroup | None:
    meta, status = workload["metadata"], workload.get("status", {})
    if kind == "ReplicaSet":
        return meta["uid"], ""
    if kind == "DaemonSet":
        return meta["uid"], meta.get("annotations", {}).get("deprecated.daemonset.template.generation", "")
    if kind == "StatefulSet" and status.get("observedGeneration") == meta.get("generation"):
        return meta["uid"], status.get("updateRevision", "")
    return None


def _read_budget(source: Source) -> Document:
    spec: Document = fields.pick(as_document(source).get("spec", {}), fields.BUDGET_SPEC)
    fields.rename_job_labels(spec)
    return spec


def _read_node_claim(source: Source) -> ObservedNodeClaim:
    claim = as_document(source)
    created = timestamp(claim["metadata"].get("creationTimestamp"))
    return ObservedNodeClaim(claim.get("status", {}).get("providerID", ""), created)


def _read_volume_claim(source: Source) -> bool:
    return fields.is_zonal(as_document(source))


PODS = Resource("Pod", "v1", "pods", _read_pod, namespaced=True)
NODES = Resource("Node", "v1", "nodes", read_node)
WORKLOADS = tuple(
    Resource(kind, _APPS, f"{kind.lower()}s", partial(_read_workload, kind), namespaced=True)
    for kind in ("Deployment", *_VERSION_LABELS)
)
BUDGETS = Resource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", _read_budget, namespaced=True)
NAMESPACES = Resource("Namespace", "v1", "namespaces", read_namespace)
VOLUME_CLAIMS = Resource("PersistentVolumeClaim", "v1", "persistentvolumeclaims", _read_volume_claim, namespaced=True)
POOLS = tuple(Resource("NodePool", version, "nodepools", reduce_pool) for version in (OURS, KARPENTER))
NODE_CLASSES = tuple(Resource("EC2NodeClass", v, "ec2nodeclasses", reduce_node_class) for v in (OURS, KARPENTER_AWS))
NODE_CLAIMS = tuple(Resource("NodeClaim", version, "nodeclaims", _read_node_claim) for version in (OURS, KARPENTER))
COMMITMENTS = (RESOURCES[Kind.COMMITMENT]._replace(read=prices.reduce_commitment),)
OVERLAYS = tuple(RESOURCES[k]._replace(read=prices.reduce_overlay) for k in (Kind.OVERLAY, Kind.KARPENTER_OVERLAY))
BUFFERS = tuple(RESOURCES[k]._replace(read=buffers.reduce_buffer) for k in (Kind.CAPACITY_BUFFER, Kind.UPSTREAM_BUFFER))
POD_TEMPLATES = RESOURCES[Kind.POD_TEMPLATE]._replace(read=buffers.reduce_pod_template)
# The resources that have a kind, in the order in which they count for one name: tidepack's comes first.
NAMESAKES = {found[0].name: found for found in (POOLS, NODE_CLASSES, COMMITMENTS, OVERLAYS, BUFFERS)}

REQUIRED = (PODS, NODES, *WORKLOADS)
# Each with what a recording lacks without it.
OPTIONAL = {
    BUDGETS: "no PodDisruptionBudget holds back a simulated eviction",
    NAMESPACES: "rules that select namespaces by their labels match none",
    VOLUME_CLAIMS: "only the volumes of StatefulSets tie pods to a zone",
    **dict.fromkeys(POOLS, "those pools are not recorded"),
    **dict.fromkeys(NODE_CLASSES, "those classes get default disks and kubelet settings"),
    **dict.fromkeys(NODE_CLAIMS, "they cannot tell how long nodes take to boot"),
    **dict.fromkeys(COMMITMENTS, "a simulation pays list prices"),
    **dict.fromkeys(OVERLAYS, "those overlays are not recorded"),
    **dict.fromkeys(BUFFERS, "those buffers are not recorded"),
    POD_TEMPLATES: "a CapacityBuffer that names one gets no room",
}


def full_name(resource: Resource) -> str:
    """As kubectl and RBAC errors spell it."""
    return f"{resource.plural}.{resource.api_version.rpartition('/')[0]}".rstrip(".")
