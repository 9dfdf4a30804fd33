"""Takes a migration one step further, and reports on its NodePool. Each step is decided from the cluster."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.migration import MigrationPhase, MigrationProgress, MigrationRequest, MigrationState
from tidepack.model.nodepools import NodePool
from tidepack.model.records import Event, Kind
from tidepack.planning.disruption.candidates import PodGuards
from tidepack.planning.migration.sources import remaining
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.disruption.replacements import awaited_by
from tidepack.stages.disruption.rollback import roll_back
from tidepack.stages.disruption.validation import CalledOffError
from tidepack.stages.migration.rules import MigrationRules
from tidepack.stages.migration.taints import TaintRules, correct_taints
from tidepack.stages.migration.waves import describe, lacks_room, moves_of, start_move, starting_nodes
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_HEARTBEAT_SECONDS = 20
_RUNNING = MigrationPhase.RUNNING


class _Step(NamedTuple):
    working: MigrationState
    progress: MigrationProgress
    taints: TaintRules


def advance(context: ClusterContext, name: str) -> str:
    with context.lease(Task.MIGRATE, name) as held:
        if not held:
            return ""
        _publish_plan(context, name)
        with context.view.current() as state:
            pool, stored, moves = state.pools.get(name), state.migrations.get(name), moves_of(state, name)
            request = pool.migration.request if pool and pool.migration and not pool.migration.ended else None
            step = _step(context, state, pool, request, stored) if pool and request else None
            taints = step.taints if step else TaintRules(state, name, None, spreading=False)
        if step is None or step.working.outcome:
            for move in moves:
                _call_off(context, move.id)
        refusal = correct_taints(context, taints)
        if pool is None or step is None:
            context.apply([Change(Kind.MIGRATION, name, stored, None)] if stored else [])
            return ""
        progress = replace(step.progress, message=f"waiting, as {refusal}") if refusal else step.progress
        working = _report(context, pool, step.working, progress)
        if working != stored:
            context.apply([Change(Kind.MIGRATION, name, stored, working)])
    return f"migration of pool {name}: {progress.message}" if working.progress != step.working.progress else ""


def _publish_plan(context: ClusterContext, name: str) -> None:
    with context.view.current() as state:
        pool, plan = state.pools.get(name), state.migration_plans.get(name)
    proposal = pool.migration.proposal if pool and pool.migration else None
    if proposal and plan and plan.id == proposal.id:
        context.cluster.patch_status(Kind.POOL, name, {"migration": {"plan": msgspec.to_builtins(plan)}})
    elif proposal:
        context.send_later(Task.PLAN_MIGRATION, name, delay=0.1)
    elif plan:
        context.apply([Change(Kind.MIGRATION_PLAN, name, plan, None)])


def _step(
    context: ClusterContext,
    state: ClusterState,
    pool: NodePool,
    request: MigrationRequest,
    stored: MigrationState | None,
) -> _Step:
    now, settings = context.clock.time(), context.settings
    rules = MigrationRules(state, settings, now, pool, request.karpenter_pools, back=request.back)
    candidates, moves = [rules.candidate(found) for found in remaining(state, request)], moves_of(state, pool.name)
    progress = MigrationProgress(request.id, _RUNNING, len(candidates), sum(len(c.pods) for c in candidates), "")
    starting = set() if request.back else starting_nodes(state, candidates)
    lacking = [] if request.back else [c for c in candidates if any(lacks_room(state, pod) for pod in c.pods)]

    left = progress.nodes_left + progress.pods_left
    working = stored if stored and stored.progress.id == request.id else MigrationState(progress, left, now)
    # A long grace period is no stall. A launch that fails and is made again is no progress.
    stopping = any(now < pod.deleted for found in candidates for pod in state.node_pods(found.state_node).terminating)
    if left < working.least_left or (stopping and moves) or (working.booting and not (starting or lacking)):
        working = replace(working, least_left=min(left, working.least_left), changed=now)
    working = replace(working, booting=bool(starting))
    idle = now - working.changed
    overdue = idle > settings.move_timeout_seconds + (settings.registration_timeout_seconds if starting else 0)
    if outcome := working.outcome or _outcome(request, progress, working.progress, moving=bool(moves), overdue=overdue):
        taints = TaintRules(state, pool.name, None, spreading=False)
        unfinished = taints.wrong or any(move.step is not CommandStep.SETTLING for move in moves)
        progress = replace(progress, message="lifting its taints") if unfinished else outcome
        return _Step(replace(working, outcome=outcome), progress, taints)

    obstacle = rules.obstacle(len(request.nodes) + len(request.staying)) or rules.limits_obstacle()
    taints = TaintRules(state, pool.name, request, spreading=not obstacle)
    if lacking and not moves:
        context.send_later(Task.PLAN_MIGRATION, pool.name, delay=0.1)
    if moves:
        waiting = _move_blocker(state, moves[0], now) if idle > _HEARTBEAT_SECONDS else ""
        message = f"{describe(moves[0])}; {waiting}" if waiting else describe(moves[0])
    elif obstacle:
        message = f"waiting, as {obstacle}"
    elif taints.wrong:
        message = "tainting the nodes"
    elif any(not (rules.blocker(found) or rules.delay(found)) for found in lacking):
        message = "planning room for the pods"
    elif starting:
        message = f"waiting for {counted(len(starting), 'new node')} to start"
    else:
        message = start_move(context, state, pool, request, rules, candidates)
    return _Step(working, replace(progress, message=message), taints)


def _outcome(
    request: MigrationRequest, progress: MigrationProgress, last: MigrationProgress, *, moving: bool, overdue: bool
) -> MigrationProgress | None:
    if request.aborted:
        return replace(progress, phase=MigrationPhase.ABORTED, message="it was aborted, and its marks are lifted")
    if not (progress.nodes_left or moving):
        return replace(progress, phase=MigrationPhase.DONE, message=f"it drained {counted(len(request.nodes), 'node')}")
    if overdue:
        message = f"it got no further within moveTimeoutSeconds, and was last {last.message}"
        return replace(progress, phase=MigrationPhase.STALLED, message=message)
    return None


def _move_blocker(state: ClusterState, move: DisruptionCommand, now: float) -> str:
    guards, pods = PodGuards(state.budgets.values(), now), (state.pods.get(uid) for uid in move.pods)
    late = next((found.problem for found in awaited_by(state, move.sources) if found.problem), "")
    return late or guards.blocker(pod for pod in pods if pod and pod.movable)


def _call_off(context: ClusterContext, name: str) -> None:
    with context.lease(Task.MOVE, name) as held:
        with context.view.current() as state:
            move = state.commands.get(name)
        if held and move and move.step is not CommandStep.SETTLING:
            roll_back(context, move, CalledOffError("the migration has ended", culprits=()))


def _report(
    context: ClusterContext, pool: NodePool, working: MigrationState, progress: MigrationProgress
) -> MigrationState:
    now, last = int(context.clock.time()), working.progress
    if replace(progress, time=last.time) == last and now < last.time + _HEARTBEAT_SECONDS:
        return working
    progress = replace(progress, time=now)
    context.cluster.patch_status(Kind.POOL, pool.name, {"migration": {"progress": msgspec.to_builtins(progress)}})
    if progress.phase is not last.phase:
        message, stalled = f"The migration has ended: {progress.message}.", progress.phase is MigrationPhase.STALLED
        log.info(message, pool=pool.name)
        reason = f"Migration{progress.phase}"
        context.cluster.post(Event(Kind.POOL, pool.name, reason, message, uid=pool.uid, warning=stalled))
    return replace(working, progress=progress)
