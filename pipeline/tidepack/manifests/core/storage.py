"""PersistentVolumeClaims, PersistentVolumes, StorageClasses, and what CSI drivers say of themselves."""

from msgspec import field
from msgspec.structs import replace

from tidepack.manifests.common import (
    Expression,
    LabelSelector,
    NodeSelector,
    Object,
    Source,
    Wire,
    at,
    decode,
    label_selector,
    node_clause,
    node_term,
    timestamp,
)
from tidepack.manifests.core.podspec import PvcObject
from tidepack.model import labels as keys
from tidepack.model.requirements import NOTHING, term
from tidepack.model.resources import STORAGE, Quantity, parse_amount
from tidepack.model.storage import (
    CsiDriver,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageCapacity,
    StorageClass,
    VolumeOffer,
    VolumeRequest,
)

_EBS = "ebs.csi.aws.com"
_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


def _bytes(quantity: Quantity, place: str) -> int:
    with at(place):
        return parse_amount(STORAGE, quantity)


def read_volume_claim(source: Source) -> PersistentVolumeClaim:
    return to_pvc(decode(source, PvcObject))


def to_pvc(pvc: PvcObject) -> PersistentVolumeClaim:
    meta, spec = pvc.metadata, pvc.spec
    with at("spec.selector"):
        selector = label_selector(spec.selector) if spec.selector else ()
    size = _bytes(spec.resources.requests.get("storage", 0), "spec.resources.requests.storage")
    pods = (owner for owner in meta.owner_references if owner.controller and owner.kind == "Pod")
    pod = next((owner for owner in pods if meta.name.startswith(f"{owner.name}-")), None)
    return PersistentVolumeClaim(
        spec.volume_name,
        meta.annotations.get(_CLASS, spec.storage_class_name),
        single_pod="ReadWriteOncePod" in spec.access_modes,
        deleting=meta.deletion_timestamp is not None,
        request=VolumeRequest(
            size, frozenset(spec.access_modes), spec.volume_mode == "Block", spec.volume_attributes_class_name, selector
        ),
        uid=meta.uid,
        selected_node="" if spec.volume_name else meta.annotations.get("volume.kubernetes.io/selected-node", ""),
        pod_name=pod.name if pod else "",
        pod_uid=pod.uid if pod else "",
    )


class _Driver(Wire):
    driver: str = ""


class _VolumeAffinity(Wire):
    required: NodeSelector | None = None


class _ClaimRef(Wire):
    namespace: str = "default"
    name: str = ""
    uid: str = ""


class _VolumeSpec(Wire):
    csi: _Driver | None = None
    aws_elastic_block_store: _Driver | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    nfs: _Driver | None = None
    access_modes: list[str] = []
    capacity: dict[str, Quantity] = {}
    storage_class_name: str = ""
    volume_mode: str = ""
    volume_attributes_class_name: str = ""
    claim_ref: _ClaimRef | None = None


class _VolumeStatus(Wire):
    phase: str = ""


class _Volume(Object):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _VolumeStatus = field(default_factory=_VolumeStatus)


def read_volume(source: Source) -> PersistentVolume:
    volume = decode(source, _Volume)
    spec = volume.spec
    topology = [node_clause(spec.node_affinity.required)] if spec.node_affinity.required else []
    for key, value in volume.metadata.labels.items():
        if keys.canonical(key) in (keys.ZONE, keys.REGION):
            topology.append((node_term([Expression(key, values=value.split("__"))]),))
    in_tree_driver = _EBS if spec.aws_elastic_block_store else ""
    driver = spec.csi.driver if spec.csi else in_tree_driver
    return PersistentVolume(driver, tuple(topology), frozenset(spec.access_modes), spec.nfs is None, _offer(volume))


def _offer(volume: _Volume) -> VolumeOffer | None:
    """A Pending volume, or one in a file with no status, will be Available in a moment."""
    meta, spec = volume.metadata, volume.spec
    if volume.status.phase not in ("", "Pending", "Available") or meta.deletion_timestamp:
        return None
    return VolumeOffer(
        meta.annotations.get(_CLASS, spec.storage_class_name),
        _bytes(spec.capacity.get("storage", 0), "spec.capacity.storage"),
        spec.volume_mode == "Block",
        spec.volume_attributes_class_name,
        meta.labels,
        f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        spec.claim_ref.uid if spec.claim_ref else "",
    )


class _TopologyTerm(Wire):
    match_label_expressions: list[Expression] = []


class _StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: list[_TopologyTerm] = []


def read_storage_class(source: Source) -> StorageClass:
    storage = decode(source, _StorageClass)
    allowed = tuple(node_term(option.match_label_expressions) for option in storage.allowed_topologies)
    return StorageClass(
        _EBS if storage.provisioner == "kubernetes.io/aws-ebs" else storage.provisioner,
        storage.volume_binding_mode == "WaitForFirstConsumer",
        (allowed,) if allowed else (),
        default=any(storage.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS),
        created=timestamp(storage.metadata.creation_timestamp),
    )


class _CsiDriverSpec(Wire):
    attach_required: bool = True
    storage_capacity: bool = False


class _CsiDriver(Object):
    spec: _CsiDriverSpec = field(default_factory=_CsiDriverSpec)


def read_csi_driver(source: Source) -> CsiDriver:
    spec = decode(source, _CsiDriver).spec
    return CsiDriver(spec.attach_required, spec.storage_capacity)


class _Capacity(Object):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


def read_storage_capacity(source: Source) -> StorageCapacity:
    report = decode(source, _Capacity)
    with at("nodeTopology"):
        nodes = label_selector(report.node_topology)
    if nodes != NOTHING:
        nodes = term(replace(requirement, key=keys.canonical(requirement.key)) for requirement in nodes)
    if report.maximum_volume_size is None:
        return StorageCapacity(report.storage_class_name, nodes, _bytes(report.capacity, "capacity"))
    return StorageCapacity(report.storage_class_name, nodes, _bytes(report.maximum_volume_size, "maximumVolumeSize"))
