"""The one way to end an instance, a short step at a time: mark, evict, await volumes, terminate, release.

Each step is decided from the API server and the cloud, so a crash anywhere only repeats one.
"""

from contextlib import suppress

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted
from tidepack.model.instances import TerminateOutcome
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.planning.disruption.repair import impaired_since, is_long_not_ready
from tidepack.ports.cloud import Instances, InstanceState
from tidepack.ports.errors import BusyError, ConflictError, OutageError, RefusedError
from tidepack.stages import scope
from tidepack.stages.context import CloudContext, ClusterContext, Context
from tidepack.stages.history.removals import record_termination
from tidepack.stages.nodeclaim.eviction import Evictions, has_returned, tolerates_removal
from tidepack.stages.nodeclaim.marks import current_node, is_in_notice, is_tainted, mark_leaving
from tidepack.stages.nodeclaim.shared_calls import (
    NotYetError,
    instance_state,
    shutdown_wait,
    terminate,
    was_terminated,
    withdraw_request,
)
from tidepack.stages.nodeclaim.termination import (
    INSTANCE_GONE,
    NODE_DELETED,
    UNHEALTHY,
    TerminationRules,
    count_against_cap,
    is_long_unlisted,
    remove,
)
from tidepack.stages.provisioning.batches import send_to_pack
from tidepack.stages.surge.drains import surge_pods
from tidepack.stages.tasks import Task
from tidepack.stages.timers import report_blocked
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState

_STEP, _SLOW_STEP, _BLOCKED_STEP = 1, 3, 10  # seconds between looks
_DETACH_SECONDS = 120  # terminating detaches the volumes too, only more slowly
_PATIENCE_SECONDS = 120  # for refusals on a NotReady node, and for pods that keep coming back
_SHUTDOWN_SECONDS = 1200  # metal types can take that long


def drain(context: CloudContext[Instances], name: str) -> str:
    with context.lease(Task.DRAIN, name) as held:
        try:
            summary, wait = _step(context, name) if held else ("", 0.2)
        except ConflictError:
            summary, wait = "", 0.2
        except NotYetError as error:
            summary, wait = "", error.wait
        except BusyError as error:
            summary, wait = str(error), error.wait
    if wait:
        context.send_later(Task.DRAIN, name, delay=wait)
    return summary


def _step(context: CloudContext[Instances], name: str) -> tuple[str, float]:
    """Returns a summary, and the time until the next look."""
    with context.view.current() as state:
        mirrored = state.claims.get(name)
        wait = shutdown_wait(state, mirrored, context.clock.time()) if mirrored else 0
    if mirrored and wait:  # most steps of a large removal end here, at no cost to the API server
        return _await_shutdown(context, mirrored, TerminateOutcome.ACCEPTED)[0], wait
    claim = context.cluster.claim(name)
    if claim is None:
        return "", 0
    if claim.unlaunched:
        context.send_later(
            Task.LAUNCH, claim.attempt.token, delay=0.1
        )  # only the launch can tell what there is to remove
        return "", 0
    node = current_node(context, claim)
    try:
        if not (claim.removal and claim.deleted):
            return _decide(context, claim, node), 0
        return _end(context, claim, node)
    except OutageError as error:
        # A call that is only throttled or slow is repeated in silence, until it has failed for a while.
        if isinstance(error, RefusedError) or 0 < claim.deleted < context.clock.time() - _PATIENCE_SECONDS:
            report_blocked(context, claim, "DrainBlocked", f"Its removal cannot go on: {error}")
        raise


def _decide(context: CloudContext[Instances], claim: NodeClaim, node: Node | None) -> str:
    with context.view.current() as state:
        found = TerminationRules(state, context.settings, context.clock.time()).termination(claim, node)
    if found is None:
        return ""
    if found.reason == INSTANCE_GONE and not found.objection:
        if instance_state(context, claim) is InstanceState.RUNNING:  # the listing was wrong, or has only lost our tags
            with context.view.current() as state:
                rules = TerminationRules(state, context.settings, context.clock.time())
                other = rules.termination(claim, node, running=True)
            found = other or found._replace(objection="EC2 says that it runs when asked for it by id")
    elif found.reason == NODE_DELETED and not (node and node.ready):
        instance = instance_state(context, claim)
        if instance and instance is not InstanceState.RUNNING:  # so the cloud controller deleted the Node
            found = found._replace(reason=INSTANCE_GONE, detail=f"its instance {claim.instance_id} has stopped")
    if objection := found.objection or (count_against_cap(context, [claim.name]) if found.capped else ""):
        message = f"It is kept although {found.detail}, because {objection}. `kubectl delete node` removes it."
        reason = "RepairBlocked" if found.reason in (UNHEALTHY, INSTANCE_GONE) else "RemovalCapped"
        report_blocked(context, claim, reason, message)
        return ""
    remove(context, claim, found.reason, found.detail, failed=found.since)
    return f"{claim.name} goes: {found.detail}"


