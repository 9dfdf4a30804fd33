"""Sees a launched NodeClaim through: registers its node, binds its pods behind the hold, and lifts the hold."""

from itertools import compress

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.base import counted
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.model.resources import CPU, MEMORY, add, available
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.ports.errors import BusyError, ConflictError, RefusedError
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.nodeclaim.marks import current_node, is_marked, unmark
from tidepack.stages.nodeclaim.register import initialization_blocker, observe_capacity, registration
from tidepack.stages.provisioning.batches import replan
from tidepack.stages.provisioning.confirmations import BY_TIDEPACK, confirmation, publish
from tidepack.stages.tasks import Task
from tidepack.stages.timers import report_blocked
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.storage import pvc_keys

_GAP = 0.15  # seconds for the scheduler to see our binds before it sees the node open, or it overfills the node
_FAILURE_SECONDS = 60
_ALL_PREFERENCES = 1000
_WAVE = 32  # binds in flight for one node
_AGAIN = 0.25  # seconds until the next look, which costs two reads from the API server


def bind(context: ClusterContext, name: str) -> str:
    with context.lease(Task.BIND, name) as held:
        try:
            if held:
                return _advance(context, name)
        except ConflictError:
            pass
        except (RefusedError, BusyError) as error:
            _report(context, name, error)
            raise
    context.send_later(Task.BIND, name, delay=_AGAIN)
    return ""


def _report(context: ClusterContext, name: str, error: Exception) -> None:
    with context.view.current() as state:
        claim = state.claims.get(name)
        node = claim and state.node_at(claim.provider_id)
    # An API server that is only busy gets a few more tries first.
    failed_before = not context.once_per(_FAILURE_SECONDS, f"bind-failed:{name}")
    if claim and node and (isinstance(error, RefusedError) or failed_before):
        action = "registered" if claim.phase is Phase.LAUNCHED else "opened for pods"
        message = f"Its Node cannot be {action}: {error}"
        report_blocked(context, replace(claim, node=node.name), "RegistrationBlocked", message)


def needs_attention(context: Context, state: ClusterState, claim: NodeClaim) -> bool:
    node = state.node_at(claim.provider_id)
    if node is None or claim.leaving:
        return False
    if claim.phase is Phase.READY:
        if _stray_taint(state, claim, node):
            return True
        if node.held:  # one that has its pods and only keeps its hold needs no word with the API server
            return bool(_due(state, claim)) or not _keeps_hold(context, state, claim)
        return node.hold_annotated or keys.INITIALIZED not in node.labels
    return (
        claim.phase is Phase.LAUNCHED
        or not initialization_blocker(claim, node)
        or (node.hold_annotated and not node.held)
    )


def _stray_taint(state: ClusterState, claim: NodeClaim, node: Node) -> bool:
    """Left by a move that was lost with the store, or that could not lift it."""
    return is_marked(node) and not any(claim.name in move.sources for move in state.commands.values())


def _advance(context: ClusterContext, name: str) -> str:
    cluster, stop = context.cluster, context.clock.time() + context.settings.task_deadline_seconds / 2
    with context.view.current() as state:
        mirrored = state.claims.get(name)
        if mirrored and mirrored.instance_id and not needs_attention(context, state, mirrored):
            return ""
    claim = cluster.claim(name)
    node = claim and current_node(context, claim)
    if not claim or not node or claim.leaving or node.deleting:
        return ""
    if claim.phase is Phase.LAUNCHED:
        node = cluster.patch_node(node, registration(context, claim, node))
        claim = cluster.update_claim(claim.advanced(Phase.REGISTERED, node=node.name, registered=context.clock.time()))
    if claim.phase is Phase.REGISTERED:
        if why := initialization_blocker(claim, node):
            if node.hold_annotated and not node.held:  # uncordoned: a later cordon must not pass for ours
                cluster.patch_node(node, NodePatch(annotations={keys.HOLD: None}))
            return f"{node.name} is registered, but {why}"
        observe_capacity(context, claim, node)
        claim = cluster.update_claim(claim.advanced(Phase.READY, initialized=context.clock.time()))
        context.record_event(claim, "Initialized", claim.reason)
    with context.view.current() as state:
        stray = _stray_taint(state, claim, node)
    if stray:
        node = unmark(context, node)
    bound, done = _bind_pods(context, claim, node, stop) if node.held else (0, True)
    summary = f"bound {counted(bound, 'pod')} to {node.name}" if bound else ""
    if not done:
        context.send_later(Task.BIND, name, delay=_AGAIN)
        return summary
    if node.held:
        with context.view.current() as state:
            if _keeps_hold(context, state, claim):
                return summary
    _lift_hold(context, claim, node)
    return summary


def _due(state: ClusterState, claim: NodeClaim) -> dict[str, PodAssignment]:
    return {
        uid: t for uid, t in state.reserved_on(claim.name) if t.phase is AssignmentPhase.PLACED and not t.reservation
    }


