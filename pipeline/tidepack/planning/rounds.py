"""One round of planning: place, pack, and keep within the limits."""

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tidepack.model.pods import Pod
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.launch_options import Draft, assign_pods, draft_nodes
from tidepack.planning.capacity.limits import ACCOUNT, Limit, limits, terms_within
from tidepack.planning.capacity.purchasing import Order, cost_bounds, order_nodes
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.capacity.similarity import Balancer
from tidepack.planning.capacity.supply import RoundSupply
from tidepack.planning.capacity.terms import NODE_TIE_BREAK, OfferingTerms
from tidepack.planning.plan import NewNode, Plan, Refusal
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition
from tidepack.planning.scheduling.placement import Placement
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass, collapse
from tidepack.planning.scheduling.reasons import reason
from tidepack.planning.scheduling.tenant_packing import by_tenant

_SCARCITY_WEIGHT = 20  # how many times more than money a limited resource counts, once its limit binds
_QUICK_TENANT = 100  # pods; a tenant with no more skips the searches for the last few percent


class SpreadDomains(NamedTuple):
    """The domains over which a topology spread was counted."""

    partition: Partition
    domains: tuple[int, ...]


class RoundResult(NamedTuple):
    plan: Plan
    # A limit kept these out of this round; another pool or a smaller node may still take them.
    deferred: Sequence[Pod] = ()
    # The UIDs of refused pods whose topology rules may be met once other pods are placed.
    waiting: Collection[str] = ()
    spread_domains: Sequence[SpreadDomains] = ()
    # If there are any, the round is void: these must relax before pods of lower priority use up a limit.
    must_relax: Sequence[Pod] = ()


class _Attempt(NamedTuple):
    placement: Placement
    order: Order
    drafts: list[Draft]
    exceeded: list[Limit]


def plan_round(context: SchedulingContext, request: PlanRequest) -> RoundResult:
    pod_classes, hopeless = collapse(context, request)
    wanted = {pod_class: len(pod_class.pods) for pod_class in pod_classes}
    plan = Plan(refused=[Refusal(pod, hopeless[pod.uid]) for pod in request.pods if pod.uid in hopeless])
    supply = RoundSupply(context, request, pod_classes)
    request = supply.request
    if not request.launch:
        placement = Placement(context, None, request, wanted, {})
        unplaced = _fill_plan(plan, _Attempt(placement, Order([], [], False), [], []), pod_classes)
        for pod_class, pods in unplaced.items():
            plan.refused += [Refusal(pod, "No other node has room for it.", pod_class.can_relax) for pod in pods]
        return RoundResult(plan, waiting=_waiting(placement, unplaced))
    in_force = [*limits(context, request.without if request.replacing else ()), *supply.limits]
    terms = terms_within(context, in_force)
    launchable = terms.launchable if request.last_resort else terms.launchable & ~context.offerings.last_resort
    selector = context.offering_selector(launchable)
    buyer = _Buyer(context, terms, selector, request, in_force, supply)
    attempt = buyer.attempt(wanted, buyer.packing_cost(), thorough=request.thorough)
    if in_force and not request.stepwise and (must_relax := _must_relax_first(attempt.placement)):
        return RoundResult(plan, must_relax=must_relax)
    limited = bool(attempt.exceeded)
    if limited:
        attempt = buyer.within_limits(wanted, attempt)
    placement, unplaced = attempt.placement, _fill_plan(plan, attempt, pod_classes)
    if request.thorough and not request.stepwise:
        bought = _pods_on_new_nodes(placement)
        plan.lower_bound, plan.billed_bound = cost_bounds(context.offerings, bought, supply.prepaid)
    spread_domains = _spread_domains(placement, wanted)
    if limited and (plan.nodes or plan.existing):
        deferred = [pod for pods in unplaced.values() for pod in pods]
        return RoundResult(plan, deferred=deferred, spread_domains=spread_domains)
    for pod_class, pods in unplaced.items():
        obstacles = placement.obstacles.get(pod_class, ())
        lacking = placement.short_of_volumes.get(pod_class)
        why = reason(context, selector, in_force, pod_class, obstacles, lacking) if request.last_resort else ""
        plan.refused += [Refusal(pod, why, pod_class.can_relax) for pod in pods]
    return RoundResult(plan, waiting=_waiting(placement, unplaced), spread_domains=spread_domains)


