"""Turns a pod's volumes into rules that the planner already knows: node affinity and attach slots."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidepack.model.labels import GROUP, ZONE
from tidepack.model.pods import AffinityTerm, Pod, PodSelector, PodShape
from tidepack.model.requirements import Clause, equal_to
from tidepack.model.resources import EBS_VOLUMES, VOLUMES, summed
from tidepack.model.storage import PersistentVolume, StorageClass
from tidepack.state.storage import Storage, VolumeError, claim_keys

_ALONE = -1  # as a term's weight: a rule, but no part of the pod's own required terms


def with_volume_rules(storage: Storage, pod: Pod, batch_users: Mapping[str, list[str]]) -> PodShape:
    """`batch_users` lists the pods of this batch that use each claim."""
    shape, keys = pod.shape, claim_keys(pod.shape, pod.volume_claims)
    topology: list[Clause] = []
    labels, affinity = dict(shape.labels), list(shape.affinity)
    for key in keys:
        topology += storage.source(key).topology
        users = batch_users.get(key, [pod.uid])
        if storage.claims[key].single_pod and ((key in storage.mounted and not pod.node) or users[0] != pod.uid):
            raise VolumeError(f"its volume claim {key} is ReadWriteOncePod, and another pod has it")
        if len(users) > 1 and _awaits_zone(storage, key):
            # The volume will be made in the first pod's zone, so all of its pods must go there.
            sharing = {f"{GROUP}/volume/{key}": ""}
            labels |= sharing
            sharers = PodSelector(equal_to(sharing), frozenset((shape.namespace,)))
            affinity.append(AffinityTerm(ZONE, sharers, _ALONE))
    return shape.changed(
        requests=summed((shape.requests, storage.attachments(keys))),
        node_affinity=(*shape.node_affinity, *dict.fromkeys(topology)),
        labels=labels,
        affinity=tuple(affinity),
    )


def after_mounting(storage: Storage, zones: Mapping[str, str]) -> Storage:
    """With these claims mounted, each in its zone."""
    if not zones:
        return storage
    claims, volumes = dict(storage.claims), dict(storage.volumes)
    for key in (key for key in zones if _awaits_zone(storage, key)):
        source = storage.source(key)
        claims[key] = replace(claims[key], volume=key)  # no real volume has a slash in its name
        volumes[key] = PersistentVolume(source.driver, (*source.topology, (equal_to({ZONE: zones[key]}),)))
    return Storage(claims, volumes, storage.classes, {*storage.mounted, *zones})


def _awaits_zone(storage: Storage, key: str) -> bool:
    source = storage.source(key)
    return isinstance(source, StorageClass) and (bool(source.topology) or VOLUMES + source.driver == EBS_VOLUMES)
