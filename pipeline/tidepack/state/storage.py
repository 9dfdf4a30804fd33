"""Look-ups from a PVC to its volume or storage class."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from tidepack.model.pods import PodShape
from tidepack.model.resources import VOLUMES, Resources
from tidepack.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass


class VolumeError(Exception):
    """A PVC keeps its pod from running on any node. The message says why."""


@dataclass(frozen=True)
class Storage:
    claims: Mapping[str, PersistentVolumeClaim]  # by namespace/name
    volumes: Mapping[str, PersistentVolume]
    classes: Mapping[str, StorageClass]
    mounted: Collection[str]  # the PVCs that a bound or placed pod uses

    def source(self, key: str) -> PersistentVolume | StorageClass:
        """The PVC's volume if it is bound, and otherwise the storage class that will create one."""
        pvc = self.claims.get(key)
        if pvc is None or pvc.deleting:
            raise VolumeError(f"its volume claim {key} {'is being deleted' if pvc else 'does not exist'}")
        if pvc.volume:
            if pvc.volume not in self.volumes:
                raise VolumeError(f"the volume {pvc.volume} of its claim {key} does not exist")
            return self.volumes[pvc.volume]
        default = min((name for name, found in self.classes.items() if found.default), default="")
        name = default if pvc.storage_class is None else pvc.storage_class
        if name not in self.classes:
            raise VolumeError(f"its volume claim {key} is unbound, and there is no storage class {name or '(default)'}")
        if not self.classes[name].waits_for_consumer:
            raise VolumeError(f"its volume claim {key} is unbound, and the storage class {name} binds without a node")
        return self.classes[name]

    def attachments(self, keys: Iterable[str]) -> Resources:
        """The attach slots that these PVCs take, as one resource for each CSI driver."""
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
        """The node labels that these PVCs depend on."""
        found: set[str] = set()
        for key in keys:
            with suppress(VolumeError):
                found.update(r.key for clause in self.source(key).topology for option in clause for r in option)
        return found

    def all_bound(self, keys: Iterable[str]) -> bool:
        return all(key in self.claims and self.claims[key].volume for key in keys)


def pvc_keys(shape: PodShape, names: Iterable[str]) -> list[str]:
    """The namespace/name keys of a pod's PVCs."""
    return [f"{shape.namespace}/{name}" for name in names]
