"""What pods tell: the templates of workloads after admission, and the runs of pods that have no recorded workload."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial

from tidepack.manifests.common import Document
from tidepack.model.base import digest
from tidepack.recording.fields import PodTemplate
from tidepack.recording.resources import ObservedPod, PodGroup
from tidepack.recording.script import Script, manifest
from tidepack.simulation.scenario import Event

_LATE_SECONDS = 2  # the API server's stamps are whole seconds, so ours are better unless we learn of a change late
_TIMINGS_KEPT = 25  # for each group of pods
_OWN_LABEL = "simulation.tidepack.dev/pod"


def happened(stamp: float, now: float) -> float:
    return stamp if 0 < stamp < now - _LATE_SECONDS else now


@dataclass(slots=True)
class _Life:
    key: str
    owner_kind: str
    group: PodGroup | None
    template: PodTemplate
    created: float
    bound: float | None = None
    was_ready: bool = False
    evicted: bool = False
    deleted: float | None = None
    ended: float = math.inf


class Pods:
    def __init__(self) -> None:
        self.samples: dict[PodGroup, ObservedPod] = {}
        self.start_seconds: dict[PodGroup, deque[float]] = defaultdict(partial(deque, maxlen=_TIMINGS_KEPT))
        self.stop_seconds: dict[PodGroup, deque[float]] = defaultdict(partial(deque, maxlen=_TIMINGS_KEPT))
        self.evictions: list[float] = []
        self.created = 0  # since the start, and without those of DaemonSets
        self.gangs: set[str] = set()
        self._lives: dict[str, _Life] = {}
        self._standalone: list[_Life] = []
        self._gated: set[str] = set()

    def observe(self, now: float, start: float, uid: str, pod: ObservedPod | None) -> None:
        if pod is None:
            self._gated.discard(uid)
            if (life := self._lives.pop(uid, None)) is not None:
                life.ended = min(life.ended, now)
                if life.group and life.deleted is not None and life.deleted > start:
                    self.stop_seconds[life.group].append(now - life.deleted)
            return
        # Of the pods that are there at the start, the newest is most like the next. Later, the first one stays.
        if pod.group and (
            pod.group not in self.samples or (now <= start and pod.created > self.samples[pod.group].created)
        ):
            self.samples[pod.group] = pod
        if pod.gang and (pod.finished is None or now > start):
            self.gangs.add(pod.gang)
        if pod.gated:
            self._gated.add(uid)
        elif not pod.on_fargate:
            self._update(now, start, self._lives.get(uid) or self._begin(now, start, uid, pod), pod)

    def _begin(self, now: float, start: float, uid: str, pod: ObservedPod) -> _Life:
        # A gated pod asks for room only once its gates are lifted.
        created = now if uid in self._gated else happened(pod.created, now)
        life = self._lives[uid] = _Life(f"{pod.namespace}/{pod.name}", pod.owner_kind, pod.group, pod.template, created)
        if pod.group is None:
            self._standalone.append(life)
        if now > start and pod.owner_kind != "DaemonSet":
            self.created += 1
        return life

    def _update(self, now: float, start: float, life: _Life, pod: ObservedPod) -> None:
        if pod.bound is not None and life.bound is None:
            life.bound = max(happened(pod.bound, now), life.created)
        if pod.ready and not life.was_ready:
            life.was_ready = True
            if life.group and life.bound is not None and life.bound > start:
                self.start_seconds[life.group].append(now - life.bound)
        if pod.evicted and not life.evicted:
            life.evicted = True
            if now > start and pod.owner_kind != "DaemonSet":
                self.evictions.append(now)
        if pod.deletion_deadline and life.deleted is None:
            # On a dead node, or with a finalizer, the object outlasts its containers.
            life.deleted, life.ended = now, min(life.ended, max(pod.deletion_deadline, now))
        if pod.finished is not None:
            life.ended = min(life.ended, max(happened(pod.finished, now), life.created))

    def write(self, script: Script, end: float) -> None:
        """Each pod that has no recorded workload, with its own times."""
        for life in self._standalone:
            if life.ended <= script.start:
                continue
            kind = _replayed_as(life)
            key = script.unique(kind, life.key)
            document, over = (
                _manifest(kind, key, script.template(key.partition("/")[0], life.template)),
                life.ended <= end,
            )
            if kind == "ReplicaSet" or life.created <= script.start:
                script.apply(life.created, document)
            elif over and life.bound is not None:
                # Its work takes as long as it did, however long it waits for a node in the simulation.
                seconds = round(max(life.ended - life.bound, 0), 1)
                script.events.append(Event(script.second(life.created), run=document, seconds=seconds))
                continue
            else:
                script.events.append(Event(script.second(life.created), run=document))
            if over:
                script.delete(life.ended, kind, key)


def _replayed_as(life: _Life) -> str:
    """A pod with a controller gets one in the scenario too, so that it comes back after a simulated eviction."""
    if not life.owner_kind:
        return "Pod"
    return "ReplicaSet" if life.template.spec.get("restartPolicy", "Always") == "Always" else "Job"


def _manifest(kind: str, key: str, template: Document) -> Document:
    if kind == "Job":
        return manifest("batch/v1", kind, key, {"template": template})
    if kind == "Pod":
        pod = manifest("v1", kind, key, template["spec"])
        pod["metadata"] |= template["metadata"]
        return pod
    own = {_OWN_LABEL: digest(key)}
    template["metadata"]["labels"] = template["metadata"].get("labels", {}) | own
    return manifest("apps/v1", kind, key, {"replicas": 1, "selector": {"matchLabels": own}, "template": template})
