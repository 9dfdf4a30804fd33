"""Look-ups from a PVC to its volume or storage class."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tidepack.model.pods import PodShape
from tidepack.model.resources import VOLUMES, Resources
from tidepack.model.storage import CsiDriver, PersistentVolume, PersistentVolumeClaim, StorageCapacity, StorageClass


class VolumeError(Exception):
    """A PVC keeps its pod from running on any node. The message says why."""


class Mount(NamedTuple):
    """One pod's use of one PVC on a node."""

    claim: str  # namespace/name
    pod: str  # its UID
    planned: bool = False  # the pod has room there, but is not bound yet
    terminating: bool = False


@dataclass(frozen=True)
class Storage:
    claims: Mapping[str, PersistentVolumeClaim]  # by namespace/name
    volumes: Mapping[str, PersistentVolume]
    classes: Mapping[str, StorageClass]
    drivers: Mapping[str, CsiDriver]
    capacities: Mapping[str, StorageCapacity]

    def class_name(self, pvc: PersistentVolumeClaim) -> str:
        """Of several default classes, Kubernetes takes the newest, and then the first by name."""
        if pvc.storage_class is not None:
            return pvc.storage_class
        defaults = ((-found.created, name) for name, found in self.classes.items() if found.default)
        return min(defaults, default=(0, ""))[1]

    def source(self, key: str, pvc: PersistentVolumeClaim | None = None) -> PersistentVolume | StorageClass:
        """The PVC's volume if it is bound, and otherwise its storage class. `pvc` stands in for the stored one."""
        pvc = pvc or self.claims.get(key)
        if pvc is None or pvc.deleting:
            raise VolumeError(f"its volume claim {key} {'is being deleted' if pvc else 'does not exist'}")
        if pvc.volume:
            if pvc.volume not in self.volumes:
                raise VolumeError(f"the volume {pvc.volume} of its claim {key} does not exist")
            return self.volumes[pvc.volume]
        name = self.class_name(pvc)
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
        """The node labels that these PVCs, or those of their pods' successors, may depend on."""
        sources: list[PersistentVolume | StorageClass] = []
        classes = set()
        for key in keys:
            with suppress(VolumeError):
                sources.append(self.source(key))
                if not (pvc := self.claims[key]).volume or pvc.pod_name:
                    classes.add(self.class_name(pvc))
        found: set[str] = set()
        if classes:
            sources += (self.classes[name] for name in classes & self.classes.keys())
            sources += (v for v in self.volumes.values() if v.offer and v.offer.storage_class in classes)
            found.update(r.key for c in self.capacities.values() if c.storage_class in classes for r in c.nodes)
        return found.union(r.key for source in sources for clause in source.topology for term in clause for r in term)

    def all_bound(self, keys: Iterable[str]) -> bool:
        """An ephemeral volume's PVC never counts: it may be an earlier pod's, and is then made anew."""
        return all((pvc := self.claims.get(key)) and pvc.volume and not pvc.pod_name for key in keys)

    def unsettled(self) -> tuple[object, ...]:
        """All that can change where an unbound PVC's pod may run. It is empty while every PVC is bound."""
        unbound = {key: pvc for key, pvc in self.claims.items() if not pvc.volume}
        if not unbound:
            return ()
        return unbound, sorted(name for name, v in self.volumes.items() if v.offer), self.drivers, self.capacities


def pvc_keys(shape: PodShape, names: Iterable[str]) -> list[str]:
    """The namespace/name keys of a pod's PVCs."""
    return [f"{shape.namespace}/{name}" for name in names]