def name_nodes(nodes: Iterable[NewNode], used: Counter[str], existing: Container[str]) -> None:
    """`used` counts the names that each pool has given out in earlier rounds."""
    for node in nodes:
        while not node.name or node.name in existing:
            used[node.target.pool.name] += 1
            node.name = f"{node.target.pool.name}-{used[node.target.pool.name]}"


def _pods_on_new_nodes(placement: Placement) -> Counter[PodClass]:
    pods: Counter[PodClass] = Counter()
    for colocated in placement.on_new_nodes:
        for pod_class, count in colocated.members:
            pods[pod_class] += count * colocated.count
    return pods


def _must_relax_first(placement: Placement) -> list[Pod]:
    """The unplaced pods that can drop a preference, and that outrank some pod which got a new node."""
    lowest = min((pod_class.shape.priority for pod_class in _pods_on_new_nodes(placement)), default=math.inf)
    return [
        pod
        for pod_class, left in placement.left.items()
        if left and pod_class.can_relax and pod_class.shape.priority > lowest
        for pod in pod_class.pods[-left:]
    ]


def _waiting(placement: Placement, unplaced: Mapping[PodClass, list[Pod]]) -> set[str]:
    return {
        pod.uid
        for pod_class, pods in unplaced.items()
        if not pod_class.can_relax and (pod_class in placement.obstacles or pod_class.rules.groups())
        for pod in pods
    }


def _spread_domains(placement: Placement, wanted: Mapping[PodClass, int]) -> list[SpreadDomains]:
    placed = (pod_class for pod_class, left in placement.left.items() if left < wanted[pod_class])
    found = {
        SpreadDomains(rule.group.partition, tuple(domains)): None
        for pod_class in placed
        for rule, domains in zip(pod_class.rules.spreads, placement.topology.domains(pod_class), strict=True)
    }
    return list(found)


def _fill_plan(plan: Plan, attempt: _Attempt, pod_classes: Sequence[PodClass]) -> dict[PodClass, list[Pod]]:
    """Turns the attempt's counts into named pods in the plan, and returns the pods that it did not place."""
    pods = {pod_class: iter(pod_class.pods) for pod_class in pod_classes}
    state_nodes = attempt.placement.context.table.state_nodes
    for (pod_class, node_index), count in attempt.placement.on_existing.items():
        plan.existing.setdefault(state_nodes[node_index].name, []).extend(islice(pods[pod_class], count))
    assign_pods(attempt.order.items, attempt.drafts, pods)
    plan.nodes, plan.solver_failed = [draft.node for draft in attempt.drafts], attempt.order.solver_failed
    unplaced = {pod_class: rest for pod_class in pod_classes if (rest := list(pods[pod_class]))}
    for pod_class in pod_classes:
        if pod_class.shape is not pod_class.pods[0].shape:  # volumes or preferences changed it
            placed = [pod.uid for pod in pod_class.pods[: len(pod_class.pods) - len(unplaced.get(pod_class, ()))]]
            plan.shapes.update(dict.fromkeys(placed, pod_class.shape))
            if pod_class.dropped:
                plan.relaxed.update(dict.fromkeys(placed, pod_class.dropped))
    return unplaced


