"""The lower bound of a plan over many pools. Of the pools that offer the same nodes, one stands for all."""

from dataclasses import replace

import numpy as np

from tidepack.planning.capacity.purchasing import cost_bounds
from tidepack.planning.capacity.supply import prepaid_for
from tidepack.planning.many_pools.pool_table import PoolTable
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass, collapse


def bounds_over_kinds(context: SchedulingContext, table: PoolTable, request: PlanRequest) -> tuple[float, float]:
    """As `cost_bounds`. Pods that have no kind of pool in common share no node, so their bounds add up."""
    index = context.pool_index
    by_kinds: dict[frozenset[int], list[PodClass]] = {}
    for pod_class in collapse(context.narrowed(()), request).classes:
        kinds = frozenset(table.kind[index.reach(pod_class.shape, soft=True)].tolist())
        by_kinds.setdefault(kinds, []).append(pod_class)
    parts: dict[int, set[int]] = {}  # by kind, all the kinds that some pods connect it with
    for kinds in by_kinds:
        connected = set(kinds).union(*(parts.get(kind, ()) for kind in kinds))
        parts |= dict.fromkeys(connected, connected)
    groups: dict[int, dict[frozenset[int], list[PodClass]]] = {}
    for kinds, own in by_kinds.items():
        groups.setdefault(min(parts[min(kinds)]), {})[kinds] = own
    bounds = [_bounds(context, table, request, group) for group in groups.values()]
    if len(bounds) == 1:
        return bounds[0]
    listed = sum(own for own, _ in bounds)
    return listed, 0 if context.snapshot.commitments else listed  # each part has counted on all of a commitment


def _bounds(
    context: SchedulingContext, table: PoolTable, request: PlanRequest, group: dict[frozenset[int], list[PodClass]]
) -> tuple[float, float]:
    index = context.pool_index
    examples = sorted(int(np.argmax(table.kind == kind)) for kind in set[int]().union(*group))
    narrowed = context.narrowed(tuple(examples))
    offerings, pods = narrowed.offerings, {}
    for kinds, classes in group.items():
        usable = offerings.viable & offerings.by_target(
            table.kind[index.position[target.pool.name]] in kinds for target in offerings.targets
        )
        for pod_class in classes:
            shape = pod_class.shape
            clauses = (
                tuple(tuple(r for r in term if not index.is_pools_own(r.key)) for term in clause)
                for clause in (*shape.node_affinity, *((term,) for term in shape.preferred_nodes))
            )
            allowed = offerings.offering_set(usable & offerings.labels.satisfying(clauses))
            pods[replace(pod_class, rules=replace(pod_class.rules, offerings=allowed))] = len(pod_class.pods)
    return cost_bounds(offerings, pods, prepaid_for(narrowed, request))
