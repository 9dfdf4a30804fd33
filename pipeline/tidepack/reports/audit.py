"""The report of `tidepack audit`: what a cluster costs now, what tidepack would make of it, and what is possible."""

from itertools import islice

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.planning.disruption.method import Decision
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.auditing.blockers import holding_nodes, restricting_moves
from tidepack.reports.auditing.held_back import BlockerReport, held_back, lifted
from tidepack.reports.auditing.prices import price_warnings
from tidepack.reports.auditing.projection import OutOfTime, Projection
from tidepack.reports.auditing.repack import (
    ROUNDING,
    KeptNode,
    Repack,
    bound_with_commitments,
    bound_with_todays_nodes,
    repack,
)
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.billing import Billing
from tidepack.reports.buffers import shortfalls
from tidepack.reports.plan import PlannedNode, PlanReport, describe_node, describe_plan, on_one_node, plan_warnings
from tidepack.state.cluster import ClusterState

_MAX_MOVES = 10


class Move(Report):
    summary: str
    remove: list[str]
    launch: list[PlannedNode]
    pods_moved: int
    hourly_saving: float
    reason: str


class BlockedNode(Report):
    node: str
    reason: str


class Reachable(Report):
    """The way to `reachable_cost`."""

    nodes: int
    moves: int
    evictions: int
    cut_short: bool  # the moves had not come to an end, so tidepack would go further


class AuditBilling(Report):
    current: Billing
    reachable: Billing
    achievable: Billing


class AuditReport(Report):
    format: int
    nodes: int
    nodes_scanned: int
    current_cost: float
    reachable_cost: float  # where the pipeline's moves end, with these pools and settings
    achievable_cost: float  # after a full repack
    lower_bound: float
    reachable: Reachable
    moves: list[Move]  # alternatives for the first move
    blockers: list[BlockerReport]
    blocked: list[BlockedNode]
    target: PlanReport[KeptNode | PlannedNode]  # the whole cluster, repacked
    warnings: list[str]
    billing: AuditBilling | UnsetType = UNSET
    scan_seconds: float | UnsetType = UNSET  # only the command sets it


def audit(
    state: ClusterState, planner: Planner, now: float, thresholds: Thresholds, out_of_time: OutOfTime = lambda: False
) -> AuditReport:
    """`state` is not changed. Once `out_of_time` is true, no further move is simulated."""
    today = Projection.of(state, planner, thresholds, now)
    fresh, rest = repack(today), today.copy()
    decisions = list(islice(rest.decisions(), _MAX_MOVES))
    moves = [_move(rest, decision) for decision in decisions]
    if first := rest.first_of(iter(decisions)):
        rest.apply(first)
    rest.run(out_of_time)

    best = _best_repack(fresh, rest, out_of_time)
    bound = fresh.bound
    if fresh.left_over or bound > best.list_cost + ROUNDING:
        bound = bound_with_todays_nodes(fresh)
    if today.state.commitments:
        bound = bound_with_commitments(fresh, bound)
    target = _target(state, best, bound)
    staying = {name: reason for name, reason in sorted(best.kept.items()) if name in state.state_nodes}
    blockers = held_back(rest, best.cost, out_of_time)
    return AuditReport(
        format=FORMAT,
        nodes=len(state.state_nodes),
        nodes_scanned=len(fresh.movable),
        current_cost=round(today.cost, 6),
        reachable_cost=round(rest.cost, 6),
        achievable_cost=target.hourly_cost,
        lower_bound=target.lower_bound,
        reachable=Reachable(len(rest.state.state_nodes), rest.moves, rest.evictions, cut_short=not rest.at_rest),
        # Of nodes that could each take the others' pods, one must stay. A move that removes that one would confuse.
        moves=[move for move in moves if staying.keys().isdisjoint(move.remove)],
        blockers=blockers,
        blocked=[BlockedNode(name, reason) for name, reason in staying.items()],
        target=target,
        warnings=[*_warnings(state, rest, out_of_time()), *target.warnings],
        billing=_billing(today, rest, best),
    )


def _billing(today: Projection, rest: Projection, best: Repack) -> AuditBilling | UnsetType:
    current, reachable = today.billing(), rest.billing()
    achievable = best.projection.billing(best.removed, best.plan.nodes)
    return AuditBilling(current, reachable, achievable) if current and reachable and achievable else UNSET


def _best_repack(fresh: Repack, rest: Projection, out_of_time: OutOfTime) -> Repack:
    """A fresh plan only buys. Where today's nodes cannot be bought, or are a better buy, the moves get further."""
    contradicted = fresh.cost > rest.cost + ROUNDING or not fresh.kept.keys() <= rest.state.state_nodes.keys()
    if fresh.left_over and rest.at_rest:
        pacing = [blocker for blocker in (*holding_nodes(rest), *restricting_moves(rest)) if blocker.pacing]
        rest = lifted(rest, pacing, out_of_time)
    if not contradicted and not (fresh.left_over and rest.moves):
        return fresh
    later = repack(rest)
    return later if contradicted or later.cost < fresh.cost - ROUNDING else fresh


def _target(state: ClusterState, best: Repack, bound: float) -> PlanReport[KeptNode | PlannedNode]:
    planned, cost, layout = describe_plan(best.plan), round(best.cost, 6), best.pods_by_node()
    # Two replicas on one node are worth a warning only if the repack is what brings them together.
    together_today = on_one_node(state.node_pods(node).movable for node in state.state_nodes.values())
    on_kept_node = on_one_node(pods for name, pods in layout.items() if name in state.state_nodes)
    together = [
        workload
        for workload, replicas in on_one_node(layout.values()).items()
        if (replicas >= 2 and workload not in together_today) or (replicas >= 3 and workload not in on_kept_node)
    ]
    return PlanReport(
        format=FORMAT,
        nodes=best.describe_nodes(),
        existing=[],
        unschedulable=planned.unschedulable,
        relaxed=planned.relaxed,
        hourly_cost=cost,
        hourly_credit_cost=planned.hourly_credit_cost,
        lower_bound=min(round(bound, 6), cost),
        warnings=plan_warnings(best.plan, together),
    )


def _warnings(state: ClusterState, rest: Projection, late: bool) -> list[str]:
    warnings = list(price_warnings(state))
    warnings += shortfalls(state, rest.planner)
    if not rest.at_rest:
        warnings.append(
            f"The simulation was cut short after {counted(rest.moves, 'move')}, so tidepack may reach less than "
            f"${rest.cost:,.2f}/h, and the blockers' savings are estimates. --max-seconds gives it more time."
        )
    elif late:
        warnings.append("Time ran out while blockers were tried, so some are estimated or missing; see --max-seconds.")
    if pending := sum(map(len, state.pending.values())):
        warnings.append(f"No figure includes the room for {counted(pending, 'pending pod')}.")
    return warnings


def _move(projection: Projection, decision: Decision) -> Move:
    proposal = decision.proposal
    after = projection.cost_after({source.name for source in proposal.sources}, proposal.plan.nodes)
    saving = projection.cost - after + proposal.current_credit_cost - proposal.plan.credit_cost
    return Move(
        summary=decision.summary,
        remove=[source.name for source in proposal.sources],
        launch=[replace(describe_node(node), labels=UNSET) for node in proposal.plan.nodes],
        pods_moved=len(proposal.pods),
        hourly_saving=round(saving, 6) + 0.0,
        reason=decision.reason,
    )
