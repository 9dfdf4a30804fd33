"""Which pods and nodes belong to which gang, in one state of the cluster."""

from collections.abc import Iterator
from functools import cached_property

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase
from tidepack.model.gangs import GANG_ANNOTATION, KUEUE_COUNT, POD_GROUP, REQUEST, PodGroup, gang_name
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import GANG_KEY, GANG_SIZE_KEY, Pod, PodShape
from tidepack.model.records import Kind
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode
from tidepack.state.unlisted import is_unlisted, is_unread

_POD_GROUP_KINDS = Kind.POD_GROUP, Kind.VOLCANO_POD_GROUP
_MANAGED = "kueue.x-k8s.io/managed"
_LATER_SECONDS = 30  # a pod that is made so long after others were bound replaces one; it is not late
_UNGATED_SECONDS = 60  # for Kueue to lift the gates of a whole group


def _pod_group(state: ClusterState, name: str) -> PodGroup | None:
    return state.pod_groups.get(name) or state.volcano_pod_groups.get(name)


def is_undeclared(state: ClusterState, shape: PodShape) -> bool:
    """Whether the pod names a ProvisioningRequest or a PodGroup that is not there, or is not ours."""
    kind, _, name = shape.gang.partition("/")
    if kind == REQUEST:
        return name not in state.provisioning_requests
    return kind == POD_GROUP and _pod_group(state, name) is None


def gang_of(state: ClusterState, shape: PodShape) -> str:
    """The key of the pod's gang, or "" for an ordinary pod. Volcano gives even a single pod a PodGroup."""
    if not (key := shape.gang) or is_undeclared(state, shape):
        return ""
    kind, _, name = key.partition("/")
    group = _pod_group(state, name) if kind == POD_GROUP else None
    alone = group.min_member <= 1 if group else shape.labels.get(GANG_SIZE_KEY) == "1"
    return "" if alone else key


def running_gang(state: ClusterState, state_node: StateNode) -> str:
    """The key of a gang that has a pod on the node."""
    if not state.gang_pods or state_node.node is None:
        return ""
    members = (pod for pod in state.pods_on.get(state_node.node.name, {}).values() if pod.shape.gang and pod.movable)
    return next((pod.shape.gang for pod in members if _may_be_member(state, pod.shape)), "")


def _may_be_member(state: ClusterState, shape: PodShape) -> bool:
    """A request's pod is, whoever has served the request. So is one whose PodGroup the watcher cannot see."""
    if shape.gang.startswith(REQUEST) or gang_of(state, shape):
        return True
    return is_undeclared(state, shape) and is_unread(state, *_POD_GROUP_KINDS)


def gang_blocker(state: ClusterState, state_node: StateNode) -> str:
    """Why no move may empty the node, or "" if no gang forbids it."""
    key = running_gang(state, state_node)
    return f"it runs pods of {gang_name(key)}, which is a gang" if key else ""


def has_pods(state: ClusterState, state_node: StateNode) -> bool:
    node = state_node.node
    return node is not None and any(pod.movable for pod in state.pods_on.get(node.name, {}).values())


def is_kept_for_gang(state: ClusterState, claim: NodeClaim) -> bool:
    """Whether it was bought for a gang, and has neither been opened nor been given a pod."""
    if GANG_ANNOTATION not in claim.annotations or (state_node := state.state_nodes.get(claim.name)) is None:
        return False
    return not (state_node.is_open or has_pods(state, state_node))


def kept_for_gangs(state: ClusterState) -> frozenset[str]:
    """No other pod is planned on these. It would have to wait for the gang, and go if the gang is given back."""
    bought = (claim for claim in state.claims.values() if GANG_ANNOTATION in claim.annotations)
    return frozenset(claim.name for claim in bought if is_kept_for_gang(state, claim))


def awaits_gang(state: ClusterState, claim: NodeClaim) -> bool:
    """Whether no pod may be bound to the node yet, because the other nodes of its gang are not all ready."""
    if not is_kept_for_gang(state, claim):
        return False
    status = state.gangs.get(claim.annotations[GANG_ANNOTATION])
    return status is None or not status.ready or claim.name in status.given_back


def zone_of(state: ClusterState, pod: Pod) -> str:
    node = state.nodes.get(pod.node or pod.nominated)
    return node.labels.get(keys.ZONE, "") if node else ""