def _bind_pods(context: ClusterContext, claim: NodeClaim, node: Node, stop: float) -> tuple[int, bool]:
    """Returns how many it bound, and whether it has finished."""
    with context.view.current() as state:
        mirrored = state.node_at(node.provider_id)
        if (
            mirrored is None
            or not mirrored.held
            or mirrored.allocatable != node.allocatable
            or initialization_blocker(claim, mirrored)
        ):
            return 0, _overdue(context, claim)  # the check below reads the mirror, which must catch up first
        assignments = _due(state, claim)
        accepted, rejected = _check(context, state, claim.name, assignments)
        accepted = [pod for pod in accepted if _ours_to_bind(state, pod)]
        # Replicas that are between two NodeClaims will fill the short domain in a moment.
        shapes = {pod.shape.id for pod in rejected if pod.shape.spreads}
        in_flux = any(
            (assignment := state.assignments.get(uid))
            and assignment.phase in (AssignmentPhase.BATCH, AssignmentPhase.WINDOW)
            for shape in shapes
            for uid in state.pending.get(shape, ())
        )
    accepted.sort(key=lambda pod: (-pod.shape.requests.get(CPU, 0), -pod.shape.requests.get(MEMORY, 0)))
    changes, finished = [], True
    try:
        for wave in (accepted[start : start + _WAVE] for start in range(0, len(accepted), _WAVE)):
            # Past its lease, a worker could be binding to a node that another has opened.
            if not (finished := context.clock.time() < stop):
                break
            for pod in compress(wave, context.cluster.bind(wave, node.name)):
                assignment = assignments[pod.uid]
                confirmed = confirmation(pod, assignment, node.name, claim, BY_TIDEPACK, context.clock.time())
                changes.append(
                    Change(
                        Kind.ASSIGNMENT,
                        pod.uid,
                        assignment,
                        transitions.bind(assignment),
                        confirmed,
                    )
                )
    finally:
        publish(context, changes)
    if rejected and finished:
        if (in_flux or observe_capacity(context, claim, node)) and not _overdue(context, claim):
            return len(changes), False
        message = (
            f"{counted(len(rejected), 'pod')} no longer fit, such as {rejected[0].key}, and will be planned again."
        )
        context.record_event(claim, "PodsReplanned", message, warning=True)
        misfits = {pod.uid: assignments[pod.uid] for pod in rejected}
        replan(context, {uid: (old, transitions.avoid(old, [claim.name])) for uid, old in misfits.items()}, "misfit")
    return len(changes), finished


def _check(
    context: Context, state: ClusterState, state_node: str, assignments: dict[str, PodAssignment]
) -> tuple[list[Pod], list[Pod]]:
    """The Binding API checks nothing, so the planner places the pods once more, on the node as it really is."""
    pods = [state.pods[uid] for uid in assignments]
    if not pods:
        return [], []
    with state.without_assignments(assignments):
        scheduling = context.planner.prepare(state.snapshot(), pods)
        others = frozenset(state.state_nodes) - {state_node}
        checked = plan(
            scheduling, PlanRequest(pods, dict.fromkeys(assignments, _ALL_PREFERENCES), launch=False, closed=others)
        )
    return checked.existing.get(state_node, []), [refusal.pod for refusal in checked.refused]


def _ours_to_bind(state: ClusterState, pod: Pod) -> bool:
    """Only the scheduler can have a volume made, and another scheduler's pods are its own."""
    return not pod.shape.other_scheduler and state.storage.all_bound(pvc_keys(pod.shape, pod.volume_claims))


def _overdue(context: Context, claim: NodeClaim) -> bool:
    return context.clock.time() > claim.initialized + context.settings.hold_seconds


def _keeps_hold(context: Context, state: ClusterState, claim: NodeClaim) -> bool:
    waiting = [(uid, t) for uid, t in state.reserved_on(claim.name) if t.phase is AssignmentPhase.PLACED]
    pods = [
        Pod(uid, "", t.reservation, volume_claims=t.volume_claims) if t.reservation else state.pods[uid]
        for uid, t in waiting
    ]
    if not all(_ours_to_bind(state, pod) for pod in pods):
        return False
    if any(assignment.reservation for _, assignment in waiting) and any(
        claim.name in m.destinations for m in state.commands.values()
    ):
        return True  # the move has a deadline of its own
    return not _overdue(context, claim) and (bool(waiting) or _tempts_scheduler(state, claim.name))


def _tempts_scheduler(state: ClusterState, name: str) -> bool:
    """Whether a pod with a rule across nodes, planned on a node that is still starting, would fit in this one's slack.

    The scheduler counts only bound pods and existing nodes, and its binds can land seconds after it decides.
    Given the slack, it would move such pods there while we bind their siblings, and the two together break the rule.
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
    for pods in state.pending.values():
        shape = next(iter(pods.values())).shape
        hard = [s.key for s in shape.spreads if not s.soft] + [t.key for t in shape.anti_affinity if not t.weight]
        if (
            set(hard) - {keys.HOSTNAME}
            and all(available(state_node.allocatable, r) - taken.get(r, 0) >= n for r, n in shape.requests.items())
            and any(_awaits_our_bind(state, uid) for uid in pods)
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


def _lift_hold(context: ClusterContext, claim: NodeClaim, node: Node) -> None:
    if node.held:
        context.clock.sleep(_GAP)
    elif keys.INITIALIZED in node.labels and not node.hold_annotated:
        return
    if fresh := current_node(context, claim):
        patch = NodePatch({keys.INITIALIZED: "true"}, {keys.HOLD: None}, cordoned=False if fresh.held else None)
        context.cluster.patch_node(fresh, patch)
