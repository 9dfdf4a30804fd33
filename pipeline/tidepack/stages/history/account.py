"""Adds the time since its last run to the bill, and the nodes launched in that time to the history."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tidepack.model.base import InputError
from tidepack.model.commitment_usage import NO_USAGE, CommitmentUsage
from tidepack.model.history import (
    FORMAT,
    HOUR,
    RESOLUTIONS,
    RESTARTS,
    Action,
    BillPeriod,
    HistoryEntry,
    PoolUsage,
    by_pool,
)
from tidepack.model.resources import CPU, MEMORY, summed
from tidepack.planning.capacity.bill_shares import bill_share, offering_of
from tidepack.planning.capacity.overlays import at_list_prices
from tidepack.planning.disruption.excess import unit_prices
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.stages.context import Context
from tidepack.stages.history.baseline import GIB, read_baseline
from tidepack.stages.history.entries import launch_entry
from tidepack.stages.metrics import Metric, MetricValues
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

# The bill stays this far behind, so that the launches and entries of its last moments have arrived.
_LAG_SECONDS = 5
_LATE_LAUNCH_SECONDS = 60  # a launch that reaches the mirror later still is recorded when its node ends
_NO_POOL = "(others)"  # for restarts on nodes that are not ours, as in a migration; no pool can have this name


class _Lifetime(NamedTuple):
    pool: str
    price: float
    start: float
    end: float


def account(context: Context) -> str:
    """It takes no lease: the bill is extended by compare-and-set on its end, so no second is counted twice."""
    history = context.store.history
    billed = history.bill_end()
    with context.view.current() as state:
        now = context.clock.time()
        nodes = [node for node in state.state_nodes.values() if node.claim and node.claim.launched]
        claims = [node.claim for node in nodes if node.claim]
        launches = [launch_entry(state, c) for c in claims if c.launched > (billed or 0) - _LATE_LAUNCH_SECONDS]
        lifetimes = {
            n.name: _Lifetime(n.pool, n.list_price, c.launched, now) for n, c in zip(nodes, claims, strict=True)
        }
        hourly = _hourly_load(context, state, nodes, now)
        gauges = _gauges(state, hourly)
        commitments = _hourly_commitments(state, nodes, now)
    context.record_history(launches)
    context.store.set_gauges("account", gauges)
    end = now - _LAG_SECONDS
    start = end - 1 if billed is None else billed
    if end <= start:
        return ""
    # Read after the NodeClaims: one that was no longer among them has its entry by now.
    entries = list(history.entries(start, context.clock.time()))
    lifetimes |= {
        e.claim: _Lifetime(e.pool, e.price, e.launched, e.time) for e in entries if e.action == Action.TERMINATED
    }
    load = {pool: usage.scaled((end - start) / HOUR) for pool, usage in hourly.items()}
    usage = by_pool((load, *_costs(lifetimes, start, end), *_restarts(entries, end)))
    committed = NO_USAGE + commitments.scaled((end - start) / HOUR)
    period, last = BillPeriod(start, end, usage, FORMAT, committed), history.last_periods()
    if history.extend_bill(billed, {r: r.merged(last.get(r), period) for r in RESOLUTIONS}):
        for pool, used in usage.items():
            context.metrics.count(Metric.SPENT_DOLLARS, pool, by=used.cost)
            for reason, count in used.restarts.items():
                context.metrics.count(Metric.POD_RESTARTS, pool, reason, by=count)
    return ""


def _hourly_load(context: Context, state: ClusterState, nodes: Sequence[StateNode], now: float) -> dict[str, PoolUsage]:
    """The requests of each pool's running pods, and their bound, were they to stay as they are for an hour."""
    pools = defaultdict[str, list[StateNode]](list)
    for node in nodes:
        pools[node.pool].append(node)
    pods = [pod for node in nodes for pod in state.node_pods(node).movable]
    scheduling = context.planner.prepare(state.snapshot(now), pods) if pods and state.catalog.id else None
    if scheduling and state.overlays.pricing:  # the bill is at EC2's prices, so its bound must be too
        scheduling = SchedulingContext(scheduling.snapshot, at_list_prices(scheduling.offerings), scheduling.policy)
    found = {}
    for pool, own in pools.items():
        requests = summed(state.node_pods(node).requests for node in own)
        prices = unit_prices(scheduling, pool, requests) if scheduling else {}
        bound = sum(price * requests[resource] for resource, price in prices.items())
        cpu, memory = requests.get(CPU, 0) / 1000, requests.get(MEMORY, 0) / GIB
        found[pool] = PoolUsage(bound=bound, cpu_hours=cpu, memory_hours=memory)
    return found


def _hourly_commitments(state: ClusterState, nodes: Sequence[StateNode], now: float) -> CommitmentUsage:
    if not (commitments := state.commitments_at(now)):
        return NO_USAGE
    others = [offering_of(node) for node in state.state_nodes.values() if not node.claim]
    share = bill_share(map(offering_of, nodes), others, commitments, state.catalog)
    return CommitmentUsage(share.listed - share.uncovered, share.committed, share.unused)


def _gauges(state: ClusterState, hourly: Mapping[str, PoolUsage]) -> MetricValues:
    gauges = MetricValues()
    for name, pool in state.pools.items():
        usage = hourly.get(name, PoolUsage())
        gauges.count(Metric.POOL_BOUND_HOURLY_COST, name, by=usage.bound)
        if pool.baseline:
            with suppress(InputError):  # `tidepack savings` says what is wrong with it
                gauges.count(Metric.BASELINE_HOURLY_COST, name, by=read_baseline(pool.baseline).cost_of(usage))
    return gauges


def _costs(lifetimes: Mapping[str, _Lifetime], start: float, end: float) -> Iterator[dict[str, PoolUsage]]:
    for node in lifetimes.values():
        if (hours := (min(node.end, end) - max(node.start, start)) / HOUR) > 0:
            yield {node.pool: PoolUsage(cost=node.price * hours, node_hours=hours)}


def _restarts(entries: Sequence[HistoryEntry], end: float) -> Iterator[dict[str, PoolUsage]]:
    for entry in entries:
        if entry.action in RESTARTS and entry.time <= end:
            yield {entry.pool or _NO_POOL: PoolUsage(restarts={entry.reason: 1})}
