"""The report of `tidepack audit`: what a cluster costs now, and what it could cost."""

from collections.abc import Sequence
from itertools import islice

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.planning.disruption.budgets import AuditBudgets
from tidepack.planning.disruption.candidates import Candidate, PodGuards, find_candidates, pods_on
from tidepack.planning.disruption.method import Decision, ScanContext
from tidepack.planning.disruption.registry import run_methods
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.plan import Plan
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.plan import NodeReport, PlannedNode, PlanReport, describe_node, describe_plan, pod_keys
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

_MAX_MOVES = 10
_MAX_WARNINGS = 10
_REPACK_TRIES = 4


class KeptNode(NodeReport):
    kept: bool = True


class Move(Report):
    summary: str
    remove: list[str]
    launch: list[PlannedNode]
    pods_moved: int
    hourly_saving: float


class BlockedNode(Report):
    node: str
    reason: str


class AuditReport(Report):
    format: int
    nodes: int
    nodes_scanned: int
    current_cost: float
    achievable_cost: float
    lower_bound: float
    moves: list[Move]  # alternatives for the first move
    blocked: list[BlockedNode]
    target: PlanReport[KeptNode | PlannedNode]  # the whole cluster, repacked
    warnings: list[str]
    scan_seconds: float | UnsetType = UNSET  # only the command sets it


def audit(state: ClusterState, planner: Planner, now: float, thresholds: Thresholds) -> AuditReport:
    """Ages and waiting times are ignored, because they only delay the removal of a node."""
    candidates, kept = _movable_nodes(state, now, planner.policy.min_priority)
    scheduling = planner.prepare(state.snapshot(), (pod for candidate in candidates for pod in candidate.pods))
    scan = ScanContext(state, scheduling, thresholds, AuditBudgets(state, now), planner.trials, now, audit=True)
    moves = [_move(decision) for decision in islice(run_methods(scan, candidates), _MAX_MOVES)]

    repack, kept = _repack(scheduling, candidates, kept)
    lower_bound = repack.lower_bound + sum(state.state_nodes[name].price for name in kept)
    if repack.refused or repack.cost > sum(c.state_node.price for c in candidates if c.name not in kept) - 1e-9:
        kept = dict.fromkeys((c.name for c in candidates), "no cheaper layout was found") | kept
        repack = Plan()
    staying = [state_node for name, state_node in sorted(state.state_nodes.items()) if name in kept]
    target = _target(state, staying, repack, lower_bound)
    warnings = [f"Node {node.name} counts as free: {why}." for node in staying if (why := _missing_price(node))]
    return AuditReport(
        format=FORMAT,
        nodes=len(state.state_nodes),
        nodes_scanned=len(candidates),
        current_cost=round(sum(state_node.price for state_node in state.state_nodes.values()), 6),
        achievable_cost=target.hourly_cost,
        lower_bound=target.lower_bound,
        moves=moves,
        blocked=[BlockedNode(state_node.name, kept[state_node.name]) for state_node in staying],
        target=target,
        warnings=warnings[:_MAX_WARNINGS],
    )


def _movable_nodes(state: ClusterState, now: float, min_priority: int) -> tuple[list[Candidate], dict[str, str]]:
    """Returns the nodes whose pods may all be evicted, and why each other node stays."""
    candidates, kept = find_candidates(state, min_priority)
    guards = PodGuards(state.budgets.values(), now)
    for candidate in candidates:
        if blocker := guards.blocker(pods_on(state, candidate.state_node)) or _missing_price(candidate.state_node):
            kept[candidate.name] = blocker
    return [candidate for candidate in candidates if candidate.name not in kept], kept


def _missing_price(state_node: StateNode) -> str:
    if state_node.price:
        return ""
    return f"the catalog has no price for its type {state_node.labels.get(keys.INSTANCE_TYPE, '(none)')}"


def _repack(
    scheduling: SchedulingContext, candidates: Sequence[Candidate], kept: dict[str, str]
) -> tuple[Plan, dict[str, str]]:
    """Plans all movable pods afresh. Also returns `kept`, extended by each node with a pod that would be left over."""
    kept = dict(kept)
    for _ in range(_REPACK_TRIES):
        moving = [candidate for candidate in candidates if candidate.name not in kept]
        pods = [pod for candidate in moving for pod in candidate.pods]
        request = PlanRequest(pods, without=frozenset(candidate.name for candidate in moving), replacing=True)
        repack = plan(scheduling, request, relax=True)
        if not repack.refused:
            break
        node_of = {pod.uid: candidate.name for candidate in moving for pod in candidate.pods}
        for refusal in repack.refused:
            kept.setdefault(node_of[refusal.pod.uid], f"pod {refusal.pod.key} would have no node. {refusal.reason}")
    return repack, kept


def _target(
    state: ClusterState, staying: Sequence[StateNode], repack: Plan, lower_bound: float
) -> PlanReport[KeptNode | PlannedNode]:
    planned = describe_plan(repack)
    cost = round(sum(state_node.price for state_node in staying) + repack.cost, 6)
    return PlanReport(
        format=FORMAT,
        nodes=[*(_kept_node(state, state_node, repack) for state_node in staying), *planned.nodes],
        existing=[],
        unschedulable=planned.unschedulable,
        relaxed=planned.relaxed,
        hourly_cost=cost,
        lower_bound=min(round(lower_bound, 6), cost),
        warnings=planned.warnings,
    )


def _kept_node(state: ClusterState, state_node: StateNode, repack: Plan) -> KeptNode:
    own_pods = [pod for pod in pods_on(state, state_node) if pod.movable]
    return KeptNode(
        name=state_node.name,
        node_pool=state_node.pool,
        instance_type=state_node.labels.get(keys.INSTANCE_TYPE, ""),
        zone=state_node.labels.get(keys.ZONE, ""),
        capacity_type=state_node.labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND),
        hourly_price=state_node.price,
        alternatives=[],
        pods=pod_keys(own_pods + repack.existing.get(state_node.name, [])),
    )


def _move(decision: Decision) -> Move:
    proposal = decision.proposal
    return Move(
        summary=decision.summary,
        remove=[source.name for source in proposal.sources],
        launch=[replace(describe_node(node), labels=UNSET) for node in proposal.plan.nodes],
        pods_moved=len(proposal.pods),
        hourly_saving=round(proposal.saving(), 6),
    )
