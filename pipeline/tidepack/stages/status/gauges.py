"""The gauges that the sweep publishes."""

from collections.abc import Iterator

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.catalog import ANY
from tidepack.model.nodepools import NodePool
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.targets import pool_problem
from tidepack.stages import scope
from tidepack.stages.metrics import Metric, MetricValues
from tidepack.stages.provisioning.karpenter import rival_for, rival_pools
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.status.refresh import pool_usage
from tidepack.stages.status.target import target_nodes
from tidepack.state.cluster import ClusterState
from tidepack.state.snapshot import Snapshot

_CAUSES = ("paused", "karpenter", "catalog", "pool", "workers")
_OVERDUE_SECONDS = 60  # for a step that takes a second or less


def gauges(state: ClusterState, settings: PipelineSettings, now: float) -> MetricValues:
    found, paused = MetricValues(), state.pause
    for name, used in pool_usage(state).items():
        found.count(Metric.HOURLY_COST, name, by=used["hourlyCost"] / 1e6)
        for resource, limit in state.pools[name].stated_limits.items():
            found.count(Metric.LIMIT_USED_RATIO, name, resource, by=used[resource] / limit if limit else 1)
    for claim in state.claims.values():
        found.count(Metric.CLAIMS, claim.pool, "Draining" if claim.leaving else claim.phase)
    for stage in AssignmentPhase:
        found.count(Metric.PENDING_PODS, stage, by=sum(map(len, state.assignments_by[stage].values())))
    for key, status in state.buffer_statuses.items():
        found.count(Metric.BUFFER_CHUNKS, key, "wanted", by=status.chunks)
        found.count(Metric.BUFFER_CHUNKS, key, "ready", by=status.ready)
    not_ready = sum(bool(resolved.problem) for resolved in state.resolved.values())
    found.count(Metric.INVALID_OBJECTS, by=len(state.problems) + len(state.unreadable) + not_ready)
    found.count(
        Metric.SHUNNED_OFFERINGS,
        by=sum(unavailable.until > now for unavailable in state.unavailable_offerings.values()),
    )
    found.count(Metric.BLOCKED_NODES, by=sum(name in state.claims for name in state.timers(TimedCondition.BLOCKED)))
    found.count(Metric.STALLED_WORKLOADS, by=sum(bool(w.problem) for w in state.awaited_workloads.values()))
    stopped = set(launch_stoppers(state, settings, now))
    for cause in _CAUSES:
        found.count(Metric.LAUNCHES_STOPPED, cause, by=cause in stopped)
    found.count(Metric.BRAKES, "launches", by=paused.launches)
    found.count(Metric.BRAKES, "disruption", by=paused.disruption)
    found.count(Metric.BRAKES, "dry-run", by=settings.dry_run)
    found.count(Metric.LAST_SWEEP_TIMESTAMP_SECONDS, by=now)
    _count_target(found, state)
    return found


def _count_target(found: MetricValues, state: ClusterState) -> None:
    for pool in state.pools:
        for metric in (Metric.TARGET_NODES, Metric.TARGET_HOURLY_COST, Metric.SURPLUS_NODES):
            found.count(metric, pool, by=0)
    staying, surplus = target_nodes(state)
    for node in staying:
        found.count(Metric.TARGET_NODES, node.pool)
        found.count(Metric.TARGET_HOURLY_COST, node.pool, by=node.list_price)
    for node in surplus:
        found.count(Metric.SURPLUS_NODES, node.pool)
    if excess := state.excess:
        found.count(Metric.BOUND_HOURLY_COST, by=excess.bound)
        for cause, amount in excess.by_cause.items():
            found.count(Metric.EXCESS_HOURLY_COST, cause, by=amount)
    found.count(Metric.STEERING_REFUSALS, by=len(state.steering_refusals))


def launch_stoppers(state: ClusterState, settings: PipelineSettings, now: float) -> Iterator[str]:
    """What keeps waiting pods from getting a node, apart from the pods' own requests and rules."""
    if settings.dry_run:
        return
    overdue = now - _OVERDUE_SECONDS - settings.batch_max_seconds
    queued = (
        t
        for stage in (AssignmentPhase.WINDOW, AssignmentPhase.BATCH)
        for held in state.assignments_by[stage].values()
        for t in held.values()
    )
    if any(t.since < overdue for t in queued) or any(
        c.unlaunched and c.created < overdue for c in state.claims.values()
    ):
        yield "workers"
    refused = (state.pods.get(uid) for held in state.assignments_by[AssignmentPhase.REFUSED].values() for uid in held)
    shapes = {pod.shape.id: pod.shape for pod in refused if pod and pod.shape.priority >= settings.min_priority}
    if not shapes:
        return
    snapshot, rivals = state.snapshot(now, probing=False), rival_pools(state, settings, now)
    stopped = {pool.name for pool in snapshot.pools if _is_stopped(snapshot, pool)}
    for shape in shapes.values():
        pools = {pool.name for pool in snapshot.pools if scope.could_serve(pool, shape)}
        if pools and rival_for(rivals, shape):
            yield "karpenter"
        elif pools and state.pause.launches:
            yield "paused"
        elif not state.catalog.id:
            yield "catalog"
        elif not snapshot.pools or (pools and pools <= stopped):
            yield "pool"


def _is_stopped(snapshot: Snapshot, pool: NodePool) -> bool:
    if pool_problem(pool, snapshot):
        return True
    whole = (
        unavailable
        for unavailable in snapshot.unavailable_offerings
        if (unavailable.instance_type, unavailable.capacity_type) == (ANY, ANY)
    )
    closed = {unavailable.zone for unavailable in whole if unavailable.pool in (ANY, pool.name)}
    subnets = snapshot.resolved[pool.node_class].subnets if snapshot.resolved else ()
    return ANY in closed or {subnet.zone for subnet in subnets} <= closed
