"""One round of planning: place, pack, and keep within the limits."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidepack.model.pods import Pod
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.launch_options import Draft, deal_pods, draft_nodes, excess
from tidepack.planning.capacity.limits import Limit, affordable, limits
from tidepack.planning.capacity.purchasing import Order, cost_bound, order_nodes
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.capacity.similarity import Balancer
from tidepack.planning.plan import Plan, Refusal
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NOWHERE, Partition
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
    reckoned: Sequence[tuple[Partition, list[int]]] = ()
    # If there are any, the round is void: these must relax before pods of lower priority use up a limit.
    urgent: Sequence[Pod] = ()


class _Attempt(NamedTuple):
    placement: Placement
    order: Order
    drafts: list[Draft]
    passed: list[Limit]


def plan_round(setup: SchedulingContext, request: PlanRequest) -> Outcome:
    demands, hopeless = collapse(setup, request)
    wanted = {demand: len(demand.pods) for demand in demands}
    plan = Plan(refused=[Refusal(pod, hopeless[pod.uid]) for pod in request.pods if pod.uid in hopeless])
    if not request.launch:
        placement = Placement(setup, None, request, wanted, {})
        left = _hand_out(setup, plan, _Attempt(placement, Order([], [], False), [], []), demands)
        plan.refused += [Refusal(pod, "No other node has room for it.", d.can_relax) for d in left for pod in left[d]]
        return Outcome(plan, [], _waiting(placement, left))
    in_force = list(limits(setup, request.without if request.replacing else ()))
    market = setup.market(affordable(setup, in_force))
    buyer = _Buyer(setup, market, request, in_force)
    attempt = buyer.attempt(wanted, buyer.price(), thorough=request.thorough)
    if in_force and (urgent := _urgent(attempt.placement)):
        return Outcome(plan, urgent=urgent)
    rationed = bool(attempt.passed)
    if rationed:
        attempt = buyer.ration(wanted, attempt)
    left = _hand_out(setup, plan, attempt, demands)
    if request.thorough:
        bought: Counter[PodClass] = Counter()
        for parcel in attempt.placement.parcels.filled() if attempt.placement.parcels else ():
            for demand, count in parcel.members:
                bought[demand] += count * parcel.count
        plan.lower_bound = cost_bound(setup.offerings, bought)
    reckoned = _reckoned(attempt.placement, wanted)
    if rationed and (plan.nodes or plan.existing):
        return Outcome(plan, [pod for pods in left.values() for pod in pods], reckoned=reckoned)
    for demand, pods in left.items():
        why = reason(setup, market, in_force, demand, attempt.placement.obstacles.get(demand, ()))
        plan.refused += [Refusal(pod, why, demand.can_relax) for pod in pods]
    return Outcome(plan, [], _waiting(attempt.placement, left), reckoned)


def _urgent(placement: Placement) -> list[Pod]:
    parcels = placement.parcels.filled() if placement.parcels else []
    lowest = min((demand.shape.priority for parcel in parcels for demand, _ in parcel.members), default=math.inf)
    stuck = ((d, left) for d, left in placement.left.items() if left and d.can_relax and d.shape.priority > lowest)
    return [pod for demand, left in stuck for pod in demand.pods[-left:]]


def _waiting(placement: Placement, left: Mapping[PodClass, list[Pod]]) -> set[str]:
    tied = (d for d in left if not d.can_relax and (d in placement.obstacles or d.rules.groups()))
    return {pod.uid for demand in tied for pod in left[demand]}


def _hand_out(
    setup: SchedulingContext, plan: Plan, attempt: _Attempt, demands: Sequence[PodClass]
) -> dict[PodClass, list[Pod]]:
    """Writes the attempt into the plan, and returns the pods that it did not place."""
    pods = {demand: iter(demand.pods) for demand in demands}
    for (demand, host), count in attempt.placement.on_hosts.items():
        plan.existing.setdefault(setup.table.hosts[host].name, []).extend(next(pods[demand]) for _ in range(count))
    deal_pods(attempt.order.items, attempt.drafts, pods)
    plan.nodes, plan.solver_failed = [draft.node for draft in attempt.drafts], attempt.order.solver_failed
    left = {demand: rest for demand in demands if (rest := list(pods[demand]))}
    for demand in demands:
        if demand.shape is not demand.pods[0].shape:
            placed = [pod.uid for pod in demand.pods[: len(demand.pods) - len(left.get(demand, ()))]]
            plan.shapes.update(dict.fromkeys(placed, demand.shape))
            plan.relaxed.update(dict.fromkeys(placed if demand.dropped else (), demand.dropped))
    return left


@dataclass
class _Buyer:
    setup: SchedulingContext
    market: OfferingSelector
    request: PlanRequest
    limits: list[Limit]

    def price(self, scarce: Sequence[Limit] = ()) -> Floats:
        """A scarce resource outweighs money: under a limit, placing more pods comes first."""
        offerings = self.setup.offerings
        price = offerings.price + self.setup.policy.node_overhead_price + NODE_RELUCTANCE
        for limit in scarce:
            counted = limit.cost > 0
            price = price + 20 * limit.cost * (offerings.price[counted].mean() / limit.cost[counted].mean())
        return price

    def attempt(self, wanted: Mapping[PodClass, int], price: Floats, *, thorough: bool) -> _Attempt:
        setup, expected = self.setup, list(self.request.expected)
        partitions = {rule.group.partition for demand in wanted for rule in demand.rules.spreads}
        more = {partition: set(partition.of_offering[expected].tolist()) - {NOWHERE} for partition in partitions}
        placement = Placement(setup, self.market, self.request, wanted, more)
        parcels = placement.parcels.filled() if placement.parcels else []
        order = order_nodes(setup.offerings, parcels, price, thorough=thorough)
        drafts = draft_nodes(self.market, order, Balancer(setup, self.request.without), self.limits) if parcels else []
        return _Attempt(placement, order, drafts, excess(setup.offerings, [d.node for d in drafts], self.limits))

    def ration(self, wanted: Mapping[PodClass, int], first: _Attempt) -> _Attempt:
        """The most pods, by priority, that the limits allow. Any first part of that order can be scheduled."""
        price = self.price(first.passed)
        if not (best := self.attempt(wanted, price, thorough=self.request.thorough)).passed:
            if any(limit.cost[draft.node.options[0]] for limit in first.passed for draft in best.drafts):
                return best
            price = self.price()  # all fled to another pool, but the cheaper one should first be filled to its limit
        charged = sum(limit.cost for limit in self.limits) > 0
        parcels = first.placement.parcels.filled() if first.placement.parcels else []
        limited = {d for p in parcels if (p.purchase.choice.bits & charged).any() for d, _ in p.members}
        low, high, fits = 0, sum(wanted[demand] for demand in limited), None
        while high - low > 1 + low // 100:  # the next round takes up the last percent
            middle = (low + high) // 2
            attempt = self.attempt(_first(wanted, limited, middle), price, thorough=False)
            low, high, fits = (low, middle, fits) if attempt.passed else (middle, high, attempt)
        if fits is None or not (fits.drafts or fits.placement.on_hosts):
            # The first class cannot start within the limits. It must not hold the others up.
            blocked = next(demand for demand in wanted if demand in limited)
            rest = {demand: count for demand, count in wanted.items() if demand is not blocked}
            attempt = self.attempt(rest, self.price(), thorough=False)
            return self.ration(rest, attempt) if attempt.passed else attempt
        return fits


def _first(wanted: Mapping[PodClass, int], limited: set[PodClass], pods: int) -> dict[PodClass, int]:
    cut = {}
    for demand, count in wanted.items():
        cut[demand] = min(count, pods) if demand in limited else count
        pods -= cut[demand] if demand in limited else 0
    return {demand: count for demand, count in cut.items() if count}


def _reckoned(placement: Placement, wanted: Mapping[PodClass, int]) -> list[tuple[Partition, list[int]]]:
    placed = (demand for demand, left in placement.left.items() if left < wanted[demand])
    spreads = {(rule.group.partition, rule.launchable): rule for demand in placed for rule in demand.rules.spreads}
    return [(rule.group.partition, placement.topology.domains(rule)) for rule in spreads.values()]