class Gang:
    """It is valid until the state changes."""

    def __init__(self, state: ClusterState, key: str) -> None:
        kind, _, name = key.partition("/")
        self._state, self.key, self.name = state, key, gang_name(key)
        self.request = state.provisioning_requests.get(name) if kind == REQUEST else None
        self._group = _pod_group(state, name) if kind == POD_GROUP else None
        members = (pod for pod in state.gang_pods.get(key, {}).values() if pod.movable and gang_of(state, pod.shape))
        # Where a gang has more pods than it needs, the first of these are the ones that it cannot do without.
        self.pods = sorted(members, key=lambda pod: (-pod.shape.priority, pod.created, len(pod.name), pod.name))
        self.bound = [pod for pod in self.pods if self._is_bound(pod)]
        self.waiting = [pod for pod in self.pods if pod.pending and not self._is_bound(pod)]

    def _is_bound(self, pod: Pod) -> bool:
        assignment = self._state.assignments.get(pod.uid)
        return bool(pod.node or pod.nominated) or (assignment is not None and assignment.phase is AssignmentPhase.BOUND)

    @property
    def awaits_listing(self) -> bool:
        """Whether an object that declares it may be missing only because the watcher has yet to list its kind."""
        if self.request:
            return is_unlisted(self._state, Kind.POD_TEMPLATE) and self.problem != self.request.problem
        if self.key.startswith(REQUEST):
            return is_unlisted(self._state, Kind.PROVISIONING_REQUEST)
        return self.key.startswith(POD_GROUP) and not self._group and is_unlisted(self._state, *_POD_GROUP_KINDS)

    @cached_property
    def placeholders(self) -> list[Pod]:
        """The pods that a request describes. Their UIDs are the same in every process."""
        request, pods = self.request, list[Pod]()
        for index, (template, count) in enumerate(self._pod_sets() if request and not self.problem else ()):
            assert request is not None
            labels = {key: value for key, value in template.labels.items() if key != GANG_SIZE_KEY}
            shape = template.changed(owner=f"{REQUEST}/{request.name}", labels=labels | {GANG_KEY: self.key})
            pods += (Pod(f"{request.uid}/{index}/{n}", f"{request.name}-{index}-{n}", shape) for n in range(count))
        return pods

    def _pod_sets(self) -> Iterator[tuple[PodShape, int]]:
        assert self.request is not None
        for pod_set in self.request.pod_sets:
            yield self._state.pod_templates[f"{self.request.namespace}/{pod_set.template}"], pod_set.count

    @cached_property
    def problem(self) -> str:
        """What is wrong with its declaration. It names the field."""
        if request := self.request:
            for index, pod_set in enumerate(request.pod_sets):
                if (key := f"{request.namespace}/{pod_set.template}") not in self._state.pod_templates:
                    problems = self._state.problems
                    unread = problems.get(f"{Kind.POD_TEMPLATE}/{key}") or problems.get(f"{Kind.POD_TEMPLATE}/*")
                    why = f"cannot be read: {unread}" if unread else "is not there"
                    return f"spec.podSets[{index}].podTemplateRef: PodTemplate {key} {why}"
            return request.problem
        for count in self._stated_counts:
            if not (count.isascii() and count.isdecimal() and int(count)):
                return f"the annotation {KUEUE_COUNT} is {count!r}, and not a positive number"
        return ""

    @cached_property
    def _stated_counts(self) -> list[str]:
        return sorted({pod.shape.labels[GANG_SIZE_KEY] for pod in self.pods if GANG_SIZE_KEY in pod.shape.labels})

    @cached_property
    def size(self) -> int:
        """How many pods must run together."""
        if self.request:
            return sum(pod_set.count for pod_set in self.request.pod_sets)
        if self._group:
            return max(self._group.min_member - max(self._group.succeeded, self._done), 1)
        stated = 0 if self.problem else max(map(int, self._stated_counts), default=0)
        return stated and max(stated - self._done, 1)

    @property
    def _done(self) -> int:
        """Its Jobs' pods that have succeeded and will not come again. The mirror keeps no finished pod."""
        jobs, owners = self._state.templates(Kind.JOB), {(pod.shape.namespace, pod.shape.owner) for pod in self.pods}
        names = (f"{namespace}/{owner.removeprefix('Job/')}" for namespace, owner in owners)
        return sum(jobs[name].done for name in names if name in jobs)

    def lacks(self, now: float) -> int:
        """How many of its pods are still to be made, or to have their gates lifted."""
        newest = max((pod.created for pod in self.waiting), default=0)
        if any(0 < pod.scheduled < newest - _LATER_SECONDS for pod in self.bound):
            return 0
        present = len(self.bound) + len(self.waiting)
        # Kueue lifts no gate before a group is complete, so the pods that are missing then have finished.
        # So have those of a request that has ended, such as the earlier pods of a Job's last wave.
        admitted = present == len(self.pods) and all(pod.shape.labels.get(_MANAGED) == "true" for pod in self.pods)
        if (
            self.request.finished if self.request else admitted and self._stated_counts
        ) and 0 < newest < now - _UNGATED_SECONDS:
            return 0
        return max(self.size - present, 0)

    def why_incomplete(self, now: float) -> str:
        if self.problem:
            return f"No node is bought for {self.name}: {self.problem}."
        if lacking := self.lacks(now):
            return f"No node is bought for {self.name} until all of its {self.size:,} pods wait. It lacks {lacking:,}."
        return ""
