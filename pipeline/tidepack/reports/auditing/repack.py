"""The full repack: every pod that may be evicted, planned afresh, whatever the pools' policies and budgets say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tidepack.model import labels as keys
from tidepack.model.nodepools import STATIC
from tidepack.model.pods import Pod
from tidepack.model.resources import summed
from tidepack.planning.capacity.bill_shares import offering_of
from tidepack.planning.capacity.limits import launchable, limits
from tidepack.planning.disruption.candidates import Candidate, PodGuards, find_candidates, pods_on
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.planning.headroom.disruption import with_chunks
from tidepack.planning.plan import Plan
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.reports.auditing.prices import billed, missing_price
from tidepack.reports.auditing.projection import Projection
from tidepack.reports.least_cost import least_cost
from tidepack.reports.plan import NodeReport, PlannedNode, describe_node, pod_keys

_TRIES = 4
ROUNDING = 1e-9  # $/h


class KeptNode(NodeReport):
    kept: bool = True


@dataclass(frozen=True)
class Repack:
    """The layout that results. It is valid until its projection changes."""

    projection: Projection
    movable: Sequence[Candidate]  # the nodes whose pods may all be evicted
    plan: Plan
    kept: dict[str, str]  # why each of the projection's nodes stays
    left_over: bool  # whether some node stays because no new one could take its pods
    bound: float  # from the fresh plan; it holds only if nothing is left over, and no node of today is a better buy

    @property
    def cost(self) -> float:
        return self.projection.cost_after(self.removed, self.plan.nodes)

    @property
    def list_cost(self) -> float:
        """As if nothing were committed."""
        state = self.projection.state
        return sum(billed(state, state.state_nodes[name]) for name in self.kept) + self.plan.cost

    @property
    def removed(self) -> set[str]:
        return self.projection.state.state_nodes.keys() - self.kept.keys()

    def pods_by_node(self) -> dict[str, list[Pod]]:
        state, arriving = self.projection.state, self.plan.existing
        own = {name: state.node_pods(state.state_nodes[name]).movable for name in sorted(self.kept)}
        staying = {name: [*pods, *arriving.get(name, ())] for name, pods in own.items()}
        return staying | {node.name: node.pods for node in self.plan.nodes}

    def describe_nodes(self) -> list[KeptNode | PlannedNode]:
        staying = (self._describe(name, pods) for name, pods in self.pods_by_node().items() if name in self.kept)
        return [*staying, *map(describe_node, self.plan.nodes)]

    def _describe(self, name: str, pods: list[Pod]) -> KeptNode | PlannedNode:
        if new := self.projection.launched.get(name):
            requests = summed(pod.shape.requests for pod in pods)
            return describe_node(replace(new, options=new.options[:1], pods=pods, requests=requests))
        node = self.projection.state.state_nodes[name]
        return KeptNode(
            name=name,
            node_pool=node.pool,
            instance_type=node.labels.get(keys.INSTANCE_TYPE, ""),
            zone=node.labels.get(keys.ZONE, ""),
            capacity_type=node.labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND),
            hourly_price=billed(self.projection.state, node),
            alternatives=[],
            pods=pod_keys(pods),
        )


def repack(projection: Projection) -> Repack:
    state = projection.state
    candidates, kept = find_candidates(state, projection.planner.policy.min_priority)
    guards = PodGuards(state.budgets.values(), projection.now, SurgeRules(state, projection.planner.policy))
    for candidate in candidates:
        if blocker := guards.blocker(pods_on(state, candidate.state_node)) or missing_price(candidate.state_node):
            kept[candidate.name] = blocker
        if candidate.pool.static:
            kept[candidate.name] = STATIC
    movable = [candidate for candidate in candidates if candidate.name not in kept]
    context, movable = with_chunks(state, _context(projection, movable), movable)
    fresh, stuck = _plan_afresh(context, movable)
    kept |= stuck
    bound = fresh.lower_bound + sum(billed(state, state.state_nodes[name]) for name in kept)
    removed = {candidate.name for candidate in movable} - kept.keys()
    if fresh.refused or projection.cost_after(removed, fresh.nodes) > projection.cost - ROUNDING:
        kept = dict.fromkeys((candidate.name for candidate in movable), "no cheaper layout was found") | kept
        fresh = Plan()
    return Repack(projection, movable, fresh, kept, bool(stuck), bound)


def bound_with_todays_nodes(first: Repack) -> float:
    """A weaker bound that always holds: the movable pods may use any part of any node, of today or for sale."""
    state, movable = first.projection.state, {candidate.name for candidate in first.movable}
    fixed = [node for name, node in state.state_nodes.items() if name not in movable]
    requests = summed(candidate.requests for candidate in first.movable)
    for resource in requests:
        free = (node.allocatable.get(resource, 0) - node.used.get(resource, 0) for node in fixed if node.usable)
        requests[resource] -= sum(max(amount, 0) for amount in free)
    context = _context(first.projection, first.movable)
    for_sale = context.available
    for limit in limits(context, movable):  # one at a time, since each is as long as the offerings of all pools
        for_sale = for_sale & launchable(context, [limit])
    existing = [candidate.state_node for candidate in first.movable]
    return sum(billed(state, node) for node in fixed) + least_cost(requests, context.offerings, for_sale, existing)


def bound_with_commitments(first: Repack, list_bound: float) -> float:
    """They are paid in any case, and at best each covers the nodes on which it goes furthest."""
    state, context = first.projection.state, _context(first.projection, first.movable)
    offerings = context.offerings
    on_demand = offerings.by_target(target.capacity_type == keys.ON_DEMAND for target in offerings.targets)
    prices = {
        (offerings.type_of(row).name, offerings.target_of(row).zone, float(offerings.price[row]))
        for row in on_demand.nonzero()[0].tolist()
    }
    running = (offering_of(node, billed(state, node)) for node in state.state_nodes.values())
    prices |= {(o.instance_type, o.zone, o.price) for o in running if o.instance_type in state.types}
    covered = 0.0
    for found in state.commitments:
        yields = (price / rate for name, zone, price in prices if (rate := found.rate(state.types[name], zone)))
        covered += found.amount * max(yields, default=0)
    return sum(found.hourly_cost for found in state.commitments) + max(list_bound - covered, 0)


def _context(projection: Projection, movable: Sequence[Candidate]) -> SchedulingContext:
    pods = (pod for candidate in movable for pod in candidate.pods)
    return projection.planner.prepare(projection.state.snapshot(), pods)


def _plan_afresh(context: SchedulingContext, movable: Sequence[Candidate]) -> tuple[Plan, dict[str, str]]:
    """Also returns the nodes that must stay, as one of their pods would be left over, with the reason for each."""
    stuck: dict[str, str] = {}
    for _ in range(_TRIES):
        moving = [candidate for candidate in movable if candidate.name not in stuck]
        pods = [pod for candidate in moving for pod in candidate.pods]
        request = PlanRequest(pods, without=frozenset(candidate.name for candidate in moving), replacing=True)
        fresh = plan(context, request, relax=True)
        if not fresh.refused:
            break
        node_of = {pod.uid: candidate.name for candidate in moving for pod in candidate.pods}
        for refusal in fresh.refused:
            stuck.setdefault(node_of[refusal.pod.uid], f"pod {refusal.pod.key} would have no node. {refusal.reason}")
    return fresh, stuck
