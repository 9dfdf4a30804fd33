"""Zonal volumes that wait for their first pod. Static volumes and attachment limits are not simulated."""

from collections.abc import Iterator

from tidepack.manifests.common import Document, NodeSelector, decode
from tidepack.model.labels import ZONE
from tidepack.simulation.apiserver.selectors import matches_term
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import key_of, uid_of
from tidepack.simulation.scheduler.cache import NodeInfo
from tidepack.simulation.scheduler.filters import Filter

VOLUME_BINDING = "VolumeBinding"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def _claims(api: ApiServer, pod: Document) -> Iterator[Document | None]:
    meta = pod["metadata"]
    for volume in pod["spec"].get("volumes", ()):
        if "persistentVolumeClaim" in volume or "ephemeral" in volume:
            name = volume.get("persistentVolumeClaim", {}).get("claimName") or f"{meta['name']}-{volume.get('name')}"
            yield api["persistentvolumeclaims"].items.get(f"{meta['namespace']}/{name}")


def _class_of(api: ApiServer, claim: Document) -> Document | None:
    classes = api["storageclasses"].items
    if "storageClassName" in claim["spec"]:
        return classes.get(claim["spec"]["storageClassName"])
    return next(
        (c for c in classes.values() if c["metadata"].get("annotations", {}).get(DEFAULT_CLASS) == "true"), None
    )


def _node_terms(api: ApiServer, claim: Document | None) -> list[Document] | None:
    """The nodes that the claim allows: None for all of them, and no term for none."""
    if claim and claim["spec"].get("volumeName"):
        volume = api["persistentvolumes"].items.get(claim["spec"]["volumeName"])
        return volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms") if volume else []
    if not claim or not (storage_class := _class_of(api, claim)):
        return []
    allowed = storage_class.get("allowedTopologies", ())
    return [{"matchExpressions": topology.get("matchLabelExpressions", [])} for topology in allowed] or None


def volume_filters(api: ApiServer, pod: Document) -> Iterator[Filter]:
    for claim in _claims(api, pod):
        if (terms := _node_terms(api, claim)) is not None:
            yield _within(decode({"nodeSelectorTerms": terms}, NodeSelector))


def _within(selector: NodeSelector) -> Filter:
    terms = selector.node_selector_terms
    return lambda node: "" if any(matches_term(term, node.name, node.labels) for term in terms) else VOLUME_BINDING


def provision_volumes(api: ApiServer, pod: Document, node: NodeInfo) -> None:
    """Does the CSI provisioner's work too: each unbound claim gets a volume in the node's zone."""
    for claim in _claims(api, pod):
        if claim and not claim["spec"].get("volumeName"):
            name, storage_class = f"pvc-{uid_of(claim)}", _class_of(api, claim) or {}
            zone = {"key": ZONE, "operator": "In", "values": [node.labels.get(ZONE, "")]}
            spec = {
                "csi": {"driver": storage_class.get("provisioner", ""), "volumeHandle": name},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
            }
            api["persistentvolumes"].create({"metadata": {"name": name}, "spec": spec})
            bound = {"spec": {"volumeName": name}, "status": {"phase": "Bound"}}
            api["persistentvolumeclaims"].patch(key_of(claim), bound)
