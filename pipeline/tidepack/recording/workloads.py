"""Deployments, StatefulSets, DaemonSets and ReplicaSets of other owners: their scalings and rollouts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from statistics import median

from tidepack.manifests.common import Document
from tidepack.model.base import digest
from tidepack.recording.fields import PodTemplate
from tidepack.recording.history import History
from tidepack.recording.pods import Pods
from tidepack.recording.resources import ObservedWorkload, PodGroup
from tidepack.recording.script import Script, manifest
from tidepack.simulation.scenario import START_SECONDS, STOP_SECONDS, Event

# The simulated controllers set these themselves, and some of them differ from pod to pod.
_CONTROLLER_LABELS = (
    *("pod-template-hash", "controller-revision-hash", "pod-template-generation"),
    *("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"),
)


class Workloads:
    def __init__(self, pods: Pods) -> None:
        self._pods = pods
        self._history: History[ObservedWorkload] = History()
        self._groups: dict[tuple[str, str], dict[PodGroup, str]] = defaultdict(dict)  # each with its revision

    def observe(self, now: float, kind: str, key: str, workload: ObservedWorkload | None) -> None:
        if workload and workload.group:
            owner = ("Deployment", f"{key.partition('/')[0]}/{workload.deployment}")
            self._groups[owner if workload.deployment else (kind, key)][workload.group] = workload.revision
        if workload is None or (kind == "ReplicaSet" and workload.deployment):
            self._history.note(now, kind, key, None)
            return
        if workload.paused and (last := self._history.latest(kind, key)):  # it scales, but does not roll out
            workload = last._replace(replicas=workload.replicas)
        self._history.note(now, kind, key, workload._replace(group=None, paused=False))

    def write(self, script: Script, wanted: Set[tuple[str, str]]) -> None:
        """A workload that never has a replica is left out, unless its kind and key are among `wanted`."""
        for kind, key, changes in self._history.since(script.start):
            samples = (self._pods.samples.get(group) for group in self._groups[kind, key])
            on_fargate = any(sample and sample.on_fargate for sample in samples)
            has_replicas = any(workload and workload.replicas != 0 for _, workload in changes)
            if not on_fargate and (has_replicas or (kind, key) in wanted):
                script.unique(kind, key)
                self._write_changes(script, kind, key, changes)

    def _write_changes(
        self, script: Script, kind: str, key: str, changes: list[tuple[float, ObservedWorkload | None]]
    ) -> None:
        namespace, _, name = key.partition("/")
        reference, groups = name if kind == "Deployment" else f"{kind}/{name}", self._groups[kind, key]
        timings = _median(START_SECONDS, self._pods.start_seconds, groups)
        timings |= _median(STOP_SECONDS, self._pods.stop_seconds, groups)
        last, written = None, Document()
        admitted: dict[str, PodTemplate] = {}  # by the digest of the template before admission
        for moment, workload in changes:
            at = script.second(moment)
            if workload is None:
                script.delete(moment, kind, key)
            elif last is None or workload.revision != last.revision:
                # A revision that made no pod is like the last one with the same scheduling fields.
                before = digest(workload.template)
                template = self._admitted(kind, workload, groups) or admitted.get(before, workload.template)
                admitted[before] = template
                template = template._replace(annotations=template.annotations | timings)
                spec = workload.spec | {"template": script.template(namespace, template)}
                if last is None or spec != written:
                    replicas = {} if workload.replicas is None else {"replicas": workload.replicas}
                    script.apply(moment, manifest("apps/v1", kind, key, replicas | spec))
                elif workload.replicas != last.replicas:
                    script.events.append(Event(at, namespace, scale=reference, replicas=workload.replicas))
                # What changed is not recorded, such as the image. A ReplicaSet does not replace its pods for that.
                if last is not None and spec["template"] == written["template"] and kind != "ReplicaSet":
                    script.events.append(Event(at, namespace, restart=reference))
                written = spec
            elif workload.replicas != last.replicas:
                script.events.append(Event(at, namespace, scale=reference, replicas=workload.replicas))
            last = workload

    def _admitted(self, kind: str, workload: ObservedWorkload, groups: Mapping[PodGroup, str]) -> PodTemplate | None:
        """A real pod of this revision shows what admission adds: sidecars, default requests and the priority."""
        samples = (self._pods.samples.get(group) for group, revision in groups.items() if revision == workload.revision)
        if (sample := next(filter(None, samples), None)) is None:
            return None
        # The controller gives each pod of a StatefulSet its own volumes, and each of a DaemonSet its own node.
        own = ("volumes", "affinity") if kind == "DaemonSet" else ("volumes",)
        spec = {field: value for field, value in sample.template.spec.items() if field not in own}
        spec |= {field: value for field, value in workload.template.spec.items() if field in own}
        labels = {key: value for key, value in sample.template.labels.items() if key not in _CONTROLLER_LABELS}
        return PodTemplate(labels | workload.template.labels, sample.template.annotations, spec)


def _median(name: str, seconds: Mapping[PodGroup, Iterable[float]], groups: Iterable[PodGroup]) -> dict[str, str]:
    """As an annotation, unless it rounds to nothing."""
    middle = round(median([value for group in groups for value in seconds.get(group, ())] or [0]))
    return {name: str(middle)} if middle else {}
