"""What one look at a gang changes. All of it is committed, or none."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.gangs import GangStatus
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.model.records import Event, Kind
from tidepack.ports.store import Change, CommitGuards
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.provisioning.commit import send_launches
from tidepack.stages.provisioning.reconcile import wake_held
from tidepack.stages.status.announce import queue_events
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration
from tidepack.state.gangs import Gang

_BOOKING_LAPSE_SECONDS = 86400  # only for a release that knows no gangs; this one ends a booking itself


class Step:
    def __init__(self, context: Context, state: ClusterState, key: str) -> None:
        self.context, self.state, self.gang, self.now = context, state, Gang(state, key), context.clock.time()
        self.stored = state.gangs.get(key)
        self.status = self.stored or GangStatus(self.now)
        self.finished = False  # nothing is left to do, so its status is deleted
        self.assignments: dict[str, PodAssignment | None] = {}
        self.claims: list[NodeClaim] = []
        self.guards: CommitGuards | None = None
        self.to_bind: set[str] = set()  # the nodes that may have a pod to bind now
        self._events: list[Event] = []

    def update(self, **fields: Any) -> None:
        self.status = replace(self.status, **fields)

    def unplanned(self, uid: str, batch: str = "") -> PodAssignment:
        """The assignment of a pod that is being planned, whatever it was before."""
        old = self.state.assignments.get(uid)
        return transitions.join_batch(transitions.enter_window("", old.seen if old else self.now), batch, self.now)

    def book(self, placeholder: Pod, node: str) -> None:
        reserved = transitions.reserve(placeholder, self.now, node)
        self.assignments[placeholder.uid] = transitions.end_reservation_at(reserved, self.now + _BOOKING_LAPSE_SECONDS)

    def drop(self, uids: Iterable[str]) -> None:
        """Frees their room."""
        for uid in uids:
            if (found := self.state.assignments.get(uid)) and found.phase is AssignmentPhase.PLACED:
                self.assignments[uid] = None

    def refuse(self, pods: Sequence[Pod], reason: str) -> None:
        """Says why they wait. When only the reason changes, one Event stands for all of them."""
        self.update(message=reason)
        configured = ""
        for pod in (pod for pod in pods if pod.uid in self.state.pods):
            old = self.state.assignments.get(pod.uid)
            refused = old is not None and old.phase is AssignmentPhase.REFUSED
            if not (old and refused and old.reason == reason):
                configured = configured or configuration(self.state)
                self.assignments[pod.uid] = transitions.refuse(
                    self.unplanned(pod.uid), reason, self.now, configured, ""
                )
                if not refused or pod is pods[0]:
                    self.record_event(pod, "NoNode", reason, warning=True)

    def record_event(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        """A request's placeholders get none, as its conditions say the same."""
        if pod.uid in self.state.pods and not self.context.settings.dry_run:
            self._events.append(Event(Kind.POD, pod.name, reason, message, pod.shape.namespace, pod.uid, warning))

    def changes(self) -> list[Change]:
        stored, status = self.state.assignments, None if self.finished else self.status
        changes = [Change(Kind.ASSIGNMENT, uid, stored.get(uid), new) for uid, new in self.assignments.items()]
        changes += [Change(Kind.PLANNED, claim.name, None, claim) for claim in self.claims]
        if changes or status != self.stored:
            changes.append(Change(Kind.GANG, self.gang.key, self.stored, status))
        return changes

    def commit(self) -> bool:
        """If the changes are made, this also sends the tasks that follow."""
        context, events = self.context, self._events
        announcements = queue_events(f"gang-{context.store.next_number('gang')}", events) if events else []
        result = context.commit([*self.changes(), *announcements], self.guards)
        if self.guards:
            context.metrics.count(Metric.COMMITS, result.outcome)
        if not result.committed:
            return False
        send_launches(context, self.claims, announcements)
        wake_held(context, self.state, self.to_bind)
        if self.status.message and self.status.message != (self.stored and self.stored.message):
            log.info(self.status.message, gang=self.gang.key)
        return True
