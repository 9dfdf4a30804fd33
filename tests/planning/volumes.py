"""Manifests for volumes that are not bound yet: static ones, ephemeral ones, and drivers that report capacity."""

from benchmarks.workloads import ZONE, requirement
from tests.planning.support import claim, manifest, storage_class

NO_PROVISIONER = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def annotated(made, annotations, **metadata):
    made["metadata"] |= {"annotations": made["metadata"].get("annotations", {}) | annotations, **metadata}
    return made


def static_class(name):
    return storage_class(name, driver=NO_PROVISIONER)


def free_volume(name, storage_class, place, *, key=ZONE, size="1Gi", labels=None, **spec):
    terms = [{"matchExpressions": [requirement(key, place)]}]
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "storageClassName": storage_class} | spec
    spec |= {"local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    return manifest("PersistentVolume", name, labels=labels, spec=spec, status={"phase": "Available"})


def claim_of_default_class(name, **more):
    made = claim(name, **more)
    del made["spec"]["storageClassName"]
    return made


def ephemeral(storage_class, name="scratch"):
    """A pod's volumes."""
    return [{"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim("", storage_class)["spec"]}}}]


def csi_driver(name, **spec):
    return manifest("CSIDriver", name, "storage.k8s.io/v1", spec=spec)


def capacity_report(storage_class, place, size, *, key=ZONE, namespace="default", **more):
    body = {"storageClassName": storage_class, "nodeTopology": {"matchLabels": {key: place}}, "capacity": size, **more}
    return manifest("CSIStorageCapacity", f"{storage_class}-{place}", "storage.k8s.io/v1", namespace=namespace, **body)
