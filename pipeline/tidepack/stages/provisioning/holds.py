"""How long a new node stays held, so that the scheduler cannot take the room of the pods planned on it."""

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase
from tidepack.model.buffers import BUFFER_BATCH
from tidepack.model.gangs import GANG_ANNOTATION
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, MEMORY, add, available
from tidepack.model.taints import CORDON
from tidepack.stages.binding import can_hold, is_shifted
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.migration.holds import awaits_migration
from tidepack.stages.nodeclaim.marks import current_node
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import awaits_gang
from tidepack.state.node_builder import runs_on
from tidepack.state.storage import pvc_keys

_GAP = 0.15  # seconds for the scheduler to see our binds before it sees the node open, or it overfills the node

_LATE_DAEMON_SECONDS = 10  # after a node is initialized, for a busy controller manager to create its DaemonSets' pods
_SCHEDULER_BACKOFF_SECONDS = 10  # the longest that it leaves a pod untried after a node has changed


def ours_to_bind(state: ClusterState, pod: Pod) -> bool:
    """Only the scheduler can have a volume made, and another scheduler's pods are its own."""
    return not pod.shape.other_scheduler and state.storage.all_bound(pvc_keys(pod.shape, pod.volume_claims))


def is_overdue(context: Context, claim: NodeClaim) -> bool:
    return context.clock.time() > claim.initialized + context.settings.hold_seconds


def keeps_hold(context: Context, state: ClusterState, claim: NodeClaim) -> bool:
    if is_shifted(state, claim) or (can_hold(state) and awaits_gang(state, claim)):
        return True
    waiting = [(uid, t) for uid, t in state.reserved_on(claim.name) if t.phase is AssignmentPhase.PLACED]
    pods = [
        Pod(uid, "", t.reservation, volume_claims=t.volume_claims) if t.reservation else state.pods[uid]
        for uid, t in waiting
    ]
    if can_hold(state) and _is_held_for_gang(context, state, claim, pods):
        return True
    if not can_hold(state) or not all(ours_to_bind(state, pod) for pod in pods):
        return False
    if awaits_migration(state, claim):
        return True
    if any(assignment.reservation for _, assignment in waiting) and any(
        claim.name in m.destinations for m in state.commands.values()
    ):
        return True  # the move has a deadline of its own
    early = context.clock.time() < claim.initialized + _LATE_DAEMON_SECONDS
    return not is_overdue(context, claim) and (bool(waiting) or _tempts_scheduler(state, claim.name, early))


def _is_held_for_gang(context: Context, state: ClusterState, claim: NodeClaim, pods: list[Pod]) -> bool:
    """A booking keeps the node until its pod comes. Otherwise `holdSeconds` counts from the gang's last node."""
    status = state.gangs.get(claim.annotations.get(GANG_ANNOTATION, ""))
    if status is None or not pods:
        return False
    come = [pod for pod in pods if pod.uid in state.pods]
    if not all(ours_to_bind(state, pod) for pod in come):
        return False
    # A pod that has just taken a booking has not started the gang's wait yet.
    since = status.ready_since or context.clock.time()
    return len(come) < len(pods) or context.clock.time() < since + context.settings.hold_seconds


def _tempts_scheduler(state: ClusterState, name: str, early: bool) -> bool:
    """Whether a pod with a rule across nodes, planned on a node that is still starting, would fit in this one's slack.

    The scheduler counts only bound pods and existing nodes, and its binds can land seconds after it decides.
    Given the slack, it would move such pods there while we bind their siblings, and the two together break the rule.
    While it is `early`, a pod with no such rule counts too, if it could take the room of a late DaemonSet pod.
    """
    state_node = state.state_nodes.get(name)
    if state_node is None or state_node.node is None:
        return False
    # To the scheduler, the room of DaemonSet pods that are still to come is free.
    taken = dict(state_node.used)
    add(taken, state_node.daemons, -1)
    for pod in state.pods_on.get(state_node.node.name, {}).values():
        if pod.shape.is_daemon:
            add(taken, pod.shape.requests)
    daemon_due = early and any(amount > taken.get(r, 0) for r, amount in state_node.used.items())
    if not daemon_due and state_node.claim and state_node.claim.batch == BUFFER_BATCH:
        return False  # its room is meant for whichever pods the scheduler has
    free_cpu, free_memory = (available(state_node.allocatable, r) - taken.get(r, 0) for r in (CPU, MEMORY))
    for pods in state.pending.values():
        shape = next(iter(pods.values())).shape
        if shape.requests.get(CPU, free_cpu) > free_cpu or shape.requests.get(MEMORY, free_memory) > free_memory:
            continue
        hard = [s.key for s in shape.spreads if not s.soft] + [t.key for t in shape.anti_affinity if not t.weight]
        if (
            (daemon_due or set(hard) - {keys.HOSTNAME})
            and all(available(state_node.allocatable, r) - taken.get(r, 0) >= n for r, n in shape.requests.items())
            and any(_awaits_our_bind(state, uid) for uid in pods)
        ):
            return True
    return False


def races_scheduler(context: Context, state: ClusterState, claim: NodeClaim, node: Node) -> bool:
    """Whether the scheduler is about to bind a pod that tolerates the hold. Both at once could overfill the node."""
    if context.clock.time() > claim.initialized + _SCHEDULER_BACKOFF_SECONDS:
        return False
    for pods in state.pending.values():
        shape = next(iter(pods.values())).shape
        if (
            shape.tolerations
            and runs_on(shape, node.labels, (*node.taints, CORDON))
            and all(available(node.allocatable, r) >= n for r, n in shape.requests.items())
            and any((found := state.assignments.get(uid)) and found.phase is AssignmentPhase.PLACED for uid in pods)
        ):
            return True
    return False


def _awaits_our_bind(state: ClusterState, uid: str) -> bool:
    """It is planned on a node that is not open yet, or is between two such nodes."""
    assignment = state.assignments.get(uid)
    if assignment is None or assignment.phase is not AssignmentPhase.PLACED:
        return assignment is not None and assignment.phase is AssignmentPhase.BATCH
    state_node = state.state_nodes.get(assignment.node)
    return (
        state_node is None
        or state_node.node is None
        or state_node.node.held
        or bool(state_node.claim and not state_node.claim.initialized)
    )


def lift_hold(context: ClusterContext, claim: NodeClaim, node: Node) -> None:
    if node.held:
        context.clock.sleep(_GAP)
    elif keys.INITIALIZED in node.labels and not node.hold_annotated:
        return
    if fresh := current_node(context, claim):
        patch = NodePatch({keys.INITIALIZED: "true"}, {keys.HOLD: None}, cordoned=False if fresh.held else None)
        context.cluster.patch_node(fresh, patch)
