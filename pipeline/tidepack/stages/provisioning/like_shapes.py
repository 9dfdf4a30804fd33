"""With `binding: scheduler`, buys nodes that all have the same memory for each vCPU.

The cheapest plan gives compute-heavy pods to one kind of node and memory-heavy pods to another. kube-scheduler gives
every node much the same mix, so it strands the cpu of the first kind and the memory of the second.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tidepack.model.catalog import ANY, InstanceType, UnavailableOffering
from tidepack.model.resources import CPU, MEMORY, PODS, is_extended, summed
from tidepack.planning.arrays import Floats
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.planner import plan as plan_pods
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest

_RESOURCES = (CPU, MEMORY, PODS)
# An even mix is the worst case, since the scheduler's scores and the next round put some stranded room to use.
_LIKELY_SHARE = 0.5


def on_like_shapes(scheduling: SchedulingContext, request: PlanRequest, cheapest: Plan, *, relax: bool) -> Plan:
    """Returns a plan with one shape for each pool, or `cheapest` if that is likely to end up costing no more."""
    pools: dict[str, list[NewNode]] = {}
    for node in cheapest.nodes:
        if not _has_devices(_type_of(node)):
            pools.setdefault(node.target.pool.name, []).append(node)
    mixed = [nodes for nodes in pools.values() if len({_shape(_type_of(node)) for node in nodes}) > 1]
    if not mixed:
        return cheapest
    snapshot = scheduling.snapshot
    excluded = [*snapshot.unavailable_offerings, *(o for nodes in mixed for o in _other_shapes(scheduling, nodes))]
    narrowed = SchedulingContext(
        replace(snapshot, unavailable_offerings=excluded), scheduling.offerings, scheduling.policy
    )
    like = plan_pods(narrowed, request, relax=relax)
    likely_cost = cheapest.billed_cost + _LIKELY_SHARE * sum(map(_stranded_cost, mixed))
    if like.billed_cost >= likely_cost or not _serves_as_well(like, cheapest):
        return cheapest
    return replace(like, lower_bound=cheapest.lower_bound, billed_bound=cheapest.billed_bound, refused=cheapest.refused)


def _type_of(node: NewNode) -> InstanceType:
    return node.offerings.type_of(node.options[0])


def _has_devices(instance_type: InstanceType) -> bool:
    """Such a type is bought for its devices, whatever its shape."""
    return bool(instance_type.gpus or any(map(is_extended, instance_type.more_resources)))


def _shape(instance_type: InstanceType) -> int:
    """It is 1 for the 2 GiB a vCPU of EC2's c families, 2 for the m families and 3 for the r families."""
    return round(math.log2(max(instance_type.memory_mib, 1) / 1024 / max(instance_type.vcpus, 1)))


def _shares(nodes: Sequence[NewNode]) -> Floats:
    """For each offering, the share of these nodes' pods that it holds if it gets an even mix of them."""
    requests = summed(node.requests for node in nodes)
    total = np.array([max(requests.get(resource, 0), 1) for resource in _RESOURCES], float)
    shares: Floats = (nodes[0].offerings.rooms(_RESOURCES) / total).min(axis=1).clip(1e-9, 1)
    return shares


def _stranded_cost(nodes: Sequence[NewNode]) -> float:
    """What the further nodes will cost that the pods need if each of these gets an even mix."""
    held = float(_shares(nodes)[[node.options[0] for node in nodes]].sum())
    return sum(node.price for node in nodes) * max(1 / held - 1, 0)


def _other_shapes(scheduling: SchedulingContext, nodes: Sequence[NewNode]) -> Iterator[UnavailableOffering]:
    """The pool's types that lack the shape which holds an even mix of its pods at the least cost."""
    offerings, pool = scheduling.offerings, nodes[0].target.pool.name
    in_use = np.isin(offerings.target, [offerings.target[node.options[0]] for node in nodes])
    costs = np.where(
        in_use & scheduling.available & ~offerings.reserved, scheduling.terms.cost / _shares(nodes), np.inf
    )
    best = _shape(offerings.type_of(int(costs.argmin())))
    for number in np.unique(offerings.type[offerings.in_pool(pool)]).tolist():
        instance_type = offerings.catalog.types[number]
        if _shape(instance_type) != best and not _has_devices(instance_type):
            yield UnavailableOffering(instance_type.name, ANY, ANY, pool, math.inf)


def _serves_as_well(like: Plan, cheapest: Plan) -> bool:
    """Whether it places the same pods with the same preferences, and sends none to another pool or capacity type."""

    def purchases(plan: Plan) -> dict[str, tuple[str, str]]:
        return {pod.uid: (n.target.pool.name, n.target.capacity_type) for n in plan.nodes for pod in n.pods}

    before = purchases(cheapest)
    return (
        {refusal.pod.uid for refusal in like.refused} == {refusal.pod.uid for refusal in cheapest.refused}
        and like.relaxed == cheapest.relaxed
        and all(before.get(uid, bought) == bought for uid, bought in purchases(like).items())
    )
