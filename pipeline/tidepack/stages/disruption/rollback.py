"""Calls a move off, and keeps the next scans from starting it again at once."""

from collections.abc import Iterable
from contextlib import suppress

from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.records import Kind
from tidepack.model.safeguards import NodeBackoff
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.disruption.validation import CalledOffError, remaining_nodes
from tidepack.stages.dry_run import DryRunError
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.marks import unmark
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration

# Seconds that a node is left alone after its move was called off. It doubles, and further if the move had a cost.
_FIRST_BACKOFF, _LONGEST_BACKOFF, LONGEST_COSTLY_BACKOFF = 60, 600, 4 * 3600
_FIRST_RACE_BACKOFF = 5  # where the cluster only changed under the plan, which may well not happen again


def roll_back(context: ClusterContext, command: DisruptionCommand, why: CalledOffError) -> str:
    """Replacement nodes that were launched stay; the next scans use them or remove them."""
    let_stay(context, command.sources, f"Move {command.id} was called off: {why}.")
    with context.view.current() as state:
        # The reservations of pods that have been evicted already still serve their replacements.
        staying = [
            uid for uid in command.pods if uid in state.assignments and uid in state.pods and state.pods[uid].movable
        ]
        changes = [Change(Kind.ASSIGNMENT, uid, state.assignments[uid], None) for uid in staying]
        planned = state.planned_claims
        changes += [Change(Kind.PLANNED, name, planned[name], None) for name in command.replacements if name in planned]
        changes += backoffs(state, command, why, context.clock.time())
    context.apply([*changes, Change(Kind.DISRUPTION_COMMAND, command.id, command, None)])
    context.metrics.count(Metric.MOVES, command.reason, "called-off")
    log.info("move called off", move=command.id, why=str(why))
    return f"move {command.id} was called off: {why}"


def let_stay(context: ClusterContext, sources: Iterable[str], message: str) -> None:
    for claim, node in remaining_nodes(context, sources):
        with suppress(OutageError, DryRunError):  # the sweep finds marks that no move accounts for
            unmark(context, node)
        context.record_event(claim, "DisruptionCalledOff", message)


def backoffs(state: ClusterState, command: DisruptionCommand, why: CalledOffError, now: float) -> Iterable[Change]:
    """Without them, the next scan would choose the same move, and evict the same pods or buy the same nodes again."""
    launched = any(name in state.stored_claims for name in command.replacements)
    costly = launched or (command.step is CommandStep.DRAINING and bool(command.pods))
    first = _FIRST_BACKOFF if costly or why.culprits else _FIRST_RACE_BACKOFF
    for name in command.sources if why.culprits is None else why.culprits:
        last = state.node_backoffs.get(name)
        failures = last.failures + 1 if last else 1
        wait = min(first * 2 ** min(failures - 1, 12), LONGEST_COSTLY_BACKOFF if costly else _LONGEST_BACKOFF)
        backoff = NodeBackoff(failures, now + wait, f"its last move was called off: {why}", configuration(state))
        yield Change(Kind.NODE_BACKOFF, name, last, backoff)
