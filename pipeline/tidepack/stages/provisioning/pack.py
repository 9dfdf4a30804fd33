"""Packs one batch and commits the plan. `relax` is the same step, on a batch's leftovers."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, Batch
from tidepack.model.base import counted
from tidepack.model.catalog import ANY
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.planning.capacity.limits import limits
from tidepack.planning.capacity.probes import probes
from tidepack.planning.plan import Plan, over_bound
from tidepack.planning.planner import plan as plan_pods
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change, CommitResult
from tidepack.stages.binding import binds_directly
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.provisioning.batches import dispatch
from tidepack.stages.provisioning.commit import guards, make_claims, placements, send_launches
from tidepack.stages.provisioning.crashes import FATAL_STARTS, split
from tidepack.stages.provisioning.karpenter import rival_for, rival_pools
from tidepack.stages.provisioning.like_shapes import on_like_shapes
from tidepack.stages.provisioning.outcome import BatchOutcome
from tidepack.stages.provisioning.reconcile import wake_held
from tidepack.stages.provisioning.sharing import BatchShare, yield_limits
from tidepack.stages.provisioning.standby import put_on_standby
from tidepack.stages.static_pools.scale_out import fill_static_pools
from tidepack.stages.status.announce import queue_events
from tidepack.stages.tasks import Task
from tidepack.state import assignments as transitions
from tidepack.state.breakers import is_open
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import kept_for_gangs

EXCLUSIVE = "exclusive"  # while a worker holds this lease, the store refuses the other workers' plans
_OPTIMISTIC_TRIES = 3
_PROBE = "probe"  # such a batch may use zones where nodes did not start, as its pods fit nowhere else


def pack(context: Context, batch_id: str) -> str:
    with context.lease(Task.PACK, batch_id) as held:
        if not held or (found := _start(context, batch_id)) is None:
            return ""
        batch = _started(found)
        if found.starts >= FATAL_STARTS:
            return split(context, batch)
        try:
            summary = _try(context, batch)
        except OutageError:
            raise
        except Exception:
            log.exception("planning failed", batch=batch_id)
            return split(context, batch)
        if summary:
            return summary
        context.apply([Change(Kind.BATCH, batch_id, batch, replace(found, conflicts=found.conflicts + 1))])
    # To the back of the queue: by its next turn, the plan that it lost to is in the snapshot.
    context.queue.send(Task.RELAX if batch.relaxing else Task.PACK, batch_id, delay=0.02 * min(batch.conflicts, 10))
    return f"batch {batch_id}: met another plan, and will be packed again"


def _start(context: Context, batch_id: str) -> Batch | None:
    """Counts this start, and returns the batch as it was before. None if it is gone.

    In a backlog the view has the batch already, so the worker catches up only once, just before it plans.
    """
    with suppress(OutageError):  # a fresh read will say what is wrong
        if found := _start_from(context, context.view.last_read(), batch_id):
            return found
    return _start_from(context, context.view.current(), batch_id)


def _start_from(context: Context, view: AbstractContextManager[ClusterState], batch_id: str) -> Batch | None:
    with view as state:
        found, has_static = state.batches.get(batch_id), any(pool.static for pool in state.pools.values())
    if found is None:
        return None
    if has_static:
        fill_static_pools(context)
    return found if context.apply([Change(Kind.BATCH, batch_id, found, _started(found))])[0] else None


def _started(batch: Batch) -> Batch:
    return replace(batch, starts=batch.starts + 1)


def _try(context: Context, batch: Batch) -> str:
    if batch.conflicts < _OPTIMISTIC_TRIES:
        return _plan_and_commit(context, batch)
    with context.store.lease(EXCLUSIVE, context.settings.task_deadline_seconds) as alone:
        return _plan_and_commit(context, batch) if alone else ""


def _plan_and_commit(context: Context, batch: Batch) -> str:
    """Returns a summary, or an empty string after a conflict."""
    granted = context.store.granted()
    with context.view.current() as state:
        assignments = state.assignments_by[AssignmentPhase.BATCH].get(batch.id, {})
        dry = context.settings.dry_run
        outcome = BatchOutcome(context, state, batch, assignments, silent=dry)
        pods, started = _pods_to_plan(outcome, dry=dry), context.clock.time()
        levels = {uid: assignment.level for uid, assignment in assignments.items() if assignment.level}
        avoid = {uid: assignment.avoid for uid, assignment in assignments.items() if assignment.avoid}
        scheduling = context.planner.prepare(state.snapshot(started, probing=batch.why == _PROBE), pods)
        request = PlanRequest(pods, levels, avoid, launch=not state.pause.launches, closed=kept_for_gangs(state))
        share = BatchShare(outcome, scheduling, request)
        request = share.request
        plan = plan_pods(scheduling, request, relax=dry)
        if by_scheduler := not binds_directly(state, context.settings):
            plan = on_like_shapes(scheduling, request, plan, relax=dry)
        outcome.now = context.clock.time()
        share.pass_on_refusals(plan)
        _hold_back_probes(outcome, plan, dry=dry)
        context.metrics.observe(Metric.PLAN_SECONDS, outcome.now - started)
        summary = _summary(batch, plan, dry)
        if dry:
            types = {node.name: f"a new {node.types[0]} in {node.target.zone}" for node in plan.nodes}
            for state_node, pod in placements(plan):
                outcome.refuse(pod, f"Dry run, as dryRun is set. It would go on {types.get(state_node, state_node)}.")
            plan = Plan(refused=plan.refused, solver_failed=plan.solver_failed)
        cost = plan.cost  # the lower bound is for all of the nodes
        if by_scheduler:
            outcome.standby = put_on_standby(plan)
        _refuse_or_relax(outcome, plan)
        result = _commit(outcome.copy(), scheduling, plan, granted)
        # Every plan wants the same few gaps on existing nodes. Losing them must not cost a large plan its new nodes.
        if result.outcome == "room" and _separable(scheduling, plan):
            displaced = {pod.uid: assignments[pod.uid] for placed in plan.existing.values() for pod in placed}
            outcome.rebatch(displaced, "conflict")
            plan.existing = {}
            summary = f"{_summary(batch, plan, dry)}, {len(displaced):,} to pack again"
            result = _commit(outcome, scheduling, plan, granted)
    if not result.committed:
        return ""
    context.metrics.count(Metric.RELAXATIONS, by=sum(later.pods for later in outcome.follow_ups if later.relaxing))
    context.metrics.count(Metric.PLANNED_COST, by=cost)
    context.metrics.count(Metric.PLANNED_BOUND, by=plan.lower_bound)
    context.metrics.count(Metric.SOLVER_FAILURES, by=plan.solver_failed)
    if outcome.standby:
        summary += f"; launching {counted(len(plan.nodes), 'node')}, with {len(outcome.standby):,} on standby"
    log.info(summary, batch=batch.id, claims=[node.name for node in plan.nodes[:20]])
    return summary


def _hold_back_probes(outcome: BatchOutcome, plan: Plan, *, dry: bool) -> None:
    """Where a breaker has tripped, one node is tried. The next batch sees it, and plans the other pods elsewhere."""
    if not dry and (surplus := probes(outcome.state.breakers.values(), plan)[1]):
        plan.nodes = [node for node in plan.nodes if not any(node is other for other in surplus)]
        outcome.rebatch({pod.uid: outcome.assignments[pod.uid] for node in surplus for pod in node.pods}, "breaker")


def _separable(scheduling: SchedulingContext, plan: Plan) -> bool:
    """Whether the plan's new nodes are valid without its pods on existing nodes.

    They are not if their pods have affinity to others, or would use up a limit before pods of higher priority.
    A plan that refuses pods may have used up a quota or a subnet.
    """
    bought = [pod for node in plan.nodes for pod in node.pods]
    if not bought or any(pod.shape.affinity for pod in bought):
        return False
    lowest = min(pod.shape.priority for pod in bought)
    outranked = any(pod.shape.priority > lowest for placed in plan.existing.values() for pod in placed)
    return not (outranked and (plan.refused or any(limits(scheduling))))


def _refuse_or_relax(outcome: BatchOutcome, plan: Plan) -> None:
    relaxing, stopped = {}, outcome.state.pause.launches
    probing, breakers = {}, outcome.state.breakers.values()
    may_probe = outcome.batch.why != _PROBE and any(
        breaker.zone != ANY and not is_open(breaker, outcome.state.claims.values(), outcome.now) for breaker in breakers
    )
    for pod, reason, can_relax in plan.refused:
        if stopped:
            outcome.refuse(pod, "Launches are paused, and no node has room for it; `tidepack resume` ends the pause.")
        elif can_relax:
            relaxing[pod.uid] = transitions.drop_preference(outcome.assignments[pod.uid])
        elif may_probe:
            probing[pod.uid] = outcome.assignments[pod.uid]
        else:
            outcome.refuse(pod, reason)
    if probing:
        outcome.rebatch(probing, _PROBE)
    if relaxing:
        outcome.rebatch(relaxing, "relax")


def _commit(
    outcome: BatchOutcome, scheduling: SchedulingContext, plan: Plan, granted: Mapping[str, int]
) -> CommitResult:
    """If the plan is committed, this also sends the tasks that follow."""
    context, batch = outcome.context, outcome.batch
    yield_limits(context, scheduling, plan, granted)
    claims = make_claims(context, plan, f"Batch {batch.id}", batch=batch.id, standby=outcome.standby)
    outcome.place(plan, claims)
    announcements = queue_events(batch.id, outcome.events)
    changes = [Change(Kind.BATCH, batch.id, batch, None), *outcome.changes, *announcements]
    changes += [Change(Kind.PLANNED, claim.name, None, claim) for claim in claims]
    tried = [f"breaker:{key}" for key in probes(outcome.state.breakers.values(), plan)[0]]
    result = context.commit(changes, guards(scheduling, plan, context.view.position, granted, tried))
    context.metrics.count(Metric.COMMITS, result.outcome)
    if not result.committed:
        log.info("plan conflicted", batch=batch.id, over=result.conflict)
        return result
    send_launches(context, claims, announcements)
    wake_held(context, outcome.state, set(plan.existing))
    for follow_up in outcome.follow_ups:
        dispatch(context, follow_up)
    return result


def _pods_to_plan(outcome: BatchOutcome, *, dry: bool) -> list[Pod]:
    """Returns the pods that may be planned, and refuses the others."""
    state, settings, pods = outcome.state, outcome.context.settings, []
    rivals: dict[str, str] = {}
    pools = [] if dry else rival_pools(state, settings, outcome.now)
    for pod in outcome.take_waiting_pods():
        if pod.shape.id not in rivals:
            rivals[pod.shape.id] = rival_for(pools, pod.shape)
        wasted = transitions.wasted_launches(outcome.assignments[pod.uid], outcome.configuration)
        if rival := rivals[pod.shape.id]:
            outcome.refuse(pod, f"Karpenter's pool {rival} can serve it, and two autoscalers would both buy it a node.")
        elif wasted >= settings.max_launches_per_pod and not outcome.assignments[pod.uid].owes_no_backoff:
            wait = min(60 * 2 ** min(wasted - settings.max_launches_per_pod, 6), 3600)
            reason = f"It landed on none of the {wasted} nodes launched for it, so the next waits {wait // 60} min."
            outcome.back_off(pod, f"{reason} A change to a pool or node class ends the wait.", wait)
        else:
            pods.append(pod)
    return pods


def _summary(batch: Batch, plan: Plan, dry: bool) -> str:
    parts = [counted(len(plan.nodes), "node")]
    if plan.nodes:
        parts += [f"${plan.cost:,.2f}/h", over_bound(plan.cost, plan.lower_bound)]
    relaxing = sum(refusal.can_relax for refusal in plan.refused)
    others = {
        "on existing nodes": sum(map(len, plan.existing.values())),
        "relaxed": len(plan.relaxed),
        "to relax": relaxing,
        "refused": len(plan.refused) - relaxing,
    }
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    summary = f"batch {batch.id}: {counted(batch.pods, 'pod')} → {', '.join(parts)}"
    return f"{summary} (dry run: dryRun is set)" if dry else summary
