"""Holds a plan to one new node for each tripped breaker."""

from collections.abc import Collection

from tidepack.model.safeguards import Breaker
from tidepack.planning.plan import NewNode, Plan


def probes(breakers: Collection[Breaker], plan: Plan) -> tuple[list[str], list[NewNode]]:
    """The keys of the breakers that the plan tries, and its new nodes beyond the first for each."""
    tried: dict[str, None] = {}
    extra = []
    for node in plan.nodes if breakers else ():
        pool = node.target.pool
        own = [b.key for b in breakers if b.applies_to(pool.node_class, node.target.zone, pool.name, node.types[0])]
        if any(key in tried for key in own):
            extra.append(node)
        else:
            tried |= dict.fromkeys(own)
    return list(tried), extra
