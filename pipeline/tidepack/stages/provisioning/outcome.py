"""What becomes of a batch's pods: their new assignments, and the Events that say so."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tidepack.model.assignments import Batch, PodAssignment
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.model.records import Event, Kind
from tidepack.planning.plan import Plan
from tidepack.ports.store import Change
from tidepack.stages.context import Context
from tidepack.stages.provisioning.batches import new_batch
from tidepack.stages.provisioning.commit import placements
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration, retry_fingerprint
from tidepack.state.gangs import gang_of

_QUIET_ABOVE = 50  # in a larger batch, only one pod of each shape gets an Event for being planned


@dataclass
class BatchOutcome:
    """It collects changes, and its caller commits them together."""

    context: Context
    state: ClusterState
    batch: Batch
    assignments: Mapping[str, PodAssignment]
    silent: bool = False  # no Events
    changes: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    follow_ups: list[Batch] = field(default_factory=list)
    refused: int = 0
    standby: set[str] = field(default_factory=set)  # the UIDs of pods that are planned on a node beyond its room

    def __post_init__(self) -> None:
        self.now = self.context.clock.time()
        self.configuration, self._fingerprint = configuration(self.state), retry_fingerprint(self.state, self.now)

    def copy(self) -> "BatchOutcome":
        other = copy.copy(self)
        other.changes, other.events, other.follow_ups = [*self.changes], [*self.events], [*self.follow_ups]
        return other

    def take_waiting_pods(self) -> list[Pod]:
        """Returns the pods that still need room, and lets the others leave the batch."""
        pods = []
        for uid, assignment in self.assignments.items():
            member = self.state.pods.get(uid)
            if member and gang_of(self.state, member.shape) and (member.pending or assignment.reservation):
                self._change(uid, None)  # its gang finds it room, in the zone of the others
            elif shape := assignment.reservation:
                pods.append(Pod(uid, uid, shape, node="(leaving)", volume_claims=assignment.volume_claims))
            elif (pod := self.state.pods.get(uid)) and pod.pending:
                pods.append(pod)
            else:
                self._change(uid, transitions.leave_batch(assignment))
        return pods

    def refuse(self, pod: Pod, reason: str) -> None:
        assignment = self.assignments[pod.uid]
        self._refused(pod, transitions.refuse(assignment, reason, self.now, self.configuration, self._fingerprint))

    def back_off(self, pod: Pod, reason: str, wait: float, *, quarantine: bool = False) -> None:
        old = self.assignments[pod.uid]
        self._refused(pod, transitions.back_off(old, reason, self.now, self.configuration, wait, quarantine=quarantine))

    def _refused(self, pod: Pod, refused: PodAssignment) -> None:
        self.refused += 1
        # A reservation is dropped, and the replacement pod will ask for itself.
        self._change(pod.uid, None if refused.reservation else refused)
        if refused.reason != self.assignments[pod.uid].reason:
            self._record_event(pod, "NoNode", refused.reason, warning=True)

    def place(self, plan: Plan, claims: Iterable[NodeClaim]) -> None:
        new, announced = {claim.name: claim for claim in claims}, set[str]()
        for node, pod in placements(plan):
            old, dropped = self.assignments[pod.uid], plan.relaxed.get(pod.uid, ())
            self._change(
                pod.uid, transitions.place(old, node, dropped, self.now, self.configuration, new_node=node in new)
            )
            where = f"a new {new[node].options[0]}, NodeClaim {node}" if node in new else node
            verb = "put it on standby for" if pod.uid in self.standby else "planned it on"
            planned = f"Batch {self.batch.id} {verb} {where}"
            if dropped:
                self._record_event(pod, "Relaxed", f"{planned}, without: {'; '.join(dropped)}.")
            elif self.batch.pods <= _QUIET_ABOVE or (pod.shape.owner and pod.shape.id not in announced):
                self._record_event(pod, "Planned", f"{planned}.")
                announced.add(pod.shape.id)

    def rebatch(self, assignments: Mapping[str, PodAssignment], why: str, starts: int = 0) -> None:
        """Moves these pods into a batch of their own, with no window."""
        updates = {uid: (self.assignments[uid], assignment) for uid, assignment in assignments.items()}
        batch, changes = new_batch(self.context, updates, why, self.batch.pool, starts)
        self.follow_ups.append(batch)
        self.changes += changes

    def _change(self, uid: str, new: PodAssignment | None) -> None:
        self.changes.append(Change(Kind.ASSIGNMENT, uid, self.assignments[uid], new))

    def _record_event(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        if not self.silent and not pod.node:
            self.events.append(Event(Kind.POD, pod.name, reason, message, pod.shape.namespace, pod.uid, warning))
