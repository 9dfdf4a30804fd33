"""What a stage works with. The type of its context names the ports that it may use."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from random import Random, SystemRandom
from typing import Generic, TypeVar

import structlog

from tidepack.model.history import HistoryEntry
from tidepack.model.migration import ForeignClaim
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Event, Kind
from tidepack.planning.planner import Planner
from tidepack.ports.clock import Clock
from tidepack.ports.cluster import Cluster
from tidepack.ports.errors import OutageError
from tidepack.ports.queue import Queue
from tidepack.ports.store import Change, CommitGuards, CommitResult, Store
from tidepack.stages.history.entries import event_entry
from tidepack.stages.metrics import MetricValues
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task
from tidepack.stages.view import ClusterView

log = structlog.get_logger()
CloudPort = TypeVar("CloudPort", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Context:
    """Enough for the stages that need no credentials."""

    settings: PipelineSettings
    store: Store
    queue: Queue[Task]
    clock: Clock
    view: ClusterView
    planner: Planner  # use it only while holding the view
    metrics: MetricValues = field(default_factory=MetricValues)
    random: Random = field(default_factory=SystemRandom)  # a simulation passes a seeded one

    def lease(self, task: Task, argument: str = "") -> AbstractContextManager[bool]:
        name, deadlines = task.lease
        return self.store.lease(name.format(argument), deadlines * self.settings.task_deadline_seconds)

    def once_per(self, seconds: float, name: str) -> bool:
        """True for the first caller with that name, on any worker, and then False for so many seconds."""
        return self.store.first([name], seconds)[0]

    def send_later(self, task: Task, *ids: str, delay: float) -> None:
        """Sends a follow-up unless one is on its way. Otherwise each stray hint would start a chain of its own."""
        if self.once_per(delay * 0.9, ":".join((task, *ids))):
            self.queue.send(task, *ids, delay=delay)

    def apply(self, changes: Sequence[Change]) -> list[bool]:
        """Makes each change whose record is still as it was read."""
        return self.store.apply(self.view.epoch, changes) if changes else []

    def commit(self, changes: Sequence[Change], guards: CommitGuards | None = None) -> CommitResult:
        """Makes all of the changes or none."""
        return self.store.commit(self.view.epoch, changes, guards)

    def record_history(self, entries: Sequence[HistoryEntry]) -> bool:
        """Returns False if the store failed. No step may fail for want of its entry."""
        try:
            if entries and not self.settings.dry_run:
                self.store.history.record(entries)
        except OutageError as error:
            log.warning("the history was not written", error=str(error))
            return False
        return True


@dataclass(frozen=True, kw_only=True)
class ClusterContext(Context):
    cluster: Cluster

    def record_event(self, claim: NodeClaim, reason: str, message: str, *, warning: bool = False) -> None:
        """Logs the message, and posts it on the NodeClaim and on its Node, and keeps it in the history."""
        (log.warning if warning else log.info)(message, claim=claim.name, batch=claim.batch, reason=reason)
        self.record_history([event_entry(claim, reason, message, self.clock.time())])
        if not isinstance(claim, ForeignClaim):
            self.cluster.post(Event(Kind.NODE_CLAIM, claim.name, reason, message, uid=claim.uid, warning=warning))
        if claim.node:
            # kubectl looks a node's Events up by its name in place of a UID, as the kubelet writes them.
            self.cluster.post(Event(Kind.NODE, claim.node, reason, message, uid=claim.node, warning=warning))


@dataclass(frozen=True, kw_only=True)
class CloudContext(ClusterContext, Generic[CloudPort]):
    cloud: CloudPort
