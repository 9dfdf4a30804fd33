"""Carries a move out. Its sources' NodeClaims are deleted only once they are empty, so until then it can be undone."""

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted
from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.migration import REASON as MIGRATION
from tidepack.model.nodepools import UNDERUTILIZED
from tidepack.model.records import Kind
from tidepack.planning.disruption.candidates import shifted_nodes
from tidepack.ports.errors import BusyError, ConflictError, RefusedError
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext
from tidepack.stages.disruption import replacements
from tidepack.stages.disruption.eviction import empty_sources
from tidepack.stages.disruption.narrowing import narrow
from tidepack.stages.disruption.rollback import roll_back
from tidepack.stages.disruption.validation import (
    CalledOffError,
    check_owners,
    lost_room,
    object_to,
    pdb_objections,
    remaining_sources,
    report_waiting,
)
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.marks import taint
from tidepack.stages.nodeclaim.termination import count_against_cap
from tidepack.stages.tasks import Task

_STEP = 0.5  # seconds between looks
_BIND_GAP = 0.2  # seconds for a bind that the scheduler decided before it saw the taint
_CHECK_SECONDS = 30  # pods may be planned on its replacements, which do not launch before the check has passed


def execute(context: ClusterContext, name: str) -> str:
    with context.lease(Task.MOVE, name) as held:
        with context.view.current() as state:
            command = state.commands.get(name)
            stopped = state.pause.disruption or context.settings.dry_run
            shifted = shifted_nodes(state)
        if command is None or not held:
            return ""
        try:
            try:
                if stopped and command.step is not CommandStep.SETTLING:
                    raise CalledOffError("disruption was stopped", culprits=())
                shift = next(filter(None, map(shifted.get, (*command.sources, *command.destinations))), "")
                if shift and command.step is not CommandStep.SETTLING:
                    raise CalledOffError(shift, culprits=())
                summary, following = _advance(context, command)
            except CalledOffError as why:
                return roll_back(context, command, why)
        except ConflictError:
            summary, following = "", command
        if following != command:
            context.apply([Change(Kind.DISRUPTION_COMMAND, name, command, following)])
    if following:
        context.send_later(Task.MOVE, name, delay=_STEP if following.step is command.step else 0.05)
    if following and command.step is CommandStep.CHECKING and following.step is CommandStep.WAITING:
        with context.view.current() as state:
            tokens = [state.claims[claim].attempt.token for claim in command.replacements if claim in state.claims]
        for token in dict.fromkeys(tokens):
            context.queue.send(Task.LAUNCH, token)
    return summary and f"move {name}: {summary}"


def _advance(context: ClusterContext, command: DisruptionCommand) -> tuple[str, DisruptionCommand | None]:
    try:
        try:
            return _STEPS[command.step](context, command)
        except CalledOffError as why:
            if command.reason == MIGRATION:  # it chooses its next nodes itself
                raise
            return narrow(context, command, why), command  # it has stored the new command itself
    except (RefusedError, BusyError) as error:
        timeout = context.settings.move_timeout_seconds
        deadline = (
            command.deadline - max(timeout - _CHECK_SECONDS, 0)
            if command.step is CommandStep.CHECKING
            else command.deadline
        )
        if command.step is not CommandStep.SETTLING and (
            isinstance(error, RefusedError) or context.clock.time() > deadline
        ):
            raise CalledOffError(str(error), command.sources) from None
        raise


def _check(context: ClusterContext, command: DisruptionCommand) -> tuple[str, DisruptionCommand]:
    sources = remaining_sources(context, command)
    found = {claim.name for claim, _ in sources}
    object_to({name: "one of its nodes is being removed already" for name in command.sources if name not in found})
    check_owners(context, sources)
    for index, (claim, node) in enumerate(sources):
        try:
            sources[index] = claim, taint(context, node)
        except RefusedError as error:
            object_to({claim.name: f"{node.name} cannot be tainted: {error}"}, lasting=True)
    context.clock.sleep(_BIND_GAP)
    object_to(pdb_objections(context, command, sources))
    for claim, _ in sources:
        context.record_event(claim, "Disrupting", f"Move {command.id} ({command.reason}): {command.summary}.")
    return f"tainted {counted(len(sources), 'node')}", replace(command, step=CommandStep.WAITING)


def _wait(context: ClusterContext, command: DisruptionCommand) -> tuple[str, DisruptionCommand]:
    with context.view.current() as state:
        claims = [state.claims.get(name) for name in command.replacements]
        lost = lost_room(state, command, command.pods)
    if not all(claim and not claim.leaving for claim in claims):
        raise CalledOffError(lost or "a replacement could not be started")
    if lost:
        raise CalledOffError(lost, staying={})
    if not all(claim and claim.initialized for claim in claims):  # their own deadlines end this wait
        return "", command
    now, patience = context.clock.time(), context.settings.move_timeout_seconds
    # A PDB is at zero during every rollout. That is worth waiting out, now that the replacements are paid for.
    objections = pdb_objections(context, command, remaining_sources(context, command)) if claims else {}
    if blocker := next(iter(objections.values()), "") or count_against_cap(context, command.sources):
        if now > max((claim.initialized + patience for claim in claims if claim), default=command.deadline):
            raise CalledOffError(blocker)
        report_waiting(context, command, blocker)
        return "", command
    summary = "its replacements are ready" if claims else ""
    return summary, replace(command, step=CommandStep.DRAINING, deadline=now + patience)


def _settle(context: ClusterContext, command: DisruptionCommand) -> tuple[str, DisruptionCommand | None]:
    """A move is done when the evicted pods' replacements are Ready. Until then its destinations stay exempt."""
    replacements.review_workloads(context, command.sources)
    with context.view.current() as state:
        awaited = replacements.awaited_by(state, command.sources)
        reservations = [uid for uid in command.pods if uid in state.assignments]
        replacement_pods = any(
            t.phase is AssignmentPhase.PLACED and not t.batch
            for name in command.destinations
            for _, t in state.reserved_on(name)
        )
        # Until then they take up the budget, and the next move would be a smaller and poorer one.
        lingering = command.reason == UNDERUTILIZED and any(name in state.claims for name in command.sources)
    if (awaited or reservations or replacement_pods or lingering) and context.clock.time() < command.deadline:
        return "", command
    # The workloads' own records go on holding the budget.
    context.metrics.count(Metric.MOVES, command.reason, "stalled" if awaited else "done")
    return f"stalled: {awaited[0].problem}" if awaited else f"done, saving ${command.saving:,.2f}/h", None


_STEPS = {
    CommandStep.CHECKING: _check,
    CommandStep.WAITING: _wait,
    CommandStep.DRAINING: empty_sources,
    CommandStep.SETTLING: _settle,
}
