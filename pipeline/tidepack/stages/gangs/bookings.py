"""The room that a ProvisioningRequest keeps until its pods come. Each booking is a placeholder's reservation."""

from collections.abc import Sequence

from tidepack.model.assignments import PodAssignment
from tidepack.model.gangs import PROVISIONED, GangStatus
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod, PodShape
from tidepack.model.resources import is_extended
from tidepack.stages.gangs.step import Step
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState


def is_booking(step: Step) -> bool:
    request = step.gang.request
    return request is not None and not (request.finished or step.status.revoked)


def is_consumed(step: Step) -> bool:
    """Whether the request's real pods have taken the place of its placeholders."""
    gang = step.gang
    if not (gang.request and is_booking(step)) or step.status.consumers:
        return True
    return bool(gang.bound or gang.waiting) and (gang.request.has(PROVISIONED) or not gang.lacks(step.now))


def bookings(state: ClusterState, status: GangStatus) -> dict[str, PodAssignment]:
    """Those that stand, on a node that can still take a pod."""
    found = ((uid, state.assignments.get(uid)) for uid in status.bookings)
    return {uid: booking for uid, booking in found if booking and has_room(state, status, booking)}


def has_room(state: ClusterState, status: GangStatus, assignment: PodAssignment) -> bool:
    state_node = state.state_nodes.get(assignment.node)
    return state_node is not None and state_node.usable and assignment.node not in status.given_back


def keep_bookings(step: Step, claims: Sequence[NodeClaim]) -> None:
    """Restores them after Redis has lost its data, passes them to the pods that have come, and ends them."""
    if (request := step.gang.request) is None:
        return
    status = step.status
    if status.request_uid != request.uid:  # it is new to us, or has been made again under the same name
        step.drop(status.bookings)
        step.status = GangStatus(step.now, request_uid=request.uid, given_back=status.given_back)
        if is_booking(step):
            _restore(step, claims)
    elif not is_booking(step):
        step.drop(status.bookings)
        step.update(bookings=())
    elif is_consumed(step):
        _pass_to_consumers(step)


def _restore(step: Step, claims: Sequence[NodeClaim]) -> None:
    by_age = sorted(claims, key=lambda claim: claim.created)
    planned_on = {uid: claim.name for claim in by_age if not claim.leaving for uid in claim.pods}
    restored = [pod for pod in step.gang.placeholders if pod.uid in planned_on]
    for pod in restored:
        step.book(pod, planned_on[pod.uid])
    step.update(bookings=tuple(pod.uid for pod in restored))


def _pass_to_consumers(step: Step) -> None:
    state, gang, consumers = step.state, step.gang, dict.fromkeys(step.status.consumers)
    shapes: dict[str, PodShape] = {}
    free: dict[str, dict[str, list[str]]] = {}  # by shape and node
    for uid, booking in bookings(state, step.status).items():
        if shape := booking.reservation:
            shapes[shape.id] = shape
            free.setdefault(shape.id, {}).setdefault(booking.node, []).append(uid)
    # A pod that has a node already uses a booking up too, and that of its own node if there is one.
    nodes = {pod.uid: _node_of(step, pod) for pod in (*gang.bound, *gang.waiting) if pod.uid not in consumers}
    for uid in sorted(nodes, key=lambda uid: not nodes[uid]):
        if not free:
            break
        pod, node = state.pods[uid], nodes[uid]
        nearest = min(free, key=lambda key: (*_distance(shapes[key], pod.shape), node not in free[key]))
        booked = node if node in free[nearest] else next(iter(free[nearest]))
        step.assignments[placeholder := free[nearest][booked].pop()] = None
        if not free[nearest][booked]:
            del free[nearest][booked]
        if not free[nearest]:
            del free[nearest]
        if not node:
            step.assignments[uid] = transitions.pass_to_replacement(state.assignments[placeholder], step.now)
            step.to_bind.add(booked)
        consumers[uid] = None
    step.update(consumers=tuple(consumers))


def _node_of(step: Step, pod: Pod) -> str:
    """The name of the StateNode on which it runs or has room."""
    if name := pod.node or pod.nominated:
        claim = step.state.claim_of(node) if (node := step.state.nodes.get(name)) else None
        return claim.name if claim else name
    assignment = step.state.assignments.get(pod.uid)
    return assignment.node if assignment and has_room(step.state, step.status, assignment) else ""


def _distance(booked: PodShape, shape: PodShape) -> tuple[bool, bool, float]:
    """Admission may have added a sidecar, so a pod takes the booking that is most like it. The bind checks the fit."""
    resources = booked.requests.keys() | shape.requests.keys()
    pairs = {r: (booked.requests.get(r, 0), shape.requests.get(r, 0)) for r in sorted(resources)}
    return (
        any(one != other for resource, (one, other) in pairs.items() if is_extended(resource)),
        booked.node_affinity != shape.node_affinity,
        sum(abs(one - other) / max(one, other, 1) for one, other in pairs.values()),
    )
