"""Starts a migration's next move. A pool has one at a time, since a second would count on the same PDBs."""

from collections.abc import Sequence

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted
from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.migration import BACK_MOVE, FORWARD_MOVE, REASON, MigrationRequest
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.planning.disruption.budgets import Allowance
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.migration.sources import in_order
from tidepack.ports.store import Change, CommitGuards
from tidepack.stages.context import Context, log
from tidepack.stages.migration.rules import MigrationRules
from tidepack.stages.nodeclaim.termination import removal_cap
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState


def moves_of(state: ClusterState, pool: str) -> list[DisruptionCommand]:
    """An id is a prefix, a number and the pool's name."""
    moves = (move for move in state.commands.values() if move.reason == REASON)
    return [move for move in moves if move.id.partition(".")[2] == pool]


def lacks_room(state: ClusterState, pod: Pod) -> bool:
    assignment = state.assignments.get(pod.uid)
    return assignment is None or assignment.reservation is None or assignment.phase is AssignmentPhase.REFUSED


def starting_nodes(state: ClusterState, candidates: Sequence[Candidate]) -> set[str]:
    """The NodeClaims that have room for these nodes' pods and cannot take them yet."""
    assignments = (state.assignments.get(pod.uid) for candidate in candidates for pod in candidate.pods)
    homes = {assignment.node for assignment in assignments if assignment}
    return {name for name in homes if name in state.claims and not state.claims[name].initialized}


def start_move(
    context: Context,
    state: ClusterState,
    pool: NodePool,
    request: MigrationRequest,
    rules: MigrationRules,
    candidates: Sequence[Candidate],
) -> str:
    """Returns what the migration is doing, or what it waits for."""
    waits = {found.name: _wait(state, rules, found, back=request.back) for found in candidates}
    ready = in_order(found for found in candidates if not waits[found.name])
    if not ready:
        first = next((found for found in candidates if not found.state_node.leaving), candidates[0])
        return f"waiting for node {_node_name(first)}: {waits[first.name]}"
    size = len(request.nodes) + len(request.staying)
    unavailable = _unavailable(state, pool)
    if (at_once := rules.nodes_at_once(size) - len(unavailable)) < 1:
        name, why = min(unavailable.items())
        return f"waiting for the budget of pool {pool.name}, against which {name} counts: {why}"
    cap = removal_cap(state, context.settings, context.clock.time())
    if request.back and cap.remaining() < 1:
        return f"waiting, as {cap.reason}"
    sources = Allowance({pool.name: at_once}, cap.remaining() if request.back else at_once).take(ready)
    while request.back and (shortage := rules.shortage(sources)):
        if not (sources := sources[:-1]):
            return f"waiting, as {shortage}"
    return _start(context, pool, sources, back=request.back)


def _wait(state: ClusterState, rules: MigrationRules, candidate: Candidate, *, back: bool) -> str:
    if candidate.state_node.leaving:
        return "it is being removed" if back else "the marks of its last move are being lifted"
    if blocker := rules.blocker(candidate) or rules.delay(candidate):
        return blocker
    if back:
        return "pods are planned on it" if any(state.reserved_on(candidate.name)) else ""
    homeless = (pod for pod in candidate.pods if lacks_room(state, pod) or not state.assignments[pod.uid].node)
    return next((f"room for pod {pod.key} is being planned" for pod in homeless), "")


def _unavailable(state: ClusterState, pool: NodePool) -> dict[str, str]:
    """The nodes that count against the pool's budgets, and why."""
    found = {}
    for state_node in state.state_nodes.values():
        if state_node.pool == pool.name and state_node.claim and state_node.claim.initialized and not state_node.usable:
            found[state_node.name] = "it is being removed" if state_node.leaving else "it is not Ready"
    for workload in state.awaited_workloads.values():
        why = workload.problem or f"the pods of {workload.key} are not all Ready again"
        found |= {name: why for name, owner in workload.nodes.items() if owner == pool.name}
    return found


def _start(context: Context, pool: NodePool, sources: Sequence[Candidate], *, back: bool) -> str:
    name = f"{BACK_MOVE if back else FORWARD_MOVE}{context.store.next_number('cycle')}.{pool.name}"
    uids = tuple(pod.uid for source in sources for pod in source.pods)
    drained = ", ".join(map(_node_name, sources[:3])) + (f" and {len(sources) - 3} more" if len(sources) > 3 else "")
    direction = "back from" if back else "to"
    summary = f"migration {direction} pool {pool.name}: drain {drained}, moving {counted(len(uids), 'pod')}"
    deadline = context.clock.time() + context.settings.move_timeout_seconds
    names = tuple(source.name for source in sources)
    move = DisruptionCommand(name, REASON, summary, names, (), (), uids, CommandStep.CHECKING, deadline)
    taken = sorted([f"budget:{pool.name}", *(f"room:{source}" for source in names)])
    guards = CommitGuards(context.view.position, taken, taken, [])
    if not context.commit([Change(Kind.DISRUPTION_COMMAND, name, None, move)], guards).committed:
        return "choosing the next nodes"
    context.queue.send(Task.MOVE, name)
    log.info(summary, move=name, reason=REASON, claims=names)
    return describe(move)


def describe(move: DisruptionCommand) -> str:
    return move.summary.partition(": ")[2].replace("drain", "draining", 1)


def _node_name(candidate: Candidate) -> str:
    return candidate.state_node.node.name if candidate.state_node.node else candidate.name
