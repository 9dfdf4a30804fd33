"""What the nodes cost above the bound for their pods, and why."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum

import numpy as np

from tidepack.model.resources import CPU, MEMORY, Resources, is_extended, summed
from tidepack.model.steering import Excess
from tidepack.planning.arrays import contenders
from tidepack.planning.packing.solver import LinearProgramme, SolverError
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


class Cause(StrEnum):
    """The values are public, as labels of a metric and keys of `status`."""

    BOOTING = "booting"  # nodes that are paid for and cannot take pods yet
    DAEMON_SETS = "daemonSets"  # more copies of them than the cheapest mix would run
    PACKING = "packing"  # unused room on nodes that stay
    STRAGGLERS = "stragglers"  # unused room on nodes with pods that cannot be evicted
    WAITING = "waiting"  # unused room on surplus nodes
    OVERLAP = "overlap"  # nodes that are leaving, and their replacements while those boot


def excess_by_cause(
    state: ClusterState, context: SchedulingContext, surplus: Collection[str], pinned: Collection[str]
) -> dict[str, float]:
    """In $/h. A node's excess is its price less what its pods' requests are worth in the cheapest mix of its pool."""
    pools, excess = defaultdict[str, list[StateNode]](list), dict.fromkeys(Cause, 0.0)
    for node in _billed(state):
        pools[node.pool].append(node)
    for pool, nodes in pools.items():
        requests = [state.node_pods(node).requests for node in nodes]
        prices = unit_prices(context, pool, summed(requests))
        for node, own in zip(nodes, requests, strict=True):
            unused = max(node.price - _worth(prices, own), 0)
            cause = _cause(node, surplus, pinned)
            daemons = 0 if cause in (Cause.BOOTING, Cause.OVERLAP) else min(_daemon_excess(prices, node), unused)
            excess[Cause.DAEMON_SETS] += daemons
            excess[cause] += unused - daemons
    return {cause.value: round(amount, 3) for cause, amount in excess.items()}


def excess_record(state: ClusterState, by_cause: dict[str, float]) -> Excess | None:
    """None if the scan worked out no excess, as during a pause."""
    if not by_cause:
        return None
    cost = math.fsum(node.price for node in _billed(state))
    return Excess(round(max(cost - math.fsum(by_cause.values()), 0), 3), by_cause)


def _billed(state: ClusterState) -> list[StateNode]:
    """Sorted, so that the same nodes always add up to the same amounts."""
    return [node for _, node in sorted(state.state_nodes.items()) if node.claim and not node.claim.unlaunched]


def _daemon_excess(prices: Mapping[str, float], node: StateNode) -> float:
    """The bound pays for DaemonSets too. They add only what the node would cost above it even if it were full."""
    daemons = _worth(prices, node.daemons)
    return min(daemons, max(node.price - (_worth(prices, node.allocatable) - daemons), 0))


def _cause(node: StateNode, surplus: Collection[str], pinned: Collection[str]) -> Cause:
    if node.leaving:
        return Cause.OVERLAP
    if node.claim and not node.claim.initialized:
        return Cause.OVERLAP if node.claim.move else Cause.BOOTING
    if node.name in pinned:
        return Cause.STRAGGLERS
    return Cause.WAITING if node.name in surplus else Cause.PACKING


def _worth(prices: Mapping[str, float], requests: Resources) -> float:
    return sum(price * requests.get(resource, 0) for resource, price in prices.items())


def unit_prices(context: SchedulingContext, pool: str, demand: Resources) -> dict[str, float]:
    """The dual values of buying the demand in fractions of nodes. No offering's room is worth more than it costs."""
    resources: Sequence[str] = [r for r in (CPU, MEMORY, *sorted(filter(is_extended, demand))) if demand.get(r)]
    offerings, rows = context.offerings, context.pool_index.rows_of(pool)
    usable = rows[offerings.viable[rows] & ~offerings.reserved[rows]]  # those would make all room worthless
    if not resources or not len(usable):
        return {}
    wanted = np.array([demand[resource] for resource in resources], float)
    room = np.column_stack([offerings.room(resource)[usable] for resource in resources]).clip(min=0)
    _, room, price = offerings.credits.in_steps(usable, resources, room, offerings.price[usable], least=True)
    likely = contenders(room, price)
    programme = LinearProgramme(np.ones(len(resources)))
    programme.add_columns(price[likely], np.tile(np.arange(len(resources)), (len(likely), 1)), room[likely] / wanted)
    try:
        return dict(zip(resources, (programme.solve().duals / wanted).tolist(), strict=True))
    except SolverError:  # the pool no longer offers a resource that its pods use
        return {}
