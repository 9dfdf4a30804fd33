"""Brings tickets in line with the mirror: confirms, hands slots on, frees room, and replans what has stalled."""

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.pods import Pod
from tidepack.model.records import RESTORED, Kind
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.provisioning.batches import SCHEDULER, US, awaits_verdict, confirmation, publish, replan
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

_RECONFIRMED_SECONDS = 3600  # after a rebuild, binds this recent are confirmed again
_MOST_RENEWALS = 6  # of a reservation, or other pods' coming and going could starve a pod
_UNSEEN_PATIENCE = 20  # reservations' time for a pod that is still in the scheduler's queue
_MIRROR_SECONDS = 30  # for the mirror to show that a node is leaving
_SUCCESSOR_SECONDS = 10  # a controller replaces a pod at once or not at all


def restore_assignments(context: Context, state: ClusterState) -> None:
    """After the store was lost, the claims say where pods were planned. Confirmations may then go out twice."""
    now, assignments = context.clock.time(), dict[str, PodAssignment]()
    for claim in sorted(state.claims.values(), key=lambda claim: claim.created):
        node = state.node_at(claim.provider_id)
        for pod in state.pods_on.get(node.name, {}).values() if node else ():
            if pod.movable and pod.scheduled > now - _RECONFIRMED_SECONDS and pod.uid not in assignments:
                assignments[pod.uid] = PodAssignment(AssignmentPhase.WINDOW, "", now, seen=pod.created)
        for uid in claim.pods:
            if (own := state.pods.get(uid)) and (not own.node or own.scheduled > now - _RECONFIRMED_SECONDS):
                assignments[uid] = PodAssignment(
                    AssignmentPhase.PLACED, claim.name, now, seen=own.created, batch=claim.batch
                )
    changes = [Change(Kind.ASSIGNMENT, uid, None, assignment) for uid, assignment in assignments.items()]
    context.apply([*changes, Change(Kind.NOTE, RESTORED, None, str(len(changes)))])
    log.info("tickets restored", assignments=len(changes))


def settle_assignments(context: Context, state: ClusterState) -> None:
    now, changes = context.clock.time(), list[Change]()
    stalled: dict[str, dict[str, tuple[PodAssignment | None, PodAssignment]]] = {"lost": {}, "unfilled": {}}
    reservations: list[tuple[str, PodAssignment]] = []
    state_nodes, patience = state.state_nodes, context.settings.reservation_seconds
    # A batch's tickets are left alone, or pods that come and go could keep its commit from ever holding.
    for stage in (AssignmentPhase.WINDOW, AssignmentPhase.PLACED, AssignmentPhase.BOUND, AssignmentPhase.REFUSED):
        for holder, held in state.assignments_by[stage].items():
            state_node = state_nodes.get(holder) if stage is AssignmentPhase.PLACED else None
            lost = stage is AssignmentPhase.PLACED and (state_node is None or state_node.leaving)
            opened = _open_since(state_node)
            filled = _last_filled(state, state_node) if opened + patience < now else 0
            for uid, assignment in held.items():
                pod = state.pods.get(uid)
                if assignment.reservation:
                    if (
                        lost
                        or not (pod or now < (assignment.retry or now + 1))
                        or _is_staying(state, pod, assignment, now)
                    ):
                        changes.append(Change(Kind.ASSIGNMENT, uid, assignment, None))
                    elif pod is None or pod.deleted:
                        reservations.append((uid, assignment))
                elif pod is None or not pod.pending:
                    if not (pod and pod.nominated and not pod.deleted):  # it may yet be bound, and need a confirmation
                        changes.append(_closing(state, uid, pod, assignment, now))
                elif lost:
                    stalled["lost"][uid] = assignment, assignment
                elif _reservation_end(pod, max(opened, assignment.since), filled, patience) < now:
                    stalled["unfilled"][uid] = assignment, replace(assignment, avoid=(*assignment.avoid[-7:], holder))
    publish(context, changes)
    _hand_on(context, state, reservations)
    for why, updates in stalled.items():
        replan(context, updates, why)


