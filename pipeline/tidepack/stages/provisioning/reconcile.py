"""Brings the assignments in line with the mirror: confirms binds, frees room, and replans pods that are stuck."""

from math import inf

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.pods import Pod
from tidepack.model.records import RESTORED, Kind
from tidepack.ports.store import Change
from tidepack.stages.binding import is_shifted
from tidepack.stages.context import Context, log
from tidepack.stages.provisioning.batches import awaits_scheduler, replan
from tidepack.stages.provisioning.confirmations import BY_SCHEDULER, BY_TIDEPACK, confirmation, publish
from tidepack.stages.provisioning.reservations import is_void, pass_to_replacements
from tidepack.stages.tasks import Task
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

_RECONFIRMED_SECONDS = 3600  # after a rebuild, binds this recent are confirmed again
# In multiples of reservationSeconds:
_MOST_RENEWALS = 6  # while the scheduler keeps binding other pods to the node, which could otherwise starve a pod
_UNTRIED_PATIENCE = 20  # for a pod that is still in the scheduler's queue
_AVOIDED_NODES = 8


def restore_assignments(context: Context, state: ClusterState) -> None:
    """After Redis has lost its data, the NodeClaims say where pods were planned. Confirmations may go out twice."""
    now, restored = context.clock.time(), dict[str, PodAssignment]()
    for claim in sorted(state.claims.values(), key=lambda claim: claim.created):
        node = state.node_at(claim.provider_id)
        for pod in state.pods_on.get(node.name, {}).values() if node else ():
            if pod.movable and pod.scheduled > now - _RECONFIRMED_SECONDS and pod.uid not in restored:
                restored[pod.uid] = transitions.restore(pod, now)
        for uid in claim.pods:
            if (own := state.pods.get(uid)) and (not own.node or own.scheduled > now - _RECONFIRMED_SECONDS):
                restored[uid] = transitions.restore(own, now, claim.name, claim.batch)
    changes = [Change(Kind.ASSIGNMENT, uid, None, assignment) for uid, assignment in restored.items()]
    context.apply([*changes, Change(Kind.NOTE, RESTORED, None, str(len(changes)))])
    log.info("assignments restored", assignments=len(changes))


def reconcile_assignments(context: Context, state: ClusterState) -> None:
    now, patience = context.clock.time(), context.settings.reservation_seconds
    finished: list[Change] = []
    evicted: dict[str, PodAssignment] = {}  # reservations whose pod has been evicted
    lost: dict[str, tuple[PodAssignment | None, PodAssignment]] = {}
    unfilled: dict[str, tuple[PodAssignment | None, PodAssignment]] = {}
    state_nodes = state.state_nodes
    # Assignments in a batch are left alone, or pods that come and go could keep the batch from ever committing.
    for phase in (AssignmentPhase.WINDOW, AssignmentPhase.PLACED, AssignmentPhase.BOUND, AssignmentPhase.REFUSED):
        for name, assignments in state.assignments_by[phase].items():
            state_node = state_nodes.get(name) if phase is AssignmentPhase.PLACED else None
            node_lost = phase is AssignmentPhase.PLACED and (state_node is None or state_node.leaving)
            node_lost = node_lost or bool(state_node and not state_node.is_open and is_shifted(state, state_node.claim))
            opened = _open_since(state_node)
            if not node_lost and opened == inf and assignments.keys() <= state.pending_uids:
                continue  # they all still wait, and no deadline runs before their node opens
            last_bind = _last_bind(state, state_node) if opened + patience < now else 0
            for uid, assignment in assignments.items():
                pod = state.pods.get(uid)
                if assignment.reservation:
                    if node_lost or is_void(state, pod, assignment, now):
                        finished.append(Change(Kind.ASSIGNMENT, uid, assignment, None))
                    elif pod is None or pod.deleted or pod.detached:
                        evicted[uid] = assignment
                elif pod is None or not pod.pending:
                    if not (pod and pod.nominated and not pod.deleted):  # it may yet be bound, and need a confirmation
                        finished.append(_finish(state, uid, pod, assignment, now))
                elif node_lost:
                    lost[uid] = assignment, assignment
                elif _scheduling_deadline(pod, max(opened, assignment.since), last_bind, patience) < now:
                    avoided = (*assignment.avoid, name)[-_AVOIDED_NODES:]
                    unfilled[uid] = assignment, transitions.avoid(assignment, avoided)
    publish(context, finished)
    wake_held(context, state, pass_to_replacements(context, state, evicted))
    replan(context, lost, "lost")
    replan(context, unfilled, "unfilled")


def _open_since(state_node: StateNode | None) -> float:
    """Since when the scheduler could have bound pods to the node. That is never while the node boots or is held."""
    node, claim = (state_node.node, state_node.claim) if state_node else (None, None)
    if node is None or node.held or (claim and not claim.initialized):
        return inf
    return claim.initialized if claim else 0


def _last_bind(state: ClusterState, state_node: StateNode | None) -> float:
    pods = state.pods_on.get(state_node.node.name, {}) if state_node and state_node.node else {}
    return max((pod.scheduled for pod in pods.values()), default=0)


def _scheduling_deadline(pod: Pod, offered: float, last_bind: float, patience: float) -> float:
    """The scheduler binds 50 pods a second. While it is still filling the node, replanning would buy the room twice."""
    if awaits_scheduler(pod):
        return offered + _UNTRIED_PATIENCE * patience
    return max(offered, min(last_bind, offered + _MOST_RENEWALS * patience)) + patience


def _finish(state: ClusterState, uid: str, pod: Pod | None, assignment: PodAssignment, now: float) -> Change:
    """Deletes the assignment, and confirms the pod's bind unless that has been done."""
    if pod is None or not pod.node or assignment.phase is AssignmentPhase.BOUND:
        return Change(Kind.ASSIGNMENT, uid, assignment, None)
    by, claim = BY_TIDEPACK if pod.bound_by_us else BY_SCHEDULER, state.claims.get(assignment.node)
    if claim and (node := state.node_at(claim.provider_id)):  # a Node opens just before its NodeClaim learns its name
        claim = replace(claim, node=node.name)
    return Change(Kind.ASSIGNMENT, uid, assignment, None, confirmation(pod, assignment, pod.node, claim, by, now))


def wake_held(context: Context, state: ClusterState, names: set[str]) -> None:
    """Has pods bound to those of these nodes that are held. The scheduler fills the others."""
    for name in sorted(names):
        found = state.state_nodes.get(name)
        if found and found.claim and found.node and found.node.held:
            context.queue.send(Task.BIND, name)
