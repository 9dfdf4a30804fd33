"""What a cluster costs now, and what it could: the report of `tidepack audit`."""

from collections.abc import Sequence
from itertools import islice

from tidepack.model import labels as keys
from tidepack.planning.disruption.budgets import AuditBudgets
from tidepack.planning.disruption.candidates import Candidate, PodGuards, find_candidates, pods_on
from tidepack.planning.disruption.method import ScanContext
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.disruption.registry import run_methods
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.plan import Plan
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.reports.plan import FORMAT, Json, node_report, plan_report, pod_keys
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

_MOVES_LISTED = 10
_REPACK_TRIES = 4


def audit(state: ClusterState, planner: Planner, now: float, thresholds: Thresholds) -> Json:
    """Ages and waiting times are left out: they change when a node goes, not whether."""
    surveyed, kept = find_candidates(state)
    guards, candidates = PodGuards(state.budgets.values(), now), []
    for candidate in surveyed:
        if blocker := guards.blocker(pods_on(state, candidate.state_node)) or _unpriced(candidate.state_node):
            kept[candidate.name] = blocker
        else:
            candidates.append(candidate)
    scheduling = planner.prepare(state.snapshot(), (pod for candidate in candidates for pod in candidate.pods))
    scan = ScanContext(state, scheduling, thresholds, AuditBudgets(state, now), planner.trials, now, audit=True)
    proposals = [decision.proposal for decision in islice(run_methods(scan, candidates), _MOVES_LISTED)]
    repack = _repack(scheduling, candidates, kept)
    bound = repack.lower_bound + sum(state.state_nodes[name].price for name in kept)
    if repack.refused or repack.cost > sum(c.state_node.price for c in candidates if c.name not in kept) - 1e-9:
        kept = dict.fromkeys((c.name for c in candidates), "no cheaper layout was found") | kept
        repack = Plan()

    staying = [state_node for name, state_node in sorted(state.state_nodes.items()) if name in kept]
    kept_cost = sum(state_node.price for state_node in staying)
    target = plan_report(repack)
    target["nodes"] = [_kept_node(state, state_node, repack) for state_node in staying] + target["nodes"]
    target["existing"] = []
    target["hourlyCost"] = round(kept_cost + repack.cost, 6)
    target["lowerBound"] = min(round(bound, 6), target["hourlyCost"])
    return {
        "format": FORMAT,
        "nodes": len(state.state_nodes),
        "nodesScanned": len(candidates),
        "currentCost": round(sum(state_node.price for state_node in state.state_nodes.values()), 6),
        "achievableCost": target["hourlyCost"],
        "lowerBound": target["lowerBound"],
        "moves": [_move(proposal) for proposal in proposals],
        "blocked": [{"node": state_node.name, "reason": kept[state_node.name]} for state_node in staying],
        "target": target,
        "warnings": [f"Node {h.name} counts as free: {why}." for h in staying if (why := _unpriced(h))][:10],
    }


def _unpriced(state_node: StateNode) -> str:
    return (
        ""
        if state_node.price
        else f"the catalog has no price for its type {state_node.labels.get(keys.INSTANCE_TYPE, '(none)')}"
    )


def _repack(scheduling: SchedulingContext, candidates: Sequence[Candidate], kept: dict[str, str]) -> Plan:
    """All that can move, planned afresh. A node with a pod that would be left over is added to `kept`."""
    for _ in range(_REPACK_TRIES):
        moving = [candidate for candidate in candidates if candidate.name not in kept]
        pods = [pod for candidate in moving for pod in candidate.pods]
        found = plan(
            scheduling, PlanRequest(pods, without=frozenset(c.name for c in moving), replacing=True), relax=True
        )
        if not found.refused:
            break
        homes = {pod.uid: candidate.name for candidate in moving for pod in candidate.pods}
        for pod, reason, _ in found.refused:
            kept.setdefault(homes[pod.uid], f"pod {pod.key} would have no node. {reason}")
    return found


def _kept_node(state: ClusterState, state_node: StateNode, repack: Plan) -> Json:
    own = [pod for pod in pods_on(state, state_node) if pod.movable]
    return {
        "name": state_node.name,
        "nodePool": state_node.pool,
        "instanceType": state_node.labels.get(keys.INSTANCE_TYPE, ""),
        "zone": state_node.labels.get(keys.ZONE, ""),
        "capacityType": state_node.labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND),
        "hourlyPrice": state_node.price,
        "alternatives": [],
        "pods": pod_keys(own + repack.existing.get(state_node.name, [])),
        "kept": True,
    }


def _move(proposal: Proposal) -> Json:
    return {
        "summary": str(proposal),
        "remove": [source.name for source in proposal.sources],
        "launch": [{k: v for k, v in node_report(node).items() if k != "labels"} for node in proposal.plan.nodes],
        "podsMoved": len(proposal.pods),
        "hourlySaving": round(proposal.saving(), 6),
    }
