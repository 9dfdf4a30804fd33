"""Empties the nodes of a move, at a pace that their workloads can bear."""

from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.migration import REASON as MIGRATION
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.stages.context import ClusterContext
from tidepack.stages.disruption import replacements
from tidepack.stages.disruption.validation import (
    CalledOffError,
    is_forced,
    lost_room,
    remaining_sources,
    report_waiting,
    verify,
)
from tidepack.stages.nodeclaim.eviction import Evictions, Progress
from tidepack.stages.nodeclaim.marks import is_in_notice, is_marked_leaving, mark_leaving
from tidepack.stages.nodeclaim.termination import remove
from tidepack.stages.surge.moves import surge_sources

_PDB_LAG_SECONDS = 30


class _Source(NamedTuple):
    claim: NodeClaim
    pods: list[Pod]  # those that must still go
    due: list[Pod]


def empty_sources(context: ClusterContext, command: DisruptionCommand) -> tuple[str, DisruptionCommand]:
    replacements.review_workloads(context, command.sources)
    now, evictions, sources = context.clock.time(), Evictions(context), []
    remaining = remaining_sources(context, command)
    if command.reason != MIGRATION and (surging := surge_sources(context, command, remaining)):
        return surging
    for claim, node, since in _mark_in_turn(context, remaining):
        if is_in_notice(context, since):
            return "", command
        pods = evictions.remaining(verify(context, command, claim, node, since), since)
        sources.append(_Source(claim, pods, evictions.due(pods, since)))
    pods = [pod for source in sources for pod in source.pods]
    with context.view.current() as state:
        if lost := lost_room(state, command, (pod.uid for pod in pods if pod.movable and pod.uid in command.pods)):
            raise CalledOffError(lost)
        planned_on = {pod.uid: state.assignments[pod.uid].node for pod in pods if pod.uid in state.assignments}
        awaited = replacements.awaited_by(state, command.sources)
        late = next((found.problem for found in awaited if found.problem), "")
        recovering = any(replacements.is_recovering(state, found) for found in awaited)
    # Pods planned on open nodes go first: the scheduler gives that room to whichever replacement it sees first.
    early = {uid for uid, state_node in planned_on.items() if state_node not in command.replacements}
    progress = _evict(context, evictions, sources, early)
    if not (progress.evicted or progress.paced):
        _evict(context, evictions, sources, {pod.uid for pod in pods} - early)
    # What still resists on a forced node is left to the drain and its deadline. A PDB that only waits for the
    # replacements of our own evictions does not resist, and its status lags a little behind them.
    recent = any(now < found.last_eviction + _PDB_LAG_SECONDS for found in awaited)
    resisting = progress.blocker and not (progress.evicted or progress.paced or late or recovering or recent)
    done = [source for source in sources if not source.pods or (resisting and is_forced(command, source.claim))]
    for source in done:
        remove(context, source.claim, command.reason, f"move {command.id}, {command.summary}")
    renewed = replace(command, deadline=now + context.settings.move_timeout_seconds)
    if len(done) == len(remaining):
        return "its nodes are empty", replace(renewed, step=CommandStep.SETTLING)
    if progress.evicted or any(pod.deleted for pod in pods):  # a long grace period is not a stall
        return f"evicted {counted(progress.evicted, 'pod')}" if progress.evicted else "", renewed
    if now > command.deadline:
        raise CalledOffError(late or progress.blocker or "no pod could be evicted for too long")
    if blocker := late or progress.blocker:
        report_waiting(context, command, blocker)
    return "", command


def _mark_in_turn(context: ClusterContext, sources: list[tuple[NodeClaim, Node]]) -> list[tuple[NodeClaim, Node, int]]:
    """Marks the nodes as leaving, except those that must stay in the load balancers for now."""
    marked = {node.name for _, node in sources if is_marked_leaving(node)}
    with context.view.current() as state:
        for _, node in sources:
            if node.name not in marked and not replacements.holds_last_endpoints(state, node.name, marked):
                marked.add(node.name)
    return [(claim, node, mark_leaving(context, node)) for claim, node in sources if node.name in marked]


def _evict(context: ClusterContext, evictions: Evictions, sources: list[_Source], uids: set[str]) -> Progress:
    for claim, _, due in sources:
        if chosen := [pod for pod in due if pod.uid in uids]:
            with replacements.paced(context, evictions, claim, chosen) as pacer:
                evictions.evict(chosen, pacer)
    return evictions.progress
