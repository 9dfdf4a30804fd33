"""Surge in a move. It comes before the nodes are marked as leaving, as the marks take them out of load balancers."""

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.disruption import DisruptionCommand
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.stages.context import ClusterContext
from tidepack.stages.disruption.replacements import count_restarts, spend_evictions
from tidepack.stages.disruption.validation import CalledOffError, is_forced, lost_room, report_waiting, verify
from tidepack.stages.nodeclaim.marks import is_marked_leaving, mark_leaving
from tidepack.stages.nodeclaim.termination import remove
from tidepack.stages.surge.handover import LATE_SECONDS, Handover, Wait, report_obstacles


def surge_sources(
    context: ClusterContext, command: DisruptionCommand, sources: list[tuple[NodeClaim, Node]]
) -> tuple[str, DisruptionCommand] | None:
    """Returns the outcome of the move's step, or None once no pod has a surge ahead of it."""
    if not (pods := _pods_in_order(context, command, sources)):
        return None
    now, timeout = context.clock.time(), context.settings.move_timeout_seconds
    handover = Handover(context, lambda: spend_evictions(context, 1))
    handover.advance(pods)
    count_restarts(context, handover.started, handover.replicas)
    progressed = bool(handover.started or handover.finished)
    # A pod that only waits for its turn is not the cause.
    waits = sorted(handover.waits.values(), key=lambda wait: (not wait.futile, not wait.pod.detached))
    if failed := [wait for wait in waits if wait.futile or (now > command.deadline and not progressed)]:
        _give_up(context, command, sources, failed[0])
        return "", command
    if progressed:
        summary = f"surged {counted(len(handover.finished), 'pod')}" if handover.finished else ""
        return summary, replace(command, deadline=now + timeout)
    if waits and now > command.deadline - timeout + min(LATE_SECONDS, timeout / 2):
        report_waiting(context, command, waits[0].why)
    return ("", command) if waits else None


def _pods_in_order(
    context: ClusterContext, command: DisruptionCommand, sources: list[tuple[NodeClaim, Node]]
) -> list[Pod]:
    """From the API server, but only for the nodes on which the mirror shows a pod that surges."""
    with context.view.current() as state:
        rules = SurgeRules(state, context.settings)
        mirrored = [pod for _, node in sources for pod in state.pods_on.get(node.name, {}).values()]
        concerned = {pod.node for pod in mirrored if (pod.detached and not pod.deleted) or rules.applies_to(pod)}
    report_obstacles(context, mirrored)
    pods = []
    for claim, node in sources:
        if node.name in concerned:
            since = mark_leaving(context, node) if is_marked_leaving(node) else float("inf")
            pods += verify(context, command, claim, node, since)
    with context.view.current() as state:
        if lost := lost_room(state, command, (pod.uid for pod in pods if pod.movable and pod.uid in command.pods)):
            raise CalledOffError(lost)
        planned_on = {pod.uid: state.assignments[pod.uid].node for pod in pods if pod.uid in state.assignments}
    # Pods planned on open nodes go first: the scheduler gives that room to whichever successor it sees first.
    return sorted(pods, key=lambda pod: planned_on.get(pod.uid) in command.replacements)


def _give_up(
    context: ClusterContext, command: DisruptionCommand, sources: list[tuple[NodeClaim, Node]], wait: Wait
) -> None:
    """The node is kept, unless it has a terminationGracePeriod: then it is left to the drain and its deadline."""
    claim = next(claim for claim, node in sources if node.name == wait.pod.node)
    if not is_forced(command, claim):
        raise CalledOffError(wait.why, [claim.name])
    remove(context, claim, command.reason, f"move {command.id}, {command.summary}")
