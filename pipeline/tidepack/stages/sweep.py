"""Sends again whatever is overdue. Recovery rests on this, never on the broker's redelivery."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from tidepack.model.records import Kind, Stage
from tidepack.planning.state import ClusterState
from tidepack.ports import Change, Task
from tidepack.stages import brakes
from tidepack.stages.batch import awaiting_cloud
from tidepack.stages.bind import needs_attention
from tidepack.stages.context import Context
from tidepack.stages.drain import doomed
from tidepack.stages.metrics import Metric, Tally
from tidepack.stages.refresh import pool_usage

_BACKLOG_SECONDS = 30


class _Work(NamedTuple):
    task: Task
    id: str
    lease: str


def sweep(context: Context) -> str:
    backed_up = context.queue.backed_up()
    context.queue.send(Task.BATCH)  # first: after a rebuild, nothing else is ready until the batcher has run
    now = context.clock.time()
    with context.view.current() as state:
        work = list(dict.fromkeys(_unfinished(context, state, now)))
        expired = [Change(Kind.SHUN, key, shun, None) for key, shun in state.shuns.items() if shun.until <= now]
        gauges, stale = _gauges(context, state, now), awaiting_cloud(state)
    idle = [w for w, leased in zip(work, context.store.leased([w.lease for w in work]), strict=True) if not leased]
    # Work behind a backlog is probably in it. Sending it again at every sweep would bury a busy worker for good.
    queued = [w for w in idle if w.task in backed_up]
    overdue = context.store.first([f"backlog:{w.task}:{w.id}" for w in queued], _BACKLOG_SECONDS)
    idle = [w for w in idle if w.task not in backed_up] + list(compress(queued, overdue))
    # The key is the one that follow-ups take, so work that is already on its way is skipped.
    fresh = context.store.first([f"{w.task}:{w.id}" for w in idle], context.tuning.sweep_seconds / 2)
    sent: Counter[str] = Counter()
    for (task, name, _), first in zip(idle, fresh, strict=True):
        if first:
            context.queue.send(task, name)
            sent[task.name.lower()] += 1
    if stale:
        context.later(Task.REFRESH, delay=0.1)
    context.apply(expired)
    context.store.set_gauges("sweep", gauges)
    return ", ".join(f"{count} {task}" for task, count in sent.items())


def _unfinished(context: Context, state: ClusterState, now: float) -> Iterator[_Work]:
    old = now - context.tuning.sweep_seconds
    for batch in state.batches.values():
        if batch.closed < old:
            yield _Work(Task.RELAX if batch.relaxing else Task.PACK, batch.id, f"batch:{batch.id}")
    yield from (_Work(Task.ANNOUNCE, key, f"events:{key}") for key in state.records[Kind.EVENTS])
    yield from (_Work(Task.MOVE, name, f"move:{name}") for name in state.moves)
    for claim in () if context.tuning.dry_run else state.claims.values():
        if claim.unlaunched:
            if claim.created < old:
                yield _Work(Task.LAUNCH, claim.attempt.token, f"launch:{claim.attempt.token}")
        elif doomed(state, context.tuning, claim, state.node_at(claim.provider_id), now):
            yield _Work(Task.DRAIN, claim.name, f"claim:{claim.name}")
        elif needs_attention(context, state, claim):
            yield _Work(Task.BIND, claim.name, f"claim:{claim.name}")


def _gauges(context: Context, state: ClusterState, now: float) -> Tally:
    gauges, paused = Tally(), brakes.paused(state)
    for name, used in pool_usage(state).items():
        gauges.count(Metric.HOURLY_COST, name, by=used["hourlyCost"] / 1e6)
        for resource, limit in state.pools[name].limits.items():
            gauges.count(Metric.LIMIT_USED_RATIO, name, resource, by=used[resource] / limit if limit else 1)
    for claim in state.claims.values():
        gauges.count(Metric.CLAIMS, claim.pool, "Draining" if claim.leaving else claim.phase)
    for stage in Stage:
        gauges.count(Metric.PENDING_PODS, stage, by=sum(map(len, state.held_by[stage].values())))
    not_ready = sum(bool(resolved.problem) for resolved in state.resolved.values())
    gauges.count(Metric.INVALID_OBJECTS, by=len(state.records[Kind.PROBLEM]) + not_ready)
    gauges.count(Metric.SHUNNED_OFFERINGS, by=sum(shun.until > now for shun in state.shuns.values()))
    gauges.count(Metric.BRAKES, "launches", by=paused.launches)
    gauges.count(Metric.BRAKES, "disruption", by=paused.disruption)
    gauges.count(Metric.BRAKES, "dry-run", by=bool(brakes.dry_run(state, context.tuning)))
    gauges.count(Metric.LAST_SWEEP_TIMESTAMP_SECONDS, by=now)
    return gauges
