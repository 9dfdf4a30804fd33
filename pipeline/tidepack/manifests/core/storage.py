"""PersistentVolumeClaims, PersistentVolumes and StorageClasses."""

from msgspec import field

from tidepack.manifests.common import Expression, NodeSelector, Object, Source, Wire, decode, node_clause, node_term
from tidepack.manifests.core.podspec import PvcObject
from tidepack.model import labels as keys
from tidepack.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass

_EBS = "ebs.csi.aws.com"


def read_volume_claim(source: Source) -> PersistentVolumeClaim:
    return to_pvc(decode(source, PvcObject))


def to_pvc(pvc: PvcObject) -> PersistentVolumeClaim:
    return PersistentVolumeClaim(
        pvc.spec.volume_name,
        pvc.metadata.annotations.get("volume.beta.kubernetes.io/storage-class", pvc.spec.storage_class_name),
        single_pod="ReadWriteOncePod" in pvc.spec.access_modes,
        deleting=pvc.metadata.deletion_timestamp is not None,
    )


class _Driver(Wire):
    driver: str = ""


class _VolumeAffinity(Wire):
    required: NodeSelector | None = None


class _VolumeSpec(Wire):
    csi: _Driver | None = None
    aws_elastic_block_store: _Driver | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)


class _Volume(Object):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


def read_volume(source: Source) -> PersistentVolume:
    volume = decode(source, _Volume)
    spec = volume.spec
    topology = [node_clause(spec.node_affinity.required)] if spec.node_affinity.required else []
    for key, value in volume.metadata.labels.items():
        if keys.canonical(key) in (keys.ZONE, keys.REGION):
            topology.append((node_term([Expression(key, values=value.split("__"))]),))
    in_tree_driver = _EBS if spec.aws_elastic_block_store else ""
    return PersistentVolume(spec.csi.driver if spec.csi else in_tree_driver, tuple(topology))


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
        default=storage.metadata.annotations.get("storageclass.kubernetes.io/is-default-class") == "true",
    )
