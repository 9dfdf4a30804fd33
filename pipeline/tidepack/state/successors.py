"""The pod that will arrive when a running one is evicted: its owner's template, after admission.

Admission cannot be asked, so it is read off the owner's newest pod that nothing has changed since. Where the evidence
leaves a doubt, the larger request counts: too much room costs a little money, and too little costs an outage.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.arrivals import ArrivedPod, PodTemplate
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import TEMPLATE_KINDS
from tidepack.model.requirements import Clause, Requirement
from tidepack.model.resources import CPU, MEMORY, Resources, add, largest
from tidepack.state.records import Records

_POD_NAME = "statefulset.kubernetes.io/pod-name"
# The labels that a controller gives to one pod alone, and again to its successor.
IDENTITY_LABELS = frozenset((_POD_NAME, "apps.kubernetes.io/pod-index", "batch.kubernetes.io/job-completion-index"))
_COPIED_AT_BIND = (keys.ZONE, keys.REGION)
_LISTED_RULES = ("preferred_nodes", "host_ports", "spreads", "affinity", "anti_affinity", "tolerations")
_rules = attrgetter("node_affinity", *_LISTED_RULES)


@dataclass
class _Evidence:
    """What is known of one workload's next pod. It stays equal while pods that are alike come and go."""

    template: PodTemplate | None
    arrived: ArrivedPod | None
    refused_nodes: frozenset[str]
    newest: PodShape | None = None  # the template as it was last admitted, without labels
    newest_agree: bool = False  # whether the pods of that second all have the same rules
    shared_labels: Mapping[str, str] = field(default_factory=dict)
    # Without a template: the requests of the newest unchanged pod, for each set of labels that a changed pod has.
    unchanged: Mapping[frozenset[tuple[str, str]], Resources] = field(default_factory=dict)
    known: dict[object, PodShape] = field(default_factory=dict, compare=False)


class Successors:
    """It works a workload out when first asked, so a worker that plans no eviction pays nothing."""

    def __init__(self, records: Records, pods_of: Mapping[str, Mapping[str, Pod]]) -> None:
        self._records, self._pods_of = records, pods_of
        self._evidence: dict[str, _Evidence] = {}
        self._doubted: set[str] = set()

    def doubt(self, workload: str) -> None:
        """Call it when the workload's template, or one of its pods, has changed."""
        if workload not in self._pods_of:
            self._evidence.pop(workload, None)
            self._doubted.discard(workload)
        elif workload in self._evidence:
            self._doubted.add(workload)

    def refresh(self) -> list[str]:
        """Returns the workloads whose successors may now be different."""
        changed = []
        while self._doubted:
            workload = self._doubted.pop()
            before, self._evidence[workload] = self._evidence[workload], self._gather(workload)
            if before != self._evidence[workload]:
                changed.append(workload)
        return changed

    def of(self, pod: Pod) -> Pod:
        """The pod with its successor's shape. Call `refresh` first."""
        if (workload := pod.shape.workload) not in self._pods_of:
            return pod
        if workload not in self._evidence:
            self._evidence[workload] = self._gather(workload)
        evidence = self._evidence[workload]
        # An unchanged pod that came after a miss is better evidence than the miss.
        remembered = evidence.arrived is not None and (pod.changed or pod.created <= evidence.arrived.created)
        if not (evidence.template or evidence.refused_nodes or remembered or pod.changed):
            return pod
        key = pod.shape.id, min(pod.generation, 2), pod.containers, remembered
        if key not in evidence.known:
            evidence.known[key] = _predict(evidence, pod, remembered=remembered)
        shape = evidence.known[key]
        return pod if shape.id == pod.shape.id else replace(pod, shape=shape)

    def _gather(self, workload: str) -> _Evidence:
        pods = self._pods_of[workload].values()
        template = self._template(next(iter(pods)).shape)
        refused = frozenset(self._records.refused_nodes.get(workload, ()))
        evidence = _Evidence(template, self._records.arrived_pods.get(workload), refused)
        if template is None:
            evidence.unchanged = _unchanged_requests(pods)
            return evidence
        shapes = {pod.shape.id: pod.shape for pod in pods}
        shared = set.intersection(*(set(shape.labels.items()) for shape in shapes.values()))
        evidence.shared_labels = {key: value for key, value in shared if key not in _COPIED_AT_BIND}
        current = {key for key, shape in shapes.items() if not _is_outdated(shape, template)}
        if witnesses := [pod for pod in pods if not pod.changed and pod.shape.id in current]:
            newest = max(witnesses, key=attrgetter("created", "uid"))
            peers = {pod.shape.id for pod in witnesses if pod.created == newest.created}
            evidence.newest = replace(_admitted(template, newest), id="", labels={})
            evidence.newest_agree = all(_rules(shapes[key]) == _rules(newest.shape) for key in peers)
        return evidence

    def _template(self, shape: PodShape) -> PodTemplate | None:
        kind, _, name = shape.owner.partition("/")
        if kind not in TEMPLATE_KINDS:
            return None
        templates = self._records.templates(TEMPLATE_KINDS[kind])
        deployment = f"{shape.namespace}/Deployment/{name.rpartition('-')[0]}"  # only files have these
        return templates.get(f"{shape.namespace}/{name}") or templates.get(deployment)


