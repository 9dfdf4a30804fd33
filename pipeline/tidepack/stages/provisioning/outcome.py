"""What becomes of a batch's pods: their new tickets, and the Events that say so."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, Batch, PodAssignment
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.model.records import Event, Kind
from tidepack.planning.plan import Plan
from tidepack.ports.store import Change
from tidepack.stages.context import Context
from tidepack.stages.provisioning.batches import configuration, new_batch, retry_fingerprint
from tidepack.stages.provisioning.commit import placements
from tidepack.state.cluster import ClusterState

_QUIET_ABOVE = 50  # in a larger batch, only one pod of each shape gets an Event for being planned


@dataclass
class Outcome:
    context: Context
    state: ClusterState
    batch: Batch
    assignments: Mapping[str, PodAssignment]
    silent: bool = False
    changes: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    follow_ups: list[Batch] = field(default_factory=list)
    refused: int = 0

    def __post_init__(self) -> None:
        self.now = self.context.clock.time()
        self.configuration, self.retry_fingerprint = configuration(self.state), retry_fingerprint(self.state, self.now)

    def copy(self) -> "Outcome":
        twin = copy.copy(self)
        twin.changes, twin.events, twin.follow_ups = [*self.changes], [*self.events], [*self.follow_ups]
        return twin

    def waiting(self) -> list[Pod]:
        """The pods that still need room. The others go back to the batcher, which confirms or drops them."""
        pods = []
        for uid, assignment in self.assignments.items():
            if assignment.reservation:
                pods.append(
                    Pod(uid, uid, assignment.reservation, node="(leaving)", volume_claims=assignment.volume_claims)
                )
            elif (pod := self.state.pods.get(uid)) and pod.pending:
                pods.append(pod)
            else:
                self.changes.append(
                    Change(
                        Kind.ASSIGNMENT, uid, assignment, replace(assignment, phase=AssignmentPhase.REFUSED, holder="")
                    )
                )
        return pods

    def launches(self, uid: str) -> int:
        assignment = self.assignments[uid]
        return assignment.launches if assignment.configuration == self.configuration else 0

    def refuse(self, pod: Pod, reason: str, wait: float = 0, holder: str = "") -> None:
        assignment = self.assignments[pod.uid]
        self.refused += 1
        if assignment.reservation:  # its successor will try for itself
            self.changes.append(Change(Kind.ASSIGNMENT, pod.uid, assignment, None))
            return
        retry = self.now + (wait or min(max((self.now - assignment.seen) / 2, 15), 300))
        self._set(
            pod,
            AssignmentPhase.REFUSED,
            holder or self.retry_fingerprint,
            self.launches(pod.uid),
            reason=reason,
            retry=retry,
        )
        if reason != assignment.reason:
            self._record_event(pod, "NoNode", reason, warning=True)

    def place(self, plan: Plan, claims: Iterable[NodeClaim]) -> None:
        bought, told = {claim.name: claim for claim in claims}, set[str]()
        for state_node, pod in placements(plan):
            dropped = plan.relaxed.get(pod.uid, ())
            self._set(
                pod,
                AssignmentPhase.PLACED,
                state_node,
                self.launches(pod.uid) + (state_node in bought),
                dropped=dropped,
                reason="",
                retry=0,
            )
            where = f"a new {bought[state_node].options[0]}, claim {state_node}" if state_node in bought else state_node
            if dropped:
                self._record_event(
                    pod, "Relaxed", f"Batch {self.batch.id} planned it on {where}, without: {'; '.join(dropped)}."
                )
            elif self.batch.pods <= _QUIET_ABOVE or (pod.shape.owner and pod.shape.id not in told):
                self._record_event(pod, "Planned", f"Batch {self.batch.id} planned it on {where}.")
                told.add(pod.shape.id)

    def hand_on(self, assignments: Mapping[str, PodAssignment], why: str, starts: int = 0) -> None:
        """Into a batch of their own, with no window."""
        updates = {uid: (self.assignments[uid], assignment) for uid, assignment in assignments.items()}
        batch, changes = new_batch(self.context, updates, why, self.batch.pool, starts)
        self.follow_ups.append(batch)
        self.changes += changes

    def _set(self, pod: Pod, stage: AssignmentPhase, holder: str, launches: int, **fields: object) -> None:
        old = self.assignments[pod.uid]
        new = replace(
            old,
            phase=stage,
            holder=holder,
            since=self.now,
            launches=launches,
            configuration=self.configuration,
            **fields,
        )
        self.changes.append(Change(Kind.ASSIGNMENT, pod.uid, old, new))

    def _record_event(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        if not self.silent and not pod.node:
            self.events.append(Event(Kind.POD, pod.name, reason, message, pod.shape.namespace, pod.uid, warning))
