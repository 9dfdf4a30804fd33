"""With `binding: scheduler`, replans the pods whose room kube-scheduler has given to others.

What is left of a batch is replanned together, as soon as the scheduler has finished with the batch's nodes. Node by
node, each plan would be a small one, and would see the room that the others' pods still reserve in vain as taken.
"""

from collections.abc import Mapping, Sequence

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.resources import available
from tidepack.stages.context import Context
from tidepack.stages.provisioning.batches import Updates, awaits_scheduler, replan
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState

_QUIET_SECONDS = 2  # without a bind, after which the scheduler has done what it can; bind times are whole seconds
_BURST_SECONDS = 30  # batches that were planned within so long of each other are replanned together

_Waiting = Mapping[str, PodAssignment]  # by UID, the pods of one batch that have room and are not yet bound


def replan_displaced(context: Context, state: ClusterState) -> None:
    if not (batches := _waiting_by_batch(state)):
        return
    now, claims = context.clock.time(), {batch: list[NodeClaim]() for batch in batches}
    for claim in state.claims.values():
        if claim.batch in claims and not claim.leaving:
            claims[claim.batch].append(claim)
    done = [batch for batch, waiting in batches.items() if _scheduler_is_done(state, waiting, claims[batch], now)]
    # Nodes that are about to open will take some of these pods, and leave others over.
    since = {batch: max(assignment.since for assignment in waiting.values()) for batch, waiting in batches.items()}
    oldest = min((since[batch] for batch in done), default=now)
    if any(since[batch] < oldest + _BURST_SECONDS for batch in since.keys() - done):
        return
    updates: Updates = {}
    for batch in done:
        if _is_displaced(state, batches[batch], claims[batch]):
            updates = {**updates, **_with_launches_forgiven(context, batches[batch], claims[batch])}
    if updates:
        replan(context, updates, "displaced")


def _waiting_by_batch(state: ClusterState) -> dict[str, dict[str, PodAssignment]]:
    batches: dict[str, dict[str, PodAssignment]] = {}
    for assignments in state.assignments_by[AssignmentPhase.PLACED].values():
        for uid, assignment in assignments.items():
            if not assignment.reservation and (pod := state.pods.get(uid)) and pod.pending:
                batches.setdefault(assignment.batch, {})[uid] = assignment
    return batches


def _scheduler_is_done(state: ClusterState, waiting: _Waiting, bought: Sequence[NodeClaim], now: float) -> bool:
    """Whether the nodes are all open, and it has tried every pod, bound some there, and stopped."""
    planned = max(assignment.since for assignment in waiting.values())
    opened, last_bind = planned, 0.0
    for name in {assignment.node for assignment in waiting.values()}.union(claim.name for claim in bought):
        state_node = state.state_nodes.get(name)
        if not (state_node and state_node.node and state_node.is_open):
            return False
        opened = max(opened, state_node.claim.initialized if state_node.claim else 0)
        pods = state.pods_on.get(state_node.node.name, {}).values()
        last_bind = max([last_bind, *(pod.scheduled for pod in pods if not pod.shape.is_daemon)])
    return (
        last_bind >= int(planned)
        and max(opened, last_bind) + _QUIET_SECONDS < now
        and not any(awaits_scheduler(state.pods[uid]) for uid in waiting)
    )


def _is_displaced(state: ClusterState, waiting: _Waiting, bought: Sequence[NodeClaim]) -> bool:
    """Whether some pod's room is gone, or may be of no use to it now that its siblings are not where we planned them.

    The second is a guess. If it is wrong, the next batch buys nothing, and so is left to `reservationSeconds`.
    """
    for uid, assignment in waiting.items():
        shape, node = state.pods[uid].shape, state.state_nodes[assignment.node]
        if any(node.used.get(r, 0) > available(node.allocatable, r) for r in shape.requests):
            return True
        if bought and (shape.spreads or shape.affinity or shape.anti_affinity):
            return True
    return False


def _with_launches_forgiven(context: Context, waiting: _Waiting, bought: Sequence[NodeClaim]) -> Updates:
    """A launch that served other pods of the batch does not count towards `maxLaunchesPerPod`.

    That cannot go on for ever, as each such batch is smaller than the last. A pod that has left its room unfilled, or
    has had to back off, may since have joined a larger batch, so its launches always count.
    """
    now, limit = context.clock.time(), context.settings.max_launches_per_pod
    bought_for = {uid for claim in bought for uid in claim.pods}
    served = not bought_for <= waiting.keys()
    updates = {}
    for uid, old in waiting.items():
        forgiven = served and uid in bought_for and not old.avoid and old.launches <= limit
        updates[uid] = old, transitions.forgive_launch(old, now) if forgiven else old
    return updates
