"""Sends again whatever is overdue. Recovery rests on this, never on the broker's redelivery."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from tidepack.model.records import RESTORED, Kind
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.disruption.repair import condition_timer, not_ready_period
from tidepack.ports.store import Change
from tidepack.stages.arrived_pods import review_arrived_pods
from tidepack.stages.context import Context
from tidepack.stages.gangs.waiting import waiting_gangs
from tidepack.stages.headroom.refill import request_refill
from tidepack.stages.migration.taints import pools_with_work
from tidepack.stages.nodeclaim.breakers import resets
from tidepack.stages.nodeclaim.corrections import review_corrections
from tidepack.stages.nodeclaim.shared_calls import finished_calls
from tidepack.stages.nodeclaim.termination import TerminationRules
from tidepack.stages.provisioning.batch import awaiting_cloud
from tidepack.stages.provisioning.bind import needs_attention
from tidepack.stages.refused_nodes import review_refused_nodes
from tidepack.stages.static_pools.reconcile import pools_to_scale
from tidepack.stages.status.gauges import gauges
from tidepack.stages.surge.undo import strays
from tidepack.stages.tasks import Task
from tidepack.stages.timers import BLOCKED_RENEWAL, finished_timers, track
from tidepack.state.cluster import ClusterState

_BACKLOG_SECONDS, _DAY = 30, 86400
_NEXT_POD_SECONDS = 1.5  # the Job controller takes a second to follow a finished pod with the next


class _Work(NamedTuple):
    task: Task
    id: str

    @property
    def lease(self) -> str:
        return self.task.lease.name.format(self.id)


def sweep(context: Context) -> str:
    now = context.clock.time()
    with context.view.current(restoring=True) as state:
        if _batcher_has_work(context, state):
            context.queue.send(Task.BATCH)
        if RESTORED not in state.notes:  # after a rebuild, nothing else is ready until the batcher has run
            return ""
        review_corrections(context, state)
        review_arrived_pods(context, state)
        review_refused_nodes(context, state)
        request_refill(context, state)
        work = list(dict.fromkeys(_unfinished(context, state, now)))
        expired = [
            Change(Kind.UNAVAILABLE_OFFERING, key, unavailable, None)
            for key, unavailable in state.unavailable_offerings.items()
            if unavailable.until <= now
        ]
        expired += resets(state, now) + finished_timers(state, now) + finished_calls(state, now)
        expired += _time_unhealthy_nodes(state, now)
        readings, stale = gauges(state, context.settings, now), awaiting_cloud(state)
        emptied = _has_newly_empty_node(state)
    backed_up = context.queue.backed_up() if work else set()
    idle = [w for w, leased in zip(work, context.store.leased([w.lease for w in work]), strict=True) if not leased]
    # Work behind a backlog is probably in it. Sending it again at every sweep would bury a busy worker for good.
    queued = [w for w in idle if w.task in backed_up]
    overdue = context.store.first([f"backlog:{w.task}:{w.id}" for w in queued], _BACKLOG_SECONDS)
    idle = [w for w in idle if w.task not in backed_up] + list(compress(queued, overdue))
    # The key is the one that follow-ups take, so work that is already on its way is skipped.
    fresh = context.store.first([f"{w.task}:{w.id}" for w in idle], context.settings.sweep_seconds / 2)
    sent: Counter[str] = Counter()
    for (task, name), first in zip(idle, fresh, strict=True):
        if first:
            context.queue.send(task, name)
            sent[task.name.lower()] += 1
    if stale:
        context.send_later(Task.REFRESH, delay=0.1)
    elif context.once_per(_DAY, f"health:{context.view.epoch}"):  # Redis may have lost a zonal shift
        context.queue.send(Task.HEALTH)
    if emptied:
        context.send_later(Task.DISRUPT, delay=_NEXT_POD_SECONDS)
    context.apply(expired)
    context.store.set_gauges("sweep", readings)
    return ", ".join(f"{count} {task}" for task, count in sent.items())


def _batcher_has_work(context: Context, state: ClusterState) -> bool:
    """Each of its steps starts from one of these. A run that finds nothing costs more than the sweep itself."""
    if RESTORED not in state.notes or state.unreadable or state.pending or state.assignments:
        return True
    return bool(waiting_gangs(state, context.settings))


def _has_newly_empty_node(state: ClusterState) -> bool:
    """Such a node is pure waste until the next scan."""
    for name, status in state.disruption_statuses.items():
        if (node := state.state_nodes.get(name)) and not node.leaving:
            pods = state.node_pods(node)
            if not pods.movable and status.pods != pods.fingerprint:
                return True
    return False


def _time_unhealthy_nodes(state: ClusterState, now: float) -> list[Change]:
    nodes = [(c, node) for c in state.claims.values() if c.registered and (node := state.node_at(c.provider_id))]
    not_ready = {claim.name: not_ready_period(node) for claim, node in nodes if not node.ready}
    failed = {condition_timer(claim, found): found.period for claim, node in nodes for found in node.failed_conditions}
    changes = track(state, TimedCondition.NOT_READY, not_ready, now)
    return changes + track(state, TimedCondition.CONDITION_FAILED, failed, now)


def _unfinished(context: Context, state: ClusterState, now: float) -> Iterator[_Work]:
    old, rules = now - context.settings.sweep_seconds, TerminationRules(state, context.settings, now)
    for batch in state.batches.values():
        if batch.closed < old:
            yield _Work(Task.RELAX if batch.relaxing else Task.PACK, batch.id)
    yield from (_Work(Task.ANNOUNCE, key) for key in state.events)
    yield from (_Work(Task.MOVE, name) for name in state.commands)
    yield from (_Work(Task.SCALE, name) for name in pools_to_scale(context, state, now))
    yield from (_Work(Task.UNDO_SURGE, uid) for uid in strays(state))
    yield from (_Work(Task.MIGRATE, name) for name in pools_with_work(state))
    for claim in state.claims.values():
        if claim.unlaunched:
            if claim.created < old:
                yield _Work(Task.LAUNCH, claim.attempt.token)
        elif termination := rules.termination(claim, state.node_at(claim.provider_id)):
            # A node that must wait needs a look only to say so.
            said = state.timer(TimedCondition.BLOCKED, claim.name)
            if not (termination.objection and said and now < said.since + BLOCKED_RENEWAL):
                yield _Work(Task.DRAIN, claim.name)
        elif needs_attention(context, state, claim):
            yield _Work(Task.BIND, claim.name)
