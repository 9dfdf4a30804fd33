"""Which pods of a leaving node go, in what order, and their eviction. Moves and drains both use it."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, MEMORY
from tidepack.model.taints import DISRUPTED, untolerated
from tidepack.planning.disruption.candidates import PodGuards
from tidepack.stages.context import ClusterContext, Context, log
from tidepack.stages.history.removals import RecordedEvictions
from tidepack.stages.metrics import Metric

_CRITICAL = 2_000_000_000
_STUCK_SECONDS = 60  # past its grace period, a pod's kubelet is not coming back
_RETURN_SECONDS = 10  # the least time that a pod which came back runs before it is evicted again


class Pacer(Protocol):
    def allows(self, pod: Pod) -> bool: ...
    def record(self, pod: Pod, *, evicted: bool) -> None:
        """Called after each eviction that it allowed."""


@dataclass
class Progress:
    evicted: int = 0
    paced: bool = False  # some pods were held back by our own pacing
    blocker: str = ""  # the first pod that someone else keeps from going, and why


class Evictions:
    """One look at the pods of leaving nodes."""

    def __init__(self, context: ClusterContext) -> None:
        self._context, self._now = context, context.clock.time()
        self.progress = Progress()
        self._recorded = RecordedEvictions(context)

    @cached_property
    def guards(self) -> PodGuards:
        """With the PDBs as the API server has them now. They are read only if they matter."""
        return PodGuards(self._context.cluster.budgets(), self._now)

    def remaining(self, pods: Iterable[Pod], since: float) -> list[Pod]:
        """The pods that must go before their node does. It has been leaving `since` then."""
        return [pod for pod in pods if self._must_go(pod, since)]

    def _must_go(self, pod: Pod, since: float) -> bool:
        if pod.shape.is_static or (pod.deleted and self._now > pod.deleted + _STUCK_SECONDS):
            return False
        if pod.shape.is_daemon and tolerates_removal(pod):
            # It would only come back, and may be the CNI or a CSI driver. But a PDB must still give its consent.
            return not has_returned(pod, since) and self.guards.is_covered(pod)
        return True

    def due(self, pods: Sequence[Pod], since: float) -> list[Pod]:
        """The first wave of these. Pods that keep coming back are evicted at ever longer intervals."""
        first = min(map(_wave, pods), default=None)
        rest = max(_RETURN_SECONDS, (self._now - since) / 2)
        return [p for p in pods if _wave(p) == first and not (has_returned(p, since) and self._now < p.created + rest)]

    def evict(self, pods: Iterable[Pod], pacer: Pacer | None = None) -> None:
        # Largest first, as they were planned: their replacements need the room most.
        for pod in sorted(pods, key=lambda p: (-p.shape.requests.get(CPU, 0), -p.shape.requests.get(MEMORY, 0))):
            if pod.deleted:
                continue
            if pod.protected_until > self._now:
                self._note(pod, "it has do-not-disrupt")
            elif pacer and not pacer.allows(pod):
                self.progress.paced = True
            else:
                refusal = self._recorded.evict(pod)
                self._note(pod, refusal)
                if pacer:
                    pacer.record(pod, evicted=not refusal)

    def delete_overdue(self, pods: Iterable[Pod], deadline: float) -> Collection[str]:
        """Deletes each pod that has only its own grace period left, whatever protects it. Returns their UIDs."""
        now, deleted = self._now, set()
        for pod in pods if deadline else ():
            if now >= deadline - pod.grace and not 0 < pod.deleted <= max(deadline, now) + 2:
                self._note(pod, self._recorded.delete(pod, max(int(deadline - now), 1)))
                deleted.add(pod.uid)
        return deleted

    def _note(self, pod: Pod, refusal: str) -> None:
        if refusal:
            self.progress.blocker = self.progress.blocker or f"pod {pod.key} cannot be evicted: {refusal.rstrip('.')}"
        else:
            self.progress.evicted += 1
            self._context.metrics.count(Metric.EVICTIONS)
            log.debug("evicted", pod=pod.key, node=pod.node)


def workload_lease(context: Context, workload: str) -> AbstractContextManager[bool]:
    """Moves and drains that run side by side can share a workload."""
    return context.store.lease(f"workload:{workload}", context.settings.task_deadline_seconds)


def tolerates_removal(pod: Pod) -> bool:
    return not untolerated([DISRUPTED], pod.shape.tolerations)


def has_returned(pod: Pod, since: float) -> bool:
    """Whether it came to the node when that was leaving already, by its tolerations or by its nodeName."""
    return pod.created >= since


def _wave(pod: Pod) -> tuple[bool, ...]:
    """Ordinary pods, DaemonSets', critical ones, critical DaemonSets'. In each, tolerating pods go last."""
    tolerant, daemon = tolerates_removal(pod), pod.shape.is_daemon
    return tolerant and daemon, pod.shape.priority >= _CRITICAL, daemon, tolerant
