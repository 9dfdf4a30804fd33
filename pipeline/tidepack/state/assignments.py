"""Every change that a pod's assignment can go through. Each function returns the new assignment."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.pods import Pod

WINDOW, BATCH = AssignmentPhase.WINDOW, AssignmentPhase.BATCH
PLACED, BOUND, REFUSED = AssignmentPhase.PLACED, AssignmentPhase.BOUND, AssignmentPhase.REFUSED
# An assignment is deleted when its pod is bound or gone, in whatever phase it is.
NEXT: dict[AssignmentPhase, set[AssignmentPhase]] = {
    WINDOW: {BATCH},
    BATCH: {BATCH, PLACED, REFUSED},  # to another batch when it is relaxed, split off, or loses a conflict
    PLACED: {BATCH, BOUND},
    BOUND: {BATCH},  # only if the mirror never shows the bind
    REFUSED: {WINDOW},
}
QUARANTINE = "(quarantine)"  # the window of pods that crashed a planner, so that their retries harm no other pod
# Refused pods are grouped by what must change for them to be tried early. These prefixes are stored.
_BACKOFF, _QUARANTINE = "backoff:", "backoff:quarantine:"


def _advance(assignment: PodAssignment, phase: AssignmentPhase, **fields: Any) -> PodAssignment:
    if phase not in NEXT[assignment.phase]:
        raise ValueError(f"an assignment cannot go from {assignment.phase} to {phase}")
    return replace(assignment, phase=phase, **fields)


def enter_window(pool: str, now: float) -> PodAssignment:
    return PodAssignment(WINDOW, pool, now, seen=now)


def restore(pod: Pod, now: float, node: str = "", batch: str = "") -> PodAssignment:
    """After Redis has lost its data. `node` is where a NodeClaim says that the pod was planned, if one does."""
    return PodAssignment(PLACED if node else WINDOW, node, now, seen=pod.created, batch=batch)


def reserve(pod: Pod, now: float, node: str = "", dropped: tuple[str, ...] = ()) -> PodAssignment:
    """Room for the replacement of a pod that will be evicted. Without a `node`, a batch must find one."""
    phase = PLACED if node else BATCH
    return PodAssignment(
        phase, node, now, seen=now, dropped=dropped, reservation=pod.shape, volume_claims=pod.volume_claims
    )


def end_reservation_at(assignment: PodAssignment, deadline: float) -> PodAssignment:
    return replace(assignment, timer=deadline)


def pass_to_replacement(assignment: PodAssignment, now: float) -> PodAssignment:
    """The assignment of the pod that takes over this reservation."""
    return replace(assignment, reservation=None, volume_claims=(), since=now, seen=now, batched=0, timer=0)


def join_batch(assignment: PodAssignment, batch: str, now: float) -> PodAssignment:
    return _advance(assignment, BATCH, group=batch, batch=batch, since=now, batched=now)


def drop_preference(assignment: PodAssignment) -> PodAssignment:
    return replace(assignment, level=assignment.level + 1)


def restore_preferences(assignment: PodAssignment) -> PodAssignment:
    return replace(assignment, level=0, dropped=())


def avoid(assignment: PodAssignment, nodes: Iterable[str]) -> PodAssignment:
    return replace(assignment, avoid=tuple(nodes))


def wasted_launches(assignment: PodAssignment, configuration: str) -> int:
    """A change to a pool or node class starts the count again."""
    return assignment.launches if assignment.configuration == configuration else 0


def place(
    assignment: PodAssignment, node: str, dropped: tuple[str, ...], now: float, configuration: str, *, new_node: bool
) -> PodAssignment:
    launches = wasted_launches(assignment, configuration) + (1 if new_node else 0)
    fields = {"dropped": dropped, "launches": launches, "configuration": configuration}
    return _advance(assignment, PLACED, group=node, since=now, reason="", timer=0, **fields)


def forgive_launch(assignment: PodAssignment, now: float) -> PodAssignment:
    """Its node was never launched, so that does not count against the pod. Doing this twice changes nothing."""
    if assignment.owes_no_backoff:
        return assignment
    return replace(assignment, launches=max(assignment.launches - 1, 0), timer=now)


def bind(assignment: PodAssignment) -> PodAssignment:
    return _advance(assignment, BOUND)


def leave_batch(assignment: PodAssignment) -> PodAssignment:
    """The pod no longer waits for a node. The batcher then confirms or deletes the assignment."""
    return _advance(assignment, REFUSED, group="")


def refuse(
    assignment: PodAssignment, reason: str, now: float, configuration: str, fingerprint: str, wait: float = 0
) -> PodAssignment:
    """It is tried again when the fingerprint changes, or else after a wait that grows with its age."""
    wait = wait or min(max((now - assignment.seen) / 2, 15), 300)
    fields = {"launches": wasted_launches(assignment, configuration), "configuration": configuration}
    return _advance(assignment, REFUSED, group=fingerprint, since=now, reason=reason, timer=now + wait, **fields)


def back_off(
    assignment: PodAssignment, reason: str, now: float, configuration: str, wait: float, *, quarantine: bool = False
) -> PodAssignment:
    """Only a change to a pool or node class ends this wait early. A pod in quarantine is retried apart from others."""
    return refuse(
        assignment, reason, now, configuration, (_QUARANTINE if quarantine else _BACKOFF) + configuration, wait
    )


def is_quarantined(assignment: PodAssignment) -> bool:
    return assignment.phase is REFUSED and assignment.group.startswith(_QUARANTINE)


def is_due(assignment: PodAssignment, now: float, configuration: str, fingerprint: str) -> bool:
    """Whether a refused pod should be tried again."""
    if now >= assignment.retry_at or assignment.configuration != configuration:
        return True
    if assignment.group.startswith(_BACKOFF) or assignment.group == fingerprint:
        return False
    # A busy cluster changes all the time, so the longer a pod has waited, the less each change counts.
    return now - assignment.since > min((assignment.since - assignment.seen) / 4, 30)


def retry(assignment: PodAssignment, pool: str, now: float) -> PodAssignment:
    return _advance(assignment, WINDOW, group=pool, since=now, level=0, dropped=(), avoid=())
