"""Room that is reserved for the replacements of pods that are being evicted."""

from collections.abc import Mapping

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.migration import MIGRATING, tainted_by
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.arrived_pods import check_successor
from tidepack.stages.context import Context
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState

_MIRROR_SECONDS = 30  # for the mirror to show that a node is leaving
_REPLACEMENT_SECONDS = 10  # a controller replaces a pod at once or not at all


def is_void(state: ClusterState, pod: Pod | None, assignment: PodAssignment, now: float) -> bool:
    """Whether no replacement will come: it is overdue, or the pod stays because its move was lost."""
    if pod is None:
        return 0 < assignment.reservation_end <= now
    if pod.deleted or now < assignment.since + _MIRROR_SECONDS or pod.node not in state.nodes:
        return False
    claim = state.claim_of(state.nodes[pod.node])
    if claim is None:
        return not tainted_by(state.nodes[pod.node], MIGRATING)
    return not claim.leaving and not any(claim.name in c.sources for c in state.commands.values())


def pass_to_replacements(context: Context, state: ClusterState, evicted: Mapping[str, PodAssignment]) -> set[str]:
    """An evicted pod comes back under a new UID, and takes its reservation without a window.

    Returns the nodes that have gained a pod.
    """
    now, nodes = context.clock.time(), set[str]()
    waiting = _waiting_by_lineage(state) if evicted else {}
    shapes = {uid: assignment.reservation for uid, assignment in evicted.items() if assignment.reservation}
    _check_successors(context, state, evicted, shapes)
    # Where one owner's pods differ, those that look like their predecessors are matched first.
    for uid in sorted(shapes, key=lambda uid: shapes[uid].id not in state.pending):
        assignment, shape = evicted[uid], shapes[uid]
        if candidates := waiting.get(shape.lineage):
            pod = candidates.pop(next((n for n, pod in enumerate(candidates) if pod.shape.id == shape.id), 0))
            placed = transitions.pass_to_replacement(assignment, now)
            taken = Change(Kind.ASSIGNMENT, pod.uid, state.assignments.get(pod.uid), placed)
            context.commit([Change(Kind.ASSIGNMENT, uid, assignment, None), taken])
            nodes.add(assignment.node)
        elif uid not in state.pods and not assignment.reservation_end:
            deadline = now + min(_REPLACEMENT_SECONDS, context.settings.reservation_seconds)
            context.apply(
                [Change(Kind.ASSIGNMENT, uid, assignment, transitions.end_reservation_at(assignment, deadline))]
            )
    return nodes


def _check_successors(
    context: Context, state: ClusterState, evicted: Mapping[str, PodAssignment], shapes: Mapping[str, PodShape]
) -> None:
    """Looks at each workload's newest pod, whether or not the scheduler has found it a node already."""
    by_lineage: dict[tuple[str, str], list[str]] = {}
    for uid, shape in shapes.items():
        by_lineage.setdefault(shape.lineage, []).append(uid)
    for (workload, name), uids in by_lineage.items():
        since = int(min(evicted[uid].since for uid in uids))  # creation times are whole seconds
        siblings = (pod for pod in state.pods_of.get(workload, {}).values() if pod.created >= since and pod.movable)
        new = (pod for pod in siblings if _has_no_room(state, pod) and pod.shape.lineage[1] == name)
        if newest := max(new, key=lambda pod: (pod.created, pod.uid), default=None):
            check_successor(context, state, newest, (shapes[uid] for uid in uids))


def _has_no_room(state: ClusterState, pod: Pod) -> bool:
    """Whether we keep none for it, and are not planning any."""
    assignment = state.assignments.get(pod.uid)
    return assignment is None or assignment.phase in (AssignmentPhase.WINDOW, AssignmentPhase.REFUSED)


def _waiting_by_lineage(state: ClusterState) -> dict[tuple[str, str], list[Pod]]:
    """The pending pods that have no room yet and are in no batch."""
    waiting: dict[tuple[str, str], list[Pod]] = {}
    for pods in state.pending.values():
        for pod in pods.values():
            if _has_no_room(state, pod):
                waiting.setdefault(pod.shape.lineage, []).append(pod)
    return waiting