def _end(context: CloudContext[Instances], claim: NodeClaim, node: Node | None) -> tuple[str, float]:
    cluster, now, outcome = context.cluster, context.clock.time(), TerminateOutcome.ACCEPTED
    if claim.phase is not Phase.TERMINATING:
        if not was_terminated(context, claim):
            node = node or (None if claim.node else cluster.find_node(claim.provider_id))
            ready = node is not None and node.ready
            if not ready and _is_dead(context, claim, node, instance_state(context, claim)):
                with suppress(OutageError):
                    if node:
                        mark_leaving(context, node)
            elif waiting := _evict(context, claim, node) or _await_volumes(context, claim, node):
                withdraw_request(context, claim)  # in case an earlier step found nothing to wait for
                return f"{node.name if node else claim.node}: {waiting}", _STEP if ready else _SLOW_STEP
            outcome = terminate(context, claim)
        if outcome is TerminateOutcome.ACCEPTED:
            claim = cluster.update_claim(claim.advanced(Phase.TERMINATING, drained=claim.drained or now))
    # While the machine runs, its kubelet could register again, and its pods could still be writing.
    instance, terminated = instance_state(context, claim), claim.phase is Phase.TERMINATING
    if terminated and instance is InstanceState.RUNNING:
        outcome = terminate(context, claim)
    if instance and instance is not InstanceState.GONE:
        return _await_shutdown(context, claim, outcome)
    if not (instance and terminated) and not _is_dead(context, claim, node, instance):
        if node and node.ready:
            message = f"Its Node is Ready, but EC2 does not list {claim.instance_id} as running. Check the account."
            report_blocked(context, claim, "DrainBlocked", message)
        return f"{claim.instance_id} is not listed", _SLOW_STEP
    record_termination(context, claim)
    if node := current_node(context, claim):
        cluster.delete_node(node)
    cluster.finish_claim(claim)
    return f"{claim.name} is gone ({claim.removal})", 0


def _is_dead(context: ClusterContext, claim: NodeClaim, node: Node | None, instance: InstanceState | None) -> bool:
    """It takes two fresh signs: the Node is NotReady or gone, and EC2 says that the instance is not running."""
    if node and node.ready:
        return False
    if instance:
        return instance is not InstanceState.RUNNING
    # EC2 forgets an instance an hour after its end, but it also misses new ones, and one answer can be wrong.
    now = context.clock.time()
    if node is None or claim.phase is Phase.TERMINATING:
        return now > claim.launched + context.settings.visibility_seconds
    with context.view.current() as state:
        return is_long_unlisted(state, context.settings, claim, now)


def _evict(context: ClusterContext, claim: NodeClaim, node: Node | None) -> str:
    """Returns what the node still waits for."""
    cluster, now, since, refusal = context.cluster, context.clock.time(), claim.deleted, ""
    if node is None:
        # Pods outlive their Node for a minute, and their machine may still run them.
        pods = cluster.pods_on(claim.node) if claim.node and not cluster.node(claim.node) else []
    else:
        try:
            since = mark_leaving(context, node)
        except OutageError as error:
            refusal = f"it cannot be tainted, so evicted pods would come back: {error}"
        pods = cluster.pods_on(node.name)
        if not refusal and not is_tainted(node):
            _plan_replacements(context, pods)
    overdue = 0 < claim.drain_deadline < now - _STEP
    if node and claim.registered and not (refusal or overdue) and is_in_notice(context, since):
        return "other controllers are given time to react"
    evictions = Evictions(context)
    pods = evictions.remaining(pods, since)
    with context.view.current() as state:
        failed = node is not None and _has_failed(state, context.settings.repair_after_seconds, claim, node, now)
        # When many nodes are NotReady, their pods may well be running behind a broken link to the API server.
        failed = failed and not TerminationRules(state, context.settings, now).repair_objection(claim)
    impatient = now > max(since, claim.deleted) + _PATIENCE_SECONDS
    holding = [pod for pod in pods if _holds_node(evictions, pod, since, now, failed=failed, impatient=impatient)]
    deleted = evictions.delete_overdue(pods, claim.drain_deadline)
    if not holding:
        evictions.evict(pod for pod in pods if pod.uid not in deleted)  # so that they too are asked to stop
    elif not refusal:
        staying = [pod for pod in holding if pod.uid not in deleted]
        # Behind a Node that is not Ready, a pod does not serve, whatever its status says.
        surging = surge_pods(context, claim, staying) if node and node.ready else ()
        due = [pod for pod in evictions.due(holding, since) if pod.uid not in deleted and pod.uid not in surging]
        evictions.evict(pod for pod in due if not (tolerates_removal(pod) and _awaits_replacement(context, pod)))
    if overdue or not holding:
        return ""
    if blocker := refusal or evictions.progress.blocker or _returning(holding, since):
        way_out = "It waits until that is mended, or until the pool's terminationGracePeriod is over"
        report_blocked(context, claim, "DrainBlocked", f"Its drain is blocked, because {blocker}. {way_out}.")
    return f"{counted(len(holding), 'pod')} still to go"