def _is_staying(state: ClusterState, pod: Pod | None, assignment: PodAssignment, now: float) -> bool:
    """Whether room is kept for the replacement of a pod that will not be evicted, as after its move was lost."""
    if pod is None or pod.deleted or now < assignment.since + _MIRROR_SECONDS or pod.node not in state.nodes:
        return False
    claim = state.claim_of(state.nodes[pod.node])
    return claim is not None and not claim.leaving and not any(claim.name in m.sources for m in state.commands.values())


def _open_since(state_node: StateNode | None) -> float:
    """Since when the scheduler could have filled its room; never, while it boots or is held."""
    if (
        state_node is None
        or state_node.node is None
        or state_node.node.held
        or (state_node.claim and not state_node.claim.initialized)
    ):
        return float("inf")
    return state_node.claim.initialized if state_node.claim else 0


def _last_filled(state: ClusterState, state_node: StateNode | None) -> float:
    pods = state.pods_on.get(state_node.node.name, {}) if state_node and state_node.node else {}
    return max((pod.scheduled for pod in pods.values()), default=0)


def _reservation_end(pod: Pod, offered: float, filled: float, patience: float) -> float:
    """The scheduler binds 50 pods a second. While it is still filling the node, replanning would buy the room twice."""
    if awaits_verdict(pod):  # it has not even come to this pod
        return offered + _UNSEEN_PATIENCE * patience
    return max(offered, min(filled, offered + _MOST_RENEWALS * patience)) + patience


def _closing(state: ClusterState, uid: str, pod: Pod | None, assignment: PodAssignment, now: float) -> Change:
    if pod is None or not pod.node or assignment.phase is AssignmentPhase.BOUND:
        return Change(Kind.ASSIGNMENT, uid, assignment, None)
    by = US if pod.bound_by_us else SCHEDULER
    claim = state.claims.get(assignment.holder)
    if claim and (node := state.node_at(claim.provider_id)):  # a Node opens just before its claim learns its name
        claim = replace(claim, node=node.name)
    return Change(Kind.ASSIGNMENT, uid, assignment, None, confirmation(pod, assignment, pod.node, claim, by, now))


def _hand_on(context: Context, state: ClusterState, reservations: list[tuple[str, PodAssignment]]) -> None:
    """An evicted pod comes back under a new UID, and takes its slot without a window."""
    now, taken, waking = context.clock.time(), set[str](), set[str]()
    waiting: dict[tuple[str, str], list[Pod]] = {}
    for pods in state.pending.values() if reservations else ():
        for pod in pods.values():
            if pod.uid not in state.assignments or state.assignments[pod.uid].phase in (
                AssignmentPhase.WINDOW,
                AssignmentPhase.REFUSED,
            ):
                waiting.setdefault(pod.shape.lineage, []).append(pod)
    # Where one owner's pods differ, those that look like their predecessors are matched first.
    for uid, reservation in sorted(
        reservations, key=lambda entry: not (entry[1].reservation and entry[1].reservation.id in state.pending)
    ):
        assert reservation.reservation is not None
        shape = reservation.reservation
        replacement_pods = [pod for pod in waiting.get(shape.lineage, ()) if pod.uid not in taken]
        if replacement := next(
            (pod.uid for pod in replacement_pods if pod.shape.id == shape.id),
            replacement_pods[0].uid if replacement_pods else "",
        ):
            placed = replace(reservation, reservation=None, volume_claims=(), since=now, seen=now, closed=0, retry=0)
            changes = [
                Change(Kind.ASSIGNMENT, uid, reservation, None),
                Change(Kind.ASSIGNMENT, replacement, state.assignments.get(replacement), placed),
            ]
            context.commit(changes)
            taken.add(replacement)
            waking.add(reservation.holder)
        elif uid not in state.pods and not reservation.retry:
            grace = min(_SUCCESSOR_SECONDS, context.settings.reservation_seconds)
            context.apply([Change(Kind.ASSIGNMENT, uid, reservation, replace(reservation, retry=now + grace))])
    wake_held(context, state, waking)


def wake_held(context: Context, state: ClusterState, state_nodes: set[str]) -> None:
    for name in sorted(state_nodes):
        if (
            (state_node := state.state_nodes.get(name))
            and state_node.claim
            and state_node.node
            and state_node.node.held
        ):
            context.queue.send(Task.BIND, name)
