"""Turns a pod's volumes into rules that the planner already knows: node affinity and attach slots."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tidepack.model.labels import GROUP, ZONE
from tidepack.model.pods import AffinityTerm, Pod, PodSelector, PodShape
from tidepack.model.requirements import Clause, equal_to
from tidepack.model.resources import EBS_VOLUMES, VOLUMES, summed
from tidepack.model.storage import PersistentVolume, StorageClass
from tidepack.state.storage import Storage, VolumeError, pvc_keys

_SEPARATE_TERM = -1  # the weight of a term that is required, but met apart from the pod's own required terms


def pvc_users(pods: Iterable[Pod]) -> dict[str, list[str]]:
    """For each PVC, the UIDs of the pods that use it, highest priority first."""
    users: dict[str, list[str]] = {}
    for pod in sorted((pod for pod in pods if pod.volume_claims), key=lambda pod: -pod.shape.priority):
        for key in pvc_keys(pod.shape, pod.volume_claims):
            users.setdefault(key, []).append(pod.uid)
    return users


def with_volume_rules(storage: Storage, pod: Pod, batch_users: Mapping[str, list[str]]) -> PodShape:
    """The pod's shape with its volumes' topology and attach slots added. Raises VolumeError if no node would help.

    `batch_users` is `pvc_users` of the pods that are planned together.
    """
    shape, keys = pod.shape, pvc_keys(pod.shape, pod.volume_claims)
    topology: list[Clause] = []
    labels, affinity = dict(shape.labels), list(shape.affinity)
    for key in keys:
        topology += storage.source(key).topology
        users = batch_users.get(key, [pod.uid])
        taken = (key in storage.mounted and not pod.node) or users[0] != pod.uid
        if storage.claims[key].single_pod and taken:
            raise VolumeError(f"its volume claim {key} is ReadWriteOncePod, and another pod has it")
        if len(users) > 1 and _awaits_zone(storage, key):
            # The volume will be made in the first pod's zone, so all of its pods must go there.
            sharing = {f"{GROUP}/volume/{key}": ""}
            labels |= sharing
            sharers = PodSelector(equal_to(sharing), frozenset((shape.namespace,)))
            affinity.append(AffinityTerm(ZONE, sharers, _SEPARATE_TERM))
    return shape.changed(
        requests=summed((shape.requests, storage.attachments(keys))),
        node_affinity=(*shape.node_affinity, *dict.fromkeys(topology)),
        labels=labels,
        affinity=tuple(affinity),
    )


def after_mounting(storage: Storage, zones: Mapping[str, str]) -> Storage:
    """The storage as it will be once each of these PVCs is mounted in the given zone."""
    if not zones:
        return storage
    pvcs, volumes = dict(storage.claims), dict(storage.volumes)
    for key in (pvc for pvc in zones if _awaits_zone(storage, pvc)):
        source = storage.source(key)
        pvcs[key] = replace(pvcs[key], volume=key)  # no real volume has a slash in its name
        volumes[key] = PersistentVolume(source.driver, (*source.topology, (equal_to({ZONE: zones[key]}),)))
    return Storage(pvcs, volumes, storage.classes, {*storage.mounted, *zones})


def _awaits_zone(storage: Storage, key: str) -> bool:
    """Whether the PVC's volume is zonal and is still to be created."""
    source = storage.source(key)
    return isinstance(source, StorageClass) and (bool(source.topology) or VOLUMES + source.driver == EBS_VOLUMES)