def _has_failed(state: ClusterState, repair_after: float, claim: NodeClaim, node: Node, now: float) -> bool:
    """Whether its kubelet is past hope: it has long been silent, or it is silent and EC2 cannot reach it either."""
    unreachable = not node.ready and impaired_since(state, repair_after, claim, now) is not None
    return unreachable or is_long_not_ready(state, repair_after, claim, node, now)


def _holds_node(evictions: Evictions, pod: Pod, since: float, now: float, *, failed: bool, impatient: bool) -> bool:
    """Whether the instance must wait for this pod. It always does for one under a PDB that is Ready or stopping."""
    if failed and impatient:
        return pod.ready or now < pod.deleted
    if not has_returned(pod, since) or pod.protected_until > now:
        return True
    # Such a pod's replacement comes back too, so there may never be a moment at which the node is empty.
    if impatient:
        return (pod.ready or bool(pod.deleted)) and evictions.guards.is_covered(pod)
    return pod.ready or bool(pod.deleted)


def _returning(pods: list[Pod], since: float) -> str:
    returned = (pod for pod in pods if has_returned(pod, since))
    return next((f"pods of {pod.shape.workload} keep coming back to it" for pod in returned), "")


def _awaits_replacement(context: Context, pod: Pod) -> bool:
    """With no other node to go to yet, a pod that tolerates the taint would only come back."""
    with context.view.current() as state:
        assignment = state.assignments.get(pod.uid)
        target = state.claims.get(assignment.node) if assignment else None
    return bool(
        assignment
        and assignment.reservation
        and (assignment.phase is AssignmentPhase.BATCH or (target and not target.initialized))
    )


def _await_volumes(context: ClusterContext, claim: NodeClaim, node: Node | None) -> str:
    now = context.clock.time()
    if node is None or 0 < claim.drain_deadline < now or not context.cluster.attached_volumes(node.name):
        return ""
    if not claim.drained:
        claim = context.cluster.update_claim(replace(claim, drained=now))
    return "volumes are detaching" if now < claim.drained + _DETACH_SECONDS else ""


def _await_shutdown(context: ClusterContext, claim: NodeClaim, outcome: TerminateOutcome) -> tuple[str, float]:
    if outcome is TerminateOutcome.UNKNOWN:  # EC2 has begun to list it since
        return f"{claim.instance_id} is yet to be terminated", _SLOW_STEP
    if outcome is TerminateOutcome.NOT_OURS:
        message = (
            f"Instance {claim.instance_id} is still billed, but has lost the tag tidepack.dev/cluster, so tidepack may "
            "not terminate it. Restore the tag, or terminate it yourself."
        )
        report_blocked(context, claim, "InstanceNotOwned", message)
        return message, _BLOCKED_STEP
    if context.clock.time() > (claim.drained or claim.deleted) + _SHUTDOWN_SECONDS:
        message = f"Instance {claim.instance_id} has been shutting down for a long time. AWS Support can end it."
        report_blocked(context, claim, "DrainBlocked", message)
    return f"{claim.instance_id} is shutting down", _SLOW_STEP


def _plan_replacements(context: Context, pods: list[Pod]) -> None:
    """The replacement node launches now, not when each pod has been evicted and found unschedulable."""
    now = context.clock.time()
    with context.view.current() as state:
        moving = [p for p in pods if p.movable and p.shape.owner and scope.in_scope(state, context.settings, p.shape)]
        reservations = {
            p.uid: (None, transitions.reserve(state.successor(p), now))
            for p in moving
            if p.uid not in state.assignments
        }
    send_to_pack(context, reservations, "drain")
