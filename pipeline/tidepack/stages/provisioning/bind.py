"""Sees a launched NodeClaim through: registers its node, binds its pods behind the hold, and lifts the hold."""

from itertools import compress

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.base import counted
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.records import Kind
from tidepack.model.resources import CPU, MEMORY
from tidepack.ports.errors import BusyError, ConflictError, RefusedError
from tidepack.ports.store import Change
from tidepack.stages.binding import can_hold, is_shifted
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.nodeclaim.corrections import learn
from tidepack.stages.nodeclaim.marks import current_node, is_marked, unmark
from tidepack.stages.nodeclaim.misses import mispredicted, place_again
from tidepack.stages.nodeclaim.register import observe_capacity, registration
from tidepack.stages.provisioning.batches import replan
from tidepack.stages.provisioning.confirmations import BY_TIDEPACK, confirmation, publish
from tidepack.stages.provisioning.holds import is_overdue, keeps_hold, lift_hold, ours_to_bind, races_scheduler
from tidepack.stages.tasks import Task
from tidepack.stages.timers import report_blocked
from tidepack.state import assignments as transitions
from tidepack.state import readiness
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import awaits_gang
from tidepack.state.node_builder import runs_on

_KUBELET_GAP = 0.15  # seconds for the kubelet to see a label; it checks selectors against its own copy of the Node
_FAILURE_SECONDS = 60
_DAEMON_SECONDS = 3  # for the first pod of a DaemonSet to be created, once the node is initialized
_WAVE = 8  # binds in flight for one node; each takes a connection
_AGAIN = 0.25  # seconds until the next look, which costs two reads from the API server


def bind(context: ClusterContext, name: str) -> str:
    with context.view.current() as state:  # most hints find nothing to do, and need no lease to see that
        mirrored = state.claims.get(name)
        if mirrored and mirrored.instance_id and not needs_attention(context, state, mirrored):
            return ""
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
            return bool(_due(state, claim)) or not keeps_hold(context, state, claim)
        return node.hold_annotated or keys.INITIALIZED not in node.labels
    if claim.phase is Phase.LAUNCHED:
        return True
    return not _blocker(context, state, claim, node) or _must_drop_hold(state, claim, node)


def _must_drop_hold(state: ClusterState, claim: NodeClaim, node: Node) -> bool:
    """After an uncordon, a later cordon must not pass for ours. Without addresses, DaemonSets' pods cannot start."""
    return node.hold_annotated and not (node.held and (can_hold(state) or is_shifted(state, claim)))


def _blocker(context: Context, state: ClusterState, claim: NodeClaim, node: Node) -> str:
    patient = context.clock.time() < claim.registered + context.settings.hold_seconds
    return readiness.blocker(claim, node, state, patient=patient)


def _stray_taint(state: ClusterState, claim: NodeClaim, node: Node) -> bool:
    """Left by a move that was lost with the store, or that could not lift it."""
    return is_marked(node) and not any(claim.name in move.sources for move in state.commands.values())


def _advance(context: ClusterContext, name: str) -> str:
    cluster, stop = context.cluster, context.clock.time() + context.settings.task_deadline_seconds / 2
    claim = cluster.claim(name)
    node = claim and current_node(context, claim)
    if not claim or not node or claim.leaving or node.deleting:
        return ""
    if claim.phase is Phase.LAUNCHED:
        node = cluster.patch_node(node, registration(context, claim, node))
        claim = cluster.update_claim(claim.advanced(Phase.REGISTERED, node=node.name, registered=context.clock.time()))
    if claim.phase is Phase.REGISTERED:
        with context.view.current() as state:
            why, drop_hold = _blocker(context, state, claim, node), _must_drop_hold(state, claim, node)
        if why:
            if drop_hold:
                patch = NodePatch(annotations={keys.HOLD: None}, cordoned=False if node.held else None)
                cluster.patch_node(node, patch)
            return f"{node.name} is registered, but {why}"
        observe_capacity(context, claim, node)
        claim = cluster.update_claim(claim.advanced(Phase.READY, initialized=context.clock.time()))
        context.record_event(claim, "Initialized", claim.reason)
    if is_marked(node):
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
            if keeps_hold(context, state, claim):
                return summary
    lift_hold(context, claim, node)
    return summary


def _due(state: ClusterState, claim: NodeClaim) -> dict[str, PodAssignment]:
    if is_shifted(state, claim):  # the batcher plans them again
        return {}
    if awaits_gang(state, claim):
        return {}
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
            or readiness.blocker(claim, mirrored, state)
            or _awaits_daemon(context, state, claim)
            or races_scheduler(context, state, claim, mirrored)
        ):
            return 0, is_overdue(context, claim)  # the check below reads the mirror, which must catch up first
        assignments = _due(state, claim)
        accepted, rejected = place_again(context, state, claim.name, assignments)
        accepted = [pod for pod in accepted if ours_to_bind(state, pod)]
        cause = mispredicted(state, claim, mirrored, rejected[0]) if rejected else ""
        corrected = bool(rejected) and learn(context, state, claim, mirrored)
        # Replicas that are between two NodeClaims will fill the short domain in a moment.
        shapes = {pod.shape.id for pod in rejected if pod.shape.spreads}
        in_flux = any(
            (assignment := state.assignments.get(uid))
            and assignment.phase in (AssignmentPhase.BATCH, AssignmentPhase.WINDOW)
            for shape in shapes
            for uid in state.pending.get(shape, ())
        )
    if keys.INITIALIZED not in node.labels and any(keys.INITIALIZED in pod.shape.selected_labels for pod in accepted):
        context.cluster.patch_node(node, NodePatch({keys.INITIALIZED: "true"}))
        context.clock.sleep(_KUBELET_GAP)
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
        if (in_flux or corrected or observe_capacity(context, claim, node)) and not is_overdue(context, claim):
            return len(changes), False
        message = (
            f"{counted(len(rejected), 'pod')} no longer fit, such as {rejected[0].key}, and will be planned again."
        )
        message += f" It was not foreseen that {cause}." if cause else ""
        context.record_event(claim, "PodsReplanned", message, warning=True)
        misfits = {pod.uid: assignments[pod.uid] for pod in rejected}
        replan(context, {uid: (old, transitions.avoid(old, [claim.name])) for uid, old in misfits.items()}, "misfit")
    return len(changes), finished


def _awaits_daemon(context: Context, state: ClusterState, claim: NodeClaim) -> bool:
    """Until a DaemonSet has had a pod, its size is a guess, and our binds could leave it without room."""
    found, daemons = state.state_nodes.get(claim.name), state.daemons
    if found is None or context.clock.time() > claim.initialized + _DAEMON_SECONDS:
        return False
    unseen = (shape for workload, shape in daemons.admitted.items() if not daemons.is_seen(workload))
    return any(runs_on(shape, found.labels, found.taints) for shape in unseen)