def _unchanged_requests(pods: Collection[Pod]) -> dict[frozenset[tuple[str, str]], Resources]:
    """One operator can own pods of several roles, so only those with the same labels count as siblings."""
    roles = {_role(pod.shape) for pod in pods if pod.changed}
    oldest_first = sorted((pod for pod in pods if not pod.changed), key=attrgetter("created", "uid")) if roles else ()
    return {role: pod.shape.requests for pod in oldest_first if (role := _role(pod.shape)) in roles}


def _role(shape: PodShape) -> frozenset[tuple[str, str]]:
    return frozenset((k, v) for k, v in shape.labels.items() if k not in IDENTITY_LABELS and k not in _COPIED_AT_BIND)


def _predict(evidence: _Evidence, pod: Pod, *, remembered: bool) -> PodShape:
    template, arrived, shape = evidence.template, evidence.arrived, pod.shape
    if template and not _is_held_back(shape, template):
        shape = _from_template(evidence, template, pod)
    elif pod.changed:
        shape = replace(shape, requests=largest((shape.requests, evidence.unchanged.get(_role(shape), {}))))
    if remembered and arrived and arrived.shape.labels.items() <= shape.labels.items():
        requests = _grown(pod, PodTemplate(arrived.shape, arrived.containers))
        shape = replace(shape, requests=largest((shape.requests, requests)), **_new_rules(shape, arrived.shape))
    if evidence.refused_nodes:
        elsewhere = Requirement.of(keys.NODE_NAME, "NotIn", evidence.refused_nodes)
        shape = replace(shape, node_affinity=(*shape.node_affinity, ((elsewhere,),)))
    return pod.shape if replace(shape, id=pod.shape.id) == pod.shape else shape.changed()


def _from_template(evidence: _Evidence, template: PodTemplate, pod: Pod) -> PodShape:
    own, newest = _admitted(template, pod), evidence.newest
    identity = {key: value for key, value in pod.shape.labels.items() if key in IDENTITY_LABELS}
    # A label that only some siblings have was put on them later, as an operator does with a role.
    labels = {**evidence.shared_labels, **template.shape.labels, **identity}
    if newest is None:
        return replace(own, labels=labels)
    outdated = _is_outdated(pod.shape, template)
    requests = newest.requests if outdated or pod.changed else largest((own.requests, newest.requests))
    # Admission may treat each pod that has an identity in a way of its own.
    like_newest = evidence.newest_agree and (outdated or not identity)
    return replace(newest if like_newest else own, requests=requests, labels=labels)


def _is_outdated(shape: PodShape, template: PodTemplate) -> bool:
    return template.revision is not None and not template.revision.items() <= shape.labels.items()


def _is_held_back(shape: PodShape, template: PodTemplate) -> bool:
    ordinal = shape.labels.get(_POD_NAME, "").rpartition("-")[2]
    return ordinal.isdecimal() and int(ordinal) < template.partition and _is_outdated(shape, template)


def _admitted(template: PodTemplate, pod: Pod) -> PodShape:
    """What admission makes of the template, going by this one pod."""
    shape, outdated = pod.shape, _is_outdated(pod.shape, template)
    if template.revision is not None and not outdated:
        return shape if pod.generation == 1 else replace(shape, requests=_grown(pod, template))
    rules = _new_rules(shape, template.shape)
    if outdated:  # the new template may have dropped a toleration, so only those that Kubernetes adds are kept
        added = (t for t in shape.tolerations if t.key in shape.requests or t.key.startswith("node.kubernetes.io/"))
        rules["tolerations"] = tuple(dict.fromkeys((*template.shape.tolerations, *added)))
    return replace(shape, requests=_grown(pod, template), **rules)


def _grown(pod: Pod, template: PodTemplate) -> Resources:
    """The pod's requests, sidecars and overhead included, with no container smaller than in the template."""
    requests, wanted = dict(pod.shape.requests), {container.name: container for container in template.containers}
    for container in pod.containers:
        if other := wanted.get(container.name):
            growth = {CPU: other.cpu - container.cpu, MEMORY: other.memory - container.memory}
            add(requests, {resource: amount for resource, amount in growth.items() if amount > 0})
    return largest((requests, template.shape.requests))


def _new_rules(shape: PodShape, template: PodShape) -> dict[str, Any]:
    """The template's rules that the pod lacks. Where the pod has them all, what it has besides came from admission."""
    rules = {name: getattr(template, name) for name in _LISTED_RULES}
    rules = {name: listed for name, listed in rules.items() if not all(r in getattr(shape, name) for r in listed)}
    if not all(any(_narrows(own, clause) for own in shape.node_affinity) for clause in template.node_affinity):
        rules["node_affinity"] = template.node_affinity
    return rules


def _narrows(own: Clause, clause: Clause) -> bool:
    return all(any(set(option) <= set(own_option) for option in clause) for own_option in own)
