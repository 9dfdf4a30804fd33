"""HorizontalPodAutoscalers and KEDA's ScaledObjects, which overrule the `replicas` of a workload."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tidepack.manifests.common import Document, Object, Wire, decode
from tidepack.manifests.files.controllers import Controller, Replicas
from tidepack.model.base import InputError, counted

_PAUSED_AT, _PAUSED = "autoscaling.keda.sh/paused-replicas", "autoscaling.keda.sh/paused"
_SCALABLE = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


class _Target(Wire):
    name: str
    kind: str = "Deployment"


class _HpaSpec(Wire):
    scale_target_ref: _Target
    max_replicas: Replicas
    min_replicas: Replicas = 1


class _Hpa(Object, kw_only=True):
    spec: _HpaSpec


class _ScaledObjectSpec(Wire):
    scale_target_ref: _Target
    min_replica_count: Replicas = 0
    max_replica_count: Replicas = 100


class _ScaledObject(Object, kw_only=True):
    spec: _ScaledObjectSpec


KINDS: dict[str, type] = {"HorizontalPodAutoscaler": _Hpa, "ScaledObject": _ScaledObject}


class Autoscaler(NamedTuple):
    name: str  # with its kind and namespace
    namespace: str
    target: str  # Kind/name
    least: int
    most: int
    starts_from_zero: bool  # an HPA leaves alone a workload that was scaled to zero


def read_autoscaler(document: Document) -> Autoscaler | None:
    """None for one that decides nothing: a paused ScaledObject, or the HPA that KEDA keeps for a ScaledObject."""
    kind = document["kind"]
    if kind == "ScaledObject":
        scaled = decode(document, _ScaledObject)
        meta, target, field = scaled.metadata, scaled.spec.scale_target_ref, "maxReplicaCount"
        least, most = scaled.spec.min_replica_count, scaled.spec.max_replica_count
        if (fixed := meta.annotations.get(_PAUSED_AT)) is not None:
            if not fixed.isdecimal() or len(fixed) > 9:
                raise InputError(f"metadata.annotations.{_PAUSED_AT}: {fixed[:40]!r} is not a number of replicas")
            least = most = int(fixed)
        elif meta.annotations.get(_PAUSED) == "true":
            return None
    else:
        hpa = decode(document, _Hpa)
        meta, target, field = hpa.metadata, hpa.spec.scale_target_ref, "maxReplicas"
        least, most = hpa.spec.min_replicas, hpa.spec.max_replicas
        if meta.controller.startswith("ScaledObject/"):
            return None
    if most < least:
        raise InputError(f"spec.{field}: {most} is below the minimum of {least}")
    name, starts_from_zero = f"{kind} {meta.namespace}/{meta.name}", kind == "ScaledObject" or not least
    return Autoscaler(name, meta.namespace, f"{target.kind}/{target.name}", least, most, starts_from_zero)


class Autoscaling:
    """Gives each workload the size that its autoscaler would: within its bounds or, with `at_maximum`, the largest."""

    def __init__(self, autoscalers: Iterable[Autoscaler], *, at_maximum: bool) -> None:
        self._at_maximum = at_maximum
        self._by_target: dict[tuple[str, str], list[Autoscaler]] = defaultdict(list)
        for autoscaler in sorted(autoscalers):
            self._by_target[autoscaler.namespace, autoscaler.target].append(autoscaler)
        self._found: set[tuple[str, str]] = set()
        self.room_to_grow: dict[str, int] = {}  # how many more pods each workload may get

    def scaled(self, controller: Controller) -> Controller:
        target = controller.namespace, controller.id
        if target not in self._by_target or controller.kind not in _SCALABLE:
            return controller
        self._found.add(target)
        active = [found for found in self._by_target[target] if controller.replicas or found.starts_from_zero]
        if not active or controller.deleting:
            return controller
        least, most = max(found.least for found in active), max(found.most for found in active)
        replicas = most if self._at_maximum else min(max(controller.replicas, least), most)
        if replicas < most:
            self.room_to_grow["/".join(target)] = most - replicas
        return controller._replace(replicas=replicas)

    def warnings(self) -> list[str]:
        """Call it once every controller has been scaled."""
        warnings = []
        for target, autoscalers in self._by_target.items():
            names = " and ".join(autoscaler.name for autoscaler in autoscalers)
            if target not in self._found:
                warnings.append(f"{names} adds no pods: its target {target[1]} is no workload that tidepack has read.")
            elif len(autoscalers) > 1:
                warnings.append(
                    f"{target[1]} has {counted(len(autoscalers), 'autoscaler')}, {names}; the larger counts."
                )
        return warnings
