"""The pools' limits and the cluster-wide ones, and how much of each is left."""

from collections.abc import Collection, Container, Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from tidepack.model.resources import NODES, PRICE, Resources, format_amount, parse_resources
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.capacity.terms import OfferingTerms
from tidepack.planning.plan import NewNode
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.nodes import StateNode

CLUSTER = "*"
ACCOUNT = "(account)"  # a vCPU quota or a zone's subnets, whose code or ids are the resource


class Limit(NamedTuple):
    pool: str  # or CLUSTER, or ACCOUNT
    resource: str
    limit: int
    used: int
    cost: Floats  # how much of the limit one node of each offering takes
    text: str = ""  # how a limit of the account stands
    largest: int | None = None  # the most that one node can have, if what is left lies in several subnets

    @property
    def key(self) -> str:
        return f"{self.pool}/{self.resource}"

    @property
    def left(self) -> int:
        return max(self.limit - self.used, 0)

    @property
    def supply(self) -> Floats:
        """How many more nodes of each offering this limit allows. It is infinite for those that it does not count."""
        nodes = np.full(len(self.cost), np.inf)
        np.divide(self.left, self.cost, out=nodes, where=self.cost > 0)
        np.floor(nodes, out=nodes)
        if self.largest is not None:
            nodes[self.cost > self.largest] = 0
        return nodes

    def most(self, nodes: Sequence[NewNode], *, essential: bool = False) -> int:
        """What these nodes take if each comes as its largest option, or as its largest essential one."""
        options = [node.options[: node.essential] if essential else node.options for node in nodes]
        starts = [0, *accumulate(map(len, options))][:-1]
        return int(np.maximum.reduceat(self.cost[list(chain(*options))], starts).sum()) if nodes else 0

    def __str__(self) -> str:
        if self.text:
            return self.text
        limit, used = (format_amount(self.resource, amount) for amount in (self.limit, self.used))
        whose = "the cluster-wide" if self.pool == CLUSTER else "its"
        return f"{whose} {self.resource} limit is {limit}, with {used} in use"


def charge(state_node: StateNode, resource: str) -> int:
    """How much of the resource an existing node counts against a limit."""
    if resource == PRICE:
        claim = state_node.claim
        # An unlaunched NodeClaim has the price of its most expensive option.
        return round((claim.price if claim and claim.unlaunched else state_node.list_price) * 1e6)
    return 1 if resource == NODES else state_node.capacity.get(resource, 0)


def stated_limits(context: SchedulingContext) -> dict[str, Resources]:
    """By pool, and under CLUSTER."""
    stated = {pool.name: pool.limits for pool in context.snapshot.pools if pool.limits}
    if context.policy.limits:
        stated[CLUSTER] = parse_resources(context.policy.limits, "limits")
    return stated


def limits(
    context: SchedulingContext, ignored: Collection[str] = (), pools: Container[str] | None = None
) -> Iterator[Limit]:
    """Yields the limits in force. A node counts until it is gone, even while it drains, unless it is `ignored`.

    With `pools`, the other pools' own limits are left out.
    """
    for pool, amounts in stated_limits(context).items():
        if pools is not None and pool != CLUSTER and pool not in pools:
            continue
        ours = context.snapshot.state_nodes if pool == CLUSTER else context.table.of_pool.get(pool, ())
        counted = [node for node in ours if node.pool and node.name not in ignored]
        for resource, amount in amounts.items():
            cost = context.offerings.capacity(resource)
            if pool != CLUSTER:
                rows, capacity = context.pool_index.rows[context.pool_index.position[pool]], cost
                cost = np.zeros(len(capacity))
                cost[rows] = capacity[rows]
            yield Limit(pool, resource, amount, sum(charge(node, resource) for node in counted), cost)


def terms_within(context: SchedulingContext, in_force: Collection[Limit]) -> OfferingTerms:
    """The offerings' terms, with the supply that these limits leave."""
    return context.terms.limited_to(limit.supply for limit in in_force)


def launchable(context: SchedulingContext, in_force: Collection[Limit]) -> Bits:
    """The offerings of which at least one more node can be launched."""
    return terms_within(context, in_force).launchable
