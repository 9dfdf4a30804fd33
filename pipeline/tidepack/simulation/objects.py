"""The kinds of object that the simulator takes, and the objects that it assumes when they are not given."""

from collections.abc import Iterator
from typing import NamedTuple

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.files.controllers import read_controller
from tidepack.manifests.files.inventory import Inventory
from tidepack.manifests.kinds import OURS
from tidepack.model.nodepools import NodePool
from tidepack.model.records import Kind
from tidepack.simulation.scheduler.volumes import DEFAULT_CLASS


class ObjectKind(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool = False


# In the order in which they are created. Karpenter's pools and classes become tidepack's.
KINDS = {
    "Namespace": ObjectKind("v1", "namespaces"),
    "LimitRange": ObjectKind("v1", "limitranges", True),
    "PriorityClass": ObjectKind("scheduling.k8s.io/v1", "priorityclasses"),
    "RuntimeClass": ObjectKind("node.k8s.io/v1", "runtimeclasses"),
    "StorageClass": ObjectKind("storage.k8s.io/v1", "storageclasses"),
    "PersistentVolume": ObjectKind("v1", "persistentvolumes"),
    "PersistentVolumeClaim": ObjectKind("v1", "persistentvolumeclaims", True),
    "EC2NodeClass": ObjectKind(OURS, "ec2nodeclasses"),
    "NodePool": ObjectKind(OURS, "nodepools"),
    "NodeOverlay": ObjectKind(OURS, "nodeoverlays"),
    "Commitment": ObjectKind(OURS, "commitments"),
    "Node": ObjectKind("v1", "nodes"),
    "PodGroup": ObjectKind("scheduling.x-k8s.io/v1alpha1", "podgroups", True),
    "ProvisioningRequest": ObjectKind("autoscaling.x-k8s.io/v1", "provisioningrequests", True),
    "DaemonSet": ObjectKind("apps/v1", "daemonsets", True),
    "Deployment": ObjectKind("apps/v1", "deployments", True),
    "ReplicaSet": ObjectKind("apps/v1", "replicasets", True),
    "StatefulSet": ObjectKind("apps/v1", "statefulsets", True),
    "Job": ObjectKind("batch/v1", "jobs", True),
    "PodTemplate": ObjectKind("v1", "podtemplates", True),
    "CapacityBuffer": ObjectKind(OURS, "capacitybuffers", True),
    "PodDisruptionBudget": ObjectKind("policy/v1", "poddisruptionbudgets", True),
    "Pod": ObjectKind("v1", "pods", True),
}
SCALABLE = ("Deployment", "ReplicaSet", "StatefulSet")
RESTARTABLE = ("Deployment", "StatefulSet", "DaemonSet")
_WITHOUT_SPEC = ("Namespace", "PriorityClass", "RuntimeClass", "StorageClass", "PodTemplate")

_ANYTHING = [{"tags": {"simulated": "*"}}]
_NODE_CLASS = {
    "role": "simulated",
    "amiSelectorTerms": [{"alias": "al2023@latest"}],
    "subnetSelectorTerms": _ANYTHING,
    "securityGroupSelectorTerms": _ANYTHING,
}


def identify(manifest: Document) -> tuple[str, str]:
    """Its kind, and its key in the API server."""
    meta, kind = decode(manifest, Object).metadata, manifest["kind"]
    return kind, f"{meta.namespace}/{meta.name}" if KINDS[kind].namespaced else meta.name


def as_new_object(manifest: Document) -> Document:
    """Without the fields that a cluster has written into it."""
    kind, meta = manifest["kind"], decode(manifest, Object).metadata
    own: Document = {"name": meta.name} if meta.name else {"generateName": manifest["metadata"]["generateName"]}
    own |= {"labels": meta.labels, "annotations": meta.annotations}
    if KINDS[kind].namespaced:
        own["namespace"] = meta.namespace
    new: Document = manifest | {"apiVersion": KINDS[kind].api_version, "metadata": own}
    status = new.pop("status", {})
    if kind not in _WITHOUT_SPEC:
        new["spec"] = dict(new.get("spec", {}))
    if kind in SCALABLE:
        new["spec"]["replicas"] = read_controller(manifest).spec.replicas
    if kind == "Node":
        capacity = status.get("capacity") or status.get("allocatable", {})
        new["status"] = {"capacity": capacity, "allocatable": status.get("allocatable") or capacity}
    return new


def assumed_objects(inventory: Inventory, given: set[tuple[str, str]]) -> Iterator[Document]:
    """The pool, node classes and storage classes that `tidepack plan` would assume, as manifests."""
    for name in inventory.records[Kind.NODE_CLASS]:
        if ("EC2NodeClass", name) not in given:
            yield {"apiVersion": OURS, "kind": "EC2NodeClass", "metadata": {"name": name}, "spec": _NODE_CLASS}
    for name, pool in inventory.records[Kind.POOL].items():
        if ("NodePool", name) not in given:
            yield {"apiVersion": OURS, "kind": "NodePool", "metadata": {"name": name}, "spec": _pool_spec(pool)}
    for name, storage in inventory.records[Kind.STORAGE_CLASS].items():
        if ("StorageClass", name) not in given:
            yield {
                "apiVersion": KINDS["StorageClass"].api_version,
                "kind": "StorageClass",
                "metadata": {"name": name, "annotations": {DEFAULT_CLASS: str(storage.default).lower()}},
                "provisioner": "ebs.csi.aws.com",
                "volumeBindingMode": "WaitForFirstConsumer",
            }


def _pool_spec(default: NodePool) -> Document:
    requirements = [
        {"key": r.key, "operator": "In" if r.values else "Gt", "values": sorted(r.values) or [str(r.above)]}
        for r in default.requirements
    ]
    return {"template": {"spec": {"nodeClassRef": {"name": default.node_class}, "requirements": requirements}}}
