"""Takes surging pods through their two steps: detach, so that a successor is made, and evict once that is Ready.

Each step is decided from the API server, under the workload's lease, so a crash anywhere only repeats one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tidepack.model.pods import Pod
from tidepack.model.records import Event, Kind
from tidepack.model.surge import Deployment, Detachment
from tidepack.planning.disruption.surge import SurgeRules, deployment_key
from tidepack.ports.cluster import Cluster, ReplicaSet
from tidepack.ports.errors import ConflictError, OutageError, RefusedError
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.history.removals import RecordedEvictions
from tidepack.stages.nodeclaim.eviction import Evictions, workload_lease
from tidepack.stages.timers import EVENT_SECONDS

LATE_SECONDS = 60  # a wait for a successor is worth a warning only after so long
_CLOCK_SLACK = 2  # seconds by which our clock may be ahead of the API server's
_POLL_SECONDS = 5  # between two reads of a ReplicaSet while the mirror shows nothing to do


class Wait(NamedTuple):
    pod: Pod
    why: str
    futile: bool = False  # more time would not help


def record_event(context: ClusterContext, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
    """On the Deployment, since the pod is about to go. A warning is repeated only at long intervals."""
    if warning and not context.once_per(EVENT_SECONDS, f"{reason}:{pod.uid}"):
        return
    (log.warning if warning else log.info)(message, pod=pod.key, node=pod.node, reason=reason)
    with context.view.current() as state:
        deployment = state.deployments.get(key := deployment_key(pod.shape))
    if deployment:
        namespace, _, name = key.partition("/")
        context.cluster.post(Event(Kind.DEPLOYMENT, name, reason, message, namespace, deployment.uid, warning))


def report_obstacles(context: ClusterContext, pods: Iterable[Pod]) -> None:
    """Tells those who have opted in why a pod will be evicted like any other."""
    with context.view.current() as state:
        rules = SurgeRules(state, context.settings)
        obstacles = [(pod, why) for pod in pods if rules.has_opted_in(pod) and (why := rules.obstacle(pod))]
    for pod, why in obstacles:
        message = f"Pod {pod.name} is evicted without a Ready successor, if its PDB allows that, because {why}."
        record_event(context, pod, "SurgeSkipped", message, warning=True)


def give_back(cluster: Cluster, pod: Pod, evict: Callable[[Pod], str]) -> bool:
    """Returns whether the pod was detached.

    A ReplicaSet with too many Ready pods deletes any of them and asks no PDB, so a Ready successor is evicted first.
    """
    if not cluster.reattach(pod, dry_run=True):  # if the patch is refused, successors must not be evicted over and over
        return False
    assert pod.detached is not None
    replica_set = cluster.replica_set(pod.shape.namespace, pod.detached.replica_set)
    if replica_set and any(own.uid == pod.uid and own.ready and not own.deleted for own in replica_set.pods):
        ready = [own for own in replica_set.pods if own.ready and own.movable]
        successors = [own for own in ready if own.created >= pod.detached.since - _CLOCK_SLACK]
        if successors and len(ready) >= replica_set.replicas > 0:
            evict(max(successors, key=lambda own: own.created))  # a refusal must not strand the pod
    return cluster.reattach(pod)


def reattach(context: ClusterContext, pod: Pod, why: str) -> None:
    reason, message = "SurgeUndone", f"Pod {pod.name} is back in its ReplicaSet, because {why}."
    if give_back(context.cluster, pod, RecordedEvictions(context, reason, message).evict):
        record_event(context, pod, reason, message)


def can_spare(replica_set: ReplicaSet, pod: Pod, now: float) -> bool:
    """Whether, without this detached pod, as many pods serve as before, or as the ReplicaSet now wants."""
    assert pod.detached is not None
    others = (other for other in replica_set.pods if other.uid != pod.uid and other.ready and not other.deleted)
    serving = sum(bool(other.detached) or replica_set.available_at[other.uid] <= now for other in others)
    return serving >= min(pod.detached.ready, replica_set.replicas)


class Handover:
    """One look at the pods of leaving nodes. Those that it leaves in `waits` must not be evicted yet."""

    def __init__(self, context: ClusterContext, may_start: Callable[[], bool] = lambda: True) -> None:
        self._context, self._may_start, self._now = context, may_start, context.clock.time()
        self._stop = self._now + context.settings.task_deadline_seconds / 2  # well within the caller's lease
        self._paced = False
        self.waits: dict[str, Wait] = {}  # by UID
        self.started: Counter[str] = Counter()  # by workload
        self.replicas: dict[str, int] = {}  # of the workloads in `started`
        self.finished: set[str] = set()  # UIDs

    def advance(self, pods: Iterable[Pod]) -> None:
        """The pods must have come from the API server. They start in the order given."""
        workloads: dict[str, list[Pod]] = {}
        with self._context.view.current() as state:
            rules = SurgeRules(state, self._context.settings)
            for pod in pods:
                starts = pod.ready and pod.protected_until <= self._now and rules.applies_to(pod)
                if not pod.deleted and (pod.detached or starts):
                    workloads.setdefault(pod.shape.workload, []).append(pod)
            limits = {key: (rules.deployment(own[0]) or Deployment()).max_surge for key, own in workloads.items()}
            idle = {key for key in workloads if _only_waits(list(state.pods_of.get(key, {}).values()), limits[key])}
        for key, own in workloads.items():
            self.waits |= {pod.uid: Wait(pod, _awaited(pod)) for pod in own}
            if self._context.clock.time() > self._stop or (self._paced and not any(pod.detached for pod in own)):
                continue
            if key not in idle or self._context.once_per(_POLL_SECONDS, f"surge:{key}"):
                with workload_lease(self._context, key) as held:
                    if held:
                        self._advance_workload(own, limits[key])

    def _advance_workload(self, pods: Sequence[Pod], max_surge: int) -> None:
        shape = pods[0].shape
        replica_set = self._context.cluster.replica_set(shape.namespace, shape.owner.partition("/")[2])
        if replica_set is None or not replica_set.replicas or not replica_set.deployment:
            for pod in pods:
                self._try(pod, self._give_up)
            return
        for pod in pods:
            current = next((found for found in replica_set.pods if found.uid == pod.uid), None)
            if current and current.detached and not current.deleted:
                self._finish(replica_set, current)
        detached = [pod.detached for pod in replica_set.pods if pod.detached and not pod.deleted]
        ready = min((found.ready for found in detached), default=sum(p.ready and p.movable for p in replica_set.pods))
        detachment = Detachment(replica_set.name, replica_set.uid, ready, int(self._now))
        for pod in [pod for pod in pods if not pod.detached][: max(max_surge - len(detached), 0)]:
            self._try(pod, lambda pod: self._start(replica_set, pod, detachment))

    def _try(self, pod: Pod, step: Callable[[Pod], None]) -> None:
        """A policy or a webhook can refuse the patch of one pod, and must not stop the others."""
        try:
            step(pod)
        except ConflictError:
            pass
        except OutageError as error:
            futile = isinstance(error, RefusedError)
            self.waits[pod.uid] = Wait(pod, f"pod {pod.key} cannot be patched for its surge: {error}", futile)

    def _give_up(self, pod: Pod) -> None:
        """No successor will come. The ReplicaSet removes the pod, as it would have without us."""
        if pod.detached:
            reattach(self._context, pod, "its workload was rolled out, scaled to zero or deleted")
            self.finished.add(pod.uid)
        del self.waits[pod.uid]

    def _start(self, replica_set: ReplicaSet, pod: Pod, detachment: Detachment) -> None:
        if self._paced or not self._may_start():
            self._paced = True
            return
        self._context.cluster.detach(pod, replica_set, detachment)
        self.started[pod.shape.workload] += 1
        self.replicas[pod.shape.workload] = replica_set.replicas
        message = f"Pod {pod.name} must leave {pod.node}. It goes on serving until its successor is Ready."
        record_event(self._context, pod, "Surging", message)

    def _finish(self, replica_set: ReplicaSet, pod: Pod) -> None:
        if can_spare(replica_set, pod, self._now):
            evictions = Evictions(self._context)
            evictions.evict([pod])
            if blocker := evictions.progress.blocker:
                self.waits[pod.uid] = Wait(pod, blocker)
            else:
                replica_set.pods.remove(pod)
                self.finished.add(pod.uid)
                del self.waits[pod.uid]
        # A terminating pod is about to free its share of a quota.
        elif replica_set.failing and not any(other.deleted for other in replica_set.pods):
            why = f"{pod.shape.owner} cannot create a successor beside pod {pod.key}, perhaps for a ResourceQuota"
            self.waits[pod.uid] = Wait(pod, why, futile=True)


def _awaited(pod: Pod) -> str:
    if pod.detached:
        return f"the successor of pod {pod.key} is not Ready, or not yet for minReadySeconds"
    return f"pod {pod.key} has not surged yet"


def _only_waits(pods: Sequence[Pod], max_surge: int) -> bool:
    """Whether a workload can start no further surge, and has no successor Ready."""
    detached = [pod.detached for pod in pods if pod.detached and not pod.deleted]
    serving = sum(pod.ready and not pod.deleted for pod in pods)
    return len(detached) >= max_surge and all(serving <= found.ready for found in detached)