@dataclass
class _Buyer:
    """Places and packs the pods of one round, as often as it takes to keep within the limits."""

    context: SchedulingContext
    terms: OfferingTerms
    selector: OfferingSelector
    request: PlanRequest
    limits: list[Limit]
    supply: RoundSupply

    def packing_cost(self, scarce: Sequence[Limit] = ()) -> Floats:
        """What the packer minimises. Under a limit that binds, placing more pods comes before saving money."""
        cost = self.terms.cost + NODE_TIE_BREAK
        for limit in scarce:
            counted = limit.cost > 0
            price_per_unit = self.terms.price[counted].mean() / limit.cost[counted].mean()
            cost = cost + _SCARCITY_WEIGHT * limit.cost * price_per_unit
        return cost

    def attempt(self, wanted: Mapping[PodClass, int], cost: Floats, *, thorough: bool) -> _Attempt:
        context, expected = self.context, list(self.request.expected)
        partitions = {rule.group.partition for pod_class in wanted for rule in pod_class.rules.spreads}
        domains = {partition: set(partition.of_offering[expected].tolist()) - {NO_DOMAIN} for partition in partitions}
        placement = Placement(context, self.selector, self.request, wanted, domains)
        by_lifetime = context.policy.size_for_lifetimes
        together, tenants = by_tenant(placement.on_new_nodes, placement.topology.tenants)
        offerings, prepaid = context.offerings, self.supply.prepaid
        order = order_nodes(offerings, together, cost, prepaid, thorough=thorough, by_lifetime=by_lifetime)
        for own in tenants:
            searching = thorough and sum(colocated.count for colocated in own) > _QUICK_TENANT
            left = prepaid and prepaid.after(order.loads)
            order = _joined(order, order_nodes(offerings, own, cost, left, thorough=searching, by_lifetime=by_lifetime))
        drafts = []
        if order.loads:
            balancer = Balancer(context, self.request.without)
            drafts = draft_nodes(self.selector, self.terms, order, balancer, self.limits)
        exceeded = self.supply.exceeded([draft.node for draft in drafts], self.limits, wanted, placement)
        return _Attempt(placement, order, drafts, exceeded)

    def within_limits(self, wanted: Mapping[PodClass, int], first: _Attempt) -> _Attempt:
        """Places the most pods, by priority, that the limits allow.

        It bisects on the number of pods, since the first pods of the placement order can be scheduled without the rest.
        """
        cost, scarce = self.packing_cost(first.exceeded), {limit.key for limit in first.exceeded}
        if not (frugal := self.attempt(wanted, cost, thorough=self.request.thorough)).exceeded:
            if any(limit.cost[draft.node.options[0]] for limit in first.exceeded for draft in frugal.drafts):
                return frugal
            # Every pod went to another pool, but the cheaper pool should first be filled to its limit.
            cost = self.packing_cost()
        elif more := [limit for limit in frugal.exceeded if limit.pool == ACCOUNT and limit.key not in scarce]:
            # The pods went to another subnet or quota, which is short too.
            return self.within_limits(wanted, first._replace(exceeded=first.exceeded + more))
        counted = sum(limit.cost for limit in self.limits) > 0
        limited = {
            pod_class
            for colocated in first.placement.on_new_nodes
            if (colocated.purchase.offering_set.bits & counted).any()
            for pod_class, _ in colocated.members
        }
        low, high, best = 0, sum(wanted[pod_class] for pod_class in limited), None
        # A step brings no more pods than the limits could ever hold, so its search starts near the top.
        stride = 1 if self.request.stepwise else high
        while high - low > 1 + low // 100:  # the next round places the last percent
            middle, stride = max((low + high) // 2, high - stride), 2 * stride
            attempt = self.attempt(_first_pods(wanted, limited, middle), cost, thorough=False)
            if attempt.exceeded:
                high = middle
            else:
                low, best = middle, attempt
        if best is not None and (best.drafts or best.placement.on_existing):
            return best
        # The first class cannot start within the limits. It must not hold the others up.
        blocked = next(pod_class for pod_class in wanted if pod_class in limited)
        rest = {pod_class: count for pod_class, count in wanted.items() if pod_class is not blocked}
        attempt = self.attempt(rest, self.packing_cost(), thorough=False)
        return self.within_limits(rest, attempt) if attempt.exceeded else attempt


def _joined(order: Order, more: Order) -> Order:
    loads = [load._replace(items=tuple((len(order.items) + i, n) for i, n in load.items)) for load in more.loads]
    failed = order.solver_failed or more.solver_failed
    return order._replace(items=order.items + more.items, loads=order.loads + loads, solver_failed=failed)


def _first_pods(wanted: Mapping[PodClass, int], limited: set[PodClass], pods: int) -> dict[PodClass, int]:
    """Keeps only the first `pods` pods of the limited classes, and all pods of the others."""
    kept = {}
    for pod_class, count in wanted.items():
        if pod_class in limited:
            count = min(count, pods)
            pods -= count
        if count:
            kept[pod_class] = count
    return kept
