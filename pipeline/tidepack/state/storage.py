"""Turns a pod's volumes into rules that the planner already knows: node affinity and attach slots."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from tidepack.model.labels import GROUP, ZONE
from tidepack.model.pods import AffinityTerm, Pod, PodSelector, PodShape
from tidepack.model.requirements import Clause, equal_to
from tidepack.model.resources import EBS_VOLUMES, VOLUMES, Resources, summed
from tidepack.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass

_ALONE = -1  # as a term's weight: a rule, but no part of the pod's own required terms


class VolumeError(Exception):
    """No node would help this pod."""


@dataclass(frozen=True)
class Storage:
    claims: Mapping[str, PersistentVolumeClaim]  # by namespace/name
    volumes: Mapping[str, PersistentVolume]
    classes: Mapping[str, StorageClass]
    mounted: Collection[str]  # claims that a bound or placed pod uses

    def source(self, key: str) -> PersistentVolume | StorageClass:
        claim = self.claims.get(key)
        if claim is None or claim.deleting:
            raise VolumeError(f"its volume claim {key} {'is being deleted' if claim else 'does not exist'}")
        if claim.volume:
            if claim.volume not in self.volumes:
                raise VolumeError(f"the volume {claim.volume} of its claim {key} does not exist")
            return self.volumes[claim.volume]
        default = min((name for name, found in self.classes.items() if found.default), default="")
        name = default if claim.storage_class is None else claim.storage_class
        if name not in self.classes:
            raise VolumeError(f"its volume claim {key} is unbound, and there is no storage class {name or '(default)'}")
        if not self.classes[name].waits_for_consumer:
            raise VolumeError(f"its volume claim {key} is unbound, and the storage class {name} binds without a node")
        return self.classes[name]

    def attachments(self, keys: Iterable[str]) -> Resources:
        counts: Counter[str] = Counter()
        for key in set(keys):
            try:
                driver = self.source(key).driver
            except VolumeError:
                continue
            if driver:
                counts[VOLUMES + driver] += 1
        return dict(counts)

    def topology_keys(self, keys: Iterable[str]) -> set[str]:
        """The node labels that these claims depend on."""
        found: set[str] = set()
        for key in keys:
            with suppress(VolumeError):
                found.update(r.key for clause in self.source(key).topology for option in clause for r in option)
        return found

    def all_bound(self, keys: Iterable[str]) -> bool:
        return all(key in self.claims and self.claims[key].volume for key in keys)

    def shape_of(self, pod: Pod, batch_users: Mapping[str, list[str]]) -> PodShape:
        """`batch_users` lists the pods of this batch that use each claim."""
        shape, keys = pod.shape, claim_keys(pod.shape, pod.volume_claims)
        topology: list[Clause] = []
        labels, affinity = dict(shape.labels), list(shape.affinity)
        for key in keys:
            topology += self.source(key).topology
            users = batch_users.get(key, [pod.uid])
            if self.claims[key].single_pod and ((key in self.mounted and not pod.node) or users[0] != pod.uid):
                raise VolumeError(f"its volume claim {key} is ReadWriteOncePod, and another pod has it")
            if len(users) > 1 and self._awaits_zone(key):
                # The volume will be made in the first pod's zone, so all of its pods must go there.
                sharing = {f"{GROUP}/volume/{key}": ""}
                labels |= sharing
                sharers = PodSelector(equal_to(sharing), frozenset((shape.namespace,)))
                affinity.append(AffinityTerm(ZONE, sharers, _ALONE))
        return shape.changed(
            requests=summed((shape.requests, self.attachments(keys))),
            node_affinity=(*shape.node_affinity, *dict.fromkeys(topology)),
            labels=labels,
            affinity=tuple(affinity),
        )

    def after(self, zones: Mapping[str, str]) -> "Storage":
        """With these claims mounted, each in its zone."""
        if not zones:
            return self
        claims, volumes = dict(self.claims), dict(self.volumes)
        for key in filter(self._awaits_zone, zones):
            source = self.source(key)
            claims[key] = replace(claims[key], volume=key)  # no real volume has a slash in its name
            volumes[key] = PersistentVolume(source.driver, (*source.topology, (equal_to({ZONE: zones[key]}),)))
        return Storage(claims, volumes, self.classes, {*self.mounted, *zones})

    def _awaits_zone(self, key: str) -> bool:
        source = self.source(key)
        return isinstance(source, StorageClass) and (bool(source.topology) or VOLUMES + source.driver == EBS_VOLUMES)


def claim_keys(shape: PodShape, names: Iterable[str]) -> list[str]:
    return [f"{shape.namespace}/{name}" for name in names]
