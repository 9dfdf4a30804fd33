"""What a stage works with."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from random import Random, SystemRandom

import structlog

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Event, Kind
from tidepack.planning.planner import Planner
from tidepack.ports import Change, Clock, Cloud, Cluster, Queue, Store, Task
from tidepack.stages.metrics import MetricValues
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.view import ClusterView

log = structlog.get_logger()


@dataclass(frozen=True)
class Context:
    settings: PipelineSettings
    store: Store
    queue: Queue
    cluster: Cluster
    cloud: Cloud
    clock: Clock
    view: ClusterView
    planner: Planner  # use it only while holding the view
    metrics: MetricValues = field(default_factory=MetricValues)
    random: Random = field(default_factory=SystemRandom)  # a simulation passes a seeded one

    def lease(self, name: str) -> AbstractContextManager[bool]:
        """It saves work; correctness rests on compare-and-set, since a frozen worker outlives its lease."""
        return self.store.lease(name, self.settings.task_deadline_seconds)

    def later(self, task: Task, *ids: str, delay: float) -> None:
        """A follow-up, unless one is on its way. Without that, each stray hint would start a chain of its own."""
        if self.store.first([":".join((task, *ids))], delay * 0.9)[0]:
            self.queue.send(task, *ids, delay=delay)

    def apply(self, changes: Sequence[Change]) -> list[bool]:
        return self.store.apply(self.view.epoch, changes) if changes else []

    def record_event(self, claim: NodeClaim, reason: str, message: str, *, warning: bool = False) -> None:
        """Logs it, and posts it on the claim and on its node."""
        (log.warning if warning else log.info)(message, claim=claim.name, batch=claim.batch, reason=reason)
        self.cluster.post(Event(Kind.NODE_CLAIM, claim.name, reason, message, uid=claim.uid, warning=warning))
        if claim.node:
            # kubectl looks a node's Events up by its name in place of a UID, as the kubelet writes them.
            self.cluster.post(Event(Kind.NODE, claim.node, reason, message, uid=claim.node, warning=warning))
