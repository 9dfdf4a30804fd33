"""Limits a plan to one new node for each tripped breaker."""

from collections.abc import Collection
from typing import NamedTuple

from tidepack.model.safeguards import Breaker
from tidepack.planning.plan import NewNode, Plan


class Probes(NamedTuple):
    breakers: list[str]  # the keys of the breakers that the plan probes
    extra_nodes: list[NewNode]


def probes(breakers: Collection[Breaker], plan: Plan) -> Probes:
    """The first new node that a breaker applies to is its probe. Any further one must not be launched."""
    tried: dict[str, None] = {}
    extra = []
    for node in plan.nodes if breakers else ():
        pool = node.target.pool
        own = [b.key for b in breakers if b.applies_to(pool.node_class, node.target.zone, pool.name, node.types[0])]
        if any(key in tried for key in own):
            extra.append(node)
        else:
            tried |= dict.fromkeys(own)
    return Probes(list(tried), extra)
