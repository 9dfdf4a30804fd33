"""Keeps a plan within the account's addresses and vCPU quotas.

Both are ample in most clusters. So a plan is first made without them and then checked, and only one that does not fit
is made again with them as limits.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tidepack.model.addresses import Addresses
from tidepack.model.resources import PODS
from tidepack.planning.capacity.launch_options import exceeded_limits, trim_options
from tidepack.planning.capacity.ledger import pods_with_addresses
from tidepack.planning.capacity.limits import Limit
from tidepack.planning.capacity.prepaid import Prepaid
from tidepack.planning.capacity.quotas import quota_limits
from tidepack.planning.capacity.reservations import reservation_limits
from tidepack.planning.capacity.subnets import ScarceSubnets
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.placement import Placement
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass


def prepaid_for(context: SchedulingContext, request: PlanRequest) -> Prepaid | None:
    if not request.launch:
        return None
    return Prepaid.of(context.offerings, context.ledger, request.without, replacing=request.replacing)


class RoundSupply:
    """What one round must keep within, besides the pools' limits."""

    def __init__(self, context: SchedulingContext, request: PlanRequest, pod_classes: Sequence[PodClass]) -> None:
        self.request = request  # without the room on existing nodes for which no address is left
        self.limits = list(quota_limits(context)) if request.short_of_vcpus else []
        self.limits += reservation_limits(context, request.without if request.replacing else ())
        self.prepaid = prepaid_for(context, request)
        self._subnets = ScarceSubnets(context, request, pod_classes) if request.short_of_addresses else None
        if self._subnets:
            self.limits += self._subnets.limits.values()
            slots = request.taken.get(PODS, 0) + self._subnets.lost_slots
            self.request = replace(request, taken={**request.taken, PODS: slots})

    def exceeded(
        self, nodes: Sequence[NewNode], in_force: Sequence[Limit], wanted: Mapping[PodClass, int], placement: Placement
    ) -> list[Limit]:
        """Those of the limits that the nodes exceed. Where subnets are among them, it gives each node its own."""
        if self._subnets is None:
            return exceeded_limits(nodes, in_force)
        placed = {pod_class: count - placement.left[pod_class] for pod_class, count in wanted.items()}
        others = [limit for limit in in_force if limit.largest is None]
        return exceeded_limits(nodes, others) + self._subnets.place(nodes, placed)


def within_supply(context: SchedulingContext, request: PlanRequest, make: Callable[[PlanRequest], Plan]) -> Plan:
    """Makes the plan, gives each new node a subnet, and drops the launch options that would take too much."""
    while True:
        plan = make(request)
        tight = [limit for limit in quota_limits(context) if limit.most(plan.nodes) > limit.left] if plan.nodes else []
        vcpus = request.short_of_vcpus or any(limit.most(plan.nodes, essential=True) > limit.left for limit in tight)
        addresses = not _share_addresses(context, plan) or request.short_of_addresses
        if (vcpus, addresses) == (request.short_of_vcpus, request.short_of_addresses):
            trim_options(plan.nodes, tight)
            if plan.nodes and context.snapshot.commitments:
                plan.apply_cover(context.ledger.coverage.without(request.without))
            return plan
        request = replace(request, short_of_vcpus=vcpus, short_of_addresses=addresses)


def _share_addresses(context: SchedulingContext, plan: Plan) -> bool:
    """Puts each new node that has no subnet in its zone's roomiest. Returns whether all get what they would like."""
    if not context.snapshot.addresses.totals or not (plan.nodes or plan.existing):
        return True
    ledger, taken = context.ledger, _growth(context, plan)
    left, of_offering = ledger.addresses_left, cache(ledger.of_offering)
    nodes: dict[str, list[NewNode]] = {}
    for node in plan.nodes:
        if subnets := [node.subnet] if node.subnet else ledger.subnets_of(node.target):
            pods = pods_with_addresses(node.requests)
            node.subnet = max(subnets, key=lambda subnet: left[subnet] - taken[subnet])
            node.addresses = max(of_offering(option, pods).taken for option in node.options[: node.essential])
            taken[node.subnet] += node.addresses
            nodes.setdefault(node.subnet, []).append(node)
    for subnet, launched in nodes.items():
        _share_spare(launched, left[subnet] - taken[subnet], of_offering)
        # The node that goes without its warm addresses takes only what there is.
        available = max(left[subnet], 0)
        for node in launched:
            node.addresses = min(node.addresses, available)
            available -= node.addresses
    return all(amount <= left[subnet] for subnet, amount in taken.items() if amount)


def _growth(context: SchedulingContext, plan: Plan) -> Counter[str]:
    """By subnet, what the existing nodes take for the pods that the plan gives them."""
    taken: Counter[str] = Counter()
    for name, pods in plan.existing.items():
        node = context.table.state_nodes[context.table.index[name]]
        if node.launch and node.launch.subnet in context.ledger.addresses_left:
            count = sum(pods_with_addresses(pod.shape.requests) for pod in pods)
            taken[node.launch.subnet] += context.ledger.growth(node, count)
    return taken


def _share_spare(nodes: Sequence[NewNode], spare: int, of_offering: Callable[[int, int], Addresses]) -> None:
    """Drops alternatives until the subnet holds the nodes whichever they come as. They share what is spare equally."""
    uses = [{option: of_offering(option, pods_with_addresses(n.requests)) for option in n.options} for n in nodes]
    more = sum(max(use.taken for use in own.values()) for own in uses) - sum(node.addresses for node in nodes)
    for position, (node, own) in enumerate(zip(nodes, uses, strict=True)):
        if more > spare:
            taken = node.addresses + max(spare, 0) // (len(nodes) - position)
            # Without enough for the warm addresses, the pods themselves must need no more than was planned.
            needed = taken if spare >= 0 else max(own[option].needed for option in node.options[: node.essential])
            node.options = tuple(option for option, use in own.items() if use.taken <= taken and use.needed <= needed)
        more -= max(use.taken for use in own.values()) - node.addresses
        most = max(own[option].taken for option in node.options)
        spare -= most - node.addresses
        node.addresses = most
