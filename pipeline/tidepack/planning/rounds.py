"""One round of planning: place, pack, and keep within the limits."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidepack.model.pods import Pod
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.launch_options import Draft, assign_pods, draft_nodes, excess
from tidepack.planning.capacity.limits import Limit, limits, terms_within
from tidepack.planning.capacity.purchasing import Order, cost_bound, order_nodes
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.capacity.similarity import Balancer
from tidepack.planning.capacity.terms import OfferingTerms
from tidepack.planning.plan import Plan, Refusal
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition
from tidepack.planning.scheduling.placement import Placement
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass, collapse
from tidepack.planning.scheduling.reasons import reason

NODE_RELUCTANCE = 0.001  # $/h added to each node while packing, so that near ties go to fewer nodes


class Outcome(NamedTuple):
    plan: Plan
    # A limit kept these out of this round; another pool or a smaller node may still take them.
    deferred: Sequence[Pod] = ()
    # UIDs of refused pods that other pods stood in the way of, or could still help.
    waiting: Collection[str] = ()
    # The domains over which the placed pods were spread.
    spread_domains: Sequence[tuple[Partition, list[int]]] = ()
    # If there are any, the round is void: these must relax before pods of lower priority use up a limit.
    must_relax: Sequence[Pod] = ()


class _Attempt(NamedTuple):
    placement: Placement
    order: Order
    drafts: list[Draft]
    passed: list[Limit]


def plan_round(context: SchedulingContext, request: PlanRequest) -> Outcome:
    pod_classes, hopeless = collapse(context, request)
    wanted = {pod_class: len(pod_class.pods) for pod_class in pod_classes}
    plan = Plan(refused=[Refusal(pod, hopeless[pod.uid]) for pod in request.pods if pod.uid in hopeless])
    if not request.launch:
        placement = Placement(context, None, request, wanted, {})
        left = _hand_out(context, plan, _Attempt(placement, Order([], [], False), [], []), pod_classes)
        plan.refused += [Refusal(pod, "No other node has room for it.", d.can_relax) for d in left for pod in left[d]]
        return Outcome(plan, [], _waiting(placement, left))
    in_force = list(limits(context, request.without if request.replacing else ()))
    terms = terms_within(context, in_force)
    selector = OfferingSelector(context.offerings, terms.launchable, context.policy.min_spot_types)
    buyer = _Buyer(context, terms, selector, request, in_force)
    attempt = buyer.attempt(wanted, buyer.price(), thorough=request.thorough)
    if in_force and (must_relax := _must_relax_first(attempt.placement)):
        return Outcome(plan, must_relax=must_relax)
    rationed = bool(attempt.passed)
    if rationed:
        attempt = buyer.ration(wanted, attempt)
    left = _hand_out(context, plan, attempt, pod_classes)
    if request.thorough:
        bought: Counter[PodClass] = Counter()
        for colocated in attempt.placement.colocations.filled() if attempt.placement.colocations else ():
            for pod_class, count in colocated.members:
                bought[pod_class] += count * colocated.count
        plan.lower_bound = cost_bound(context.offerings, bought)
    spread_domains = _spread_domains(attempt.placement, wanted)
    if rationed and (plan.nodes or plan.existing):
        return Outcome(plan, [pod for pods in left.values() for pod in pods], spread_domains=spread_domains)
    for pod_class, pods in left.items():
        why = reason(context, selector, in_force, pod_class, attempt.placement.obstacles.get(pod_class, ()))
        plan.refused += [Refusal(pod, why, pod_class.can_relax) for pod in pods]
    return Outcome(plan, [], _waiting(attempt.placement, left), spread_domains)


def _must_relax_first(placement: Placement) -> list[Pod]:
    colocations = placement.colocations.filled() if placement.colocations else []
    lowest = min(
        (pod_class.shape.priority for colocated in colocations for pod_class, _ in colocated.members), default=math.inf
    )
    stuck = ((d, left) for d, left in placement.left.items() if left and d.can_relax and d.shape.priority > lowest)
    return [pod for pod_class, left in stuck for pod in pod_class.pods[-left:]]


def _waiting(placement: Placement, left: Mapping[PodClass, list[Pod]]) -> set[str]:
    tied = (d for d in left if not d.can_relax and (d in placement.obstacles or d.rules.groups()))
    return {pod.uid for pod_class in tied for pod in left[pod_class]}


def _hand_out(
    context: SchedulingContext, plan: Plan, attempt: _Attempt, pod_classes: Sequence[PodClass]
) -> dict[PodClass, list[Pod]]:
    """Writes the attempt into the plan, and returns the pods that it did not place."""
    pods = {pod_class: iter(pod_class.pods) for pod_class in pod_classes}
    for (pod_class, state_node), count in attempt.placement.on_existing.items():
        plan.existing.setdefault(context.table.state_nodes[state_node].name, []).extend(
            next(pods[pod_class]) for _ in range(count)
        )
    assign_pods(attempt.order.items, attempt.drafts, pods)
    plan.nodes, plan.solver_failed = [draft.node for draft in attempt.drafts], attempt.order.solver_failed
    left = {pod_class: rest for pod_class in pod_classes if (rest := list(pods[pod_class]))}
    for pod_class in pod_classes:
        if pod_class.shape is not pod_class.pods[0].shape:
            placed = [pod.uid for pod in pod_class.pods[: len(pod_class.pods) - len(left.get(pod_class, ()))]]
            plan.shapes.update(dict.fromkeys(placed, pod_class.shape))
            plan.relaxed.update(dict.fromkeys(placed if pod_class.dropped else (), pod_class.dropped))
    return left


@dataclass
class _Buyer:
    context: SchedulingContext
    terms: OfferingTerms
    selector: OfferingSelector
    request: PlanRequest
    limits: list[Limit]

    def price(self, scarce: Sequence[Limit] = ()) -> Floats:
        """A scarce resource outweighs money: under a limit, placing more pods comes first."""
        price = self.terms.cost + NODE_RELUCTANCE
        for limit in scarce:
            counted = limit.cost > 0
            price = price + 20 * limit.cost * (self.terms.price[counted].mean() / limit.cost[counted].mean())
        return price

    def attempt(self, wanted: Mapping[PodClass, int], price: Floats, *, thorough: bool) -> _Attempt:
        context, expected = self.context, list(self.request.expected)
        partitions = {rule.group.partition for pod_class in wanted for rule in pod_class.rules.spreads}
        more = {partition: set(partition.of_offering[expected].tolist()) - {NO_DOMAIN} for partition in partitions}
        placement = Placement(context, self.selector, self.request, wanted, more)
        colocations = placement.colocations.filled() if placement.colocations else []
        order = order_nodes(context.offerings, colocations, price, thorough=thorough)
        drafts = (
            draft_nodes(self.selector, self.terms.cost, order, Balancer(context, self.request.without), self.limits)
            if colocations
            else []
        )
        return _Attempt(placement, order, drafts, excess(context.offerings, [d.node for d in drafts], self.limits))

    def ration(self, wanted: Mapping[PodClass, int], first: _Attempt) -> _Attempt:
        """The most pods, by priority, that the limits allow. Any first part of that order can be scheduled."""
        price = self.price(first.passed)
        if not (best := self.attempt(wanted, price, thorough=self.request.thorough)).passed:
            if any(limit.cost[draft.node.options[0]] for limit in first.passed for draft in best.drafts):
                return best
            price = self.price()  # all fled to another pool, but the cheaper one should first be filled to its limit
        charged = sum(limit.cost for limit in self.limits) > 0
        colocations = first.placement.colocations.filled() if first.placement.colocations else []
        limited = {d for p in colocations if (p.purchase.offering_set.bits & charged).any() for d, _ in p.members}
        low, high, fits = 0, sum(wanted[pod_class] for pod_class in limited), None
        while high - low > 1 + low // 100:  # the next round takes up the last percent
            middle = (low + high) // 2
            attempt = self.attempt(_first(wanted, limited, middle), price, thorough=False)
            low, high, fits = (low, middle, fits) if attempt.passed else (middle, high, attempt)
        if fits is None or not (fits.drafts or fits.placement.on_existing):
            # The first class cannot start within the limits. It must not hold the others up.
            blocked = next(pod_class for pod_class in wanted if pod_class in limited)
            rest = {pod_class: count for pod_class, count in wanted.items() if pod_class is not blocked}
            attempt = self.attempt(rest, self.price(), thorough=False)
            return self.ration(rest, attempt) if attempt.passed else attempt
        return fits


def _first(wanted: Mapping[PodClass, int], limited: set[PodClass], pods: int) -> dict[PodClass, int]:
    cut = {}
    for pod_class, count in wanted.items():
        cut[pod_class] = min(count, pods) if pod_class in limited else count
        pods -= cut[pod_class] if pod_class in limited else 0
    return {pod_class: count for pod_class, count in cut.items() if count}


def _spread_domains(placement: Placement, wanted: Mapping[PodClass, int]) -> list[tuple[Partition, list[int]]]:
    placed = (pod_class for pod_class, left in placement.left.items() if left < wanted[pod_class])
    spreads = {
        (rule.group.partition, rule.launchable): rule for pod_class in placed for rule in pod_class.rules.spreads
    }
    return [(rule.group.partition, placement.topology.domains(rule)) for rule in spreads.values()]
