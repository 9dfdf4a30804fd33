"""What an audit counts for a node whose price the catalog lacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.catalog import Offering
from tidepack.model.records import Kind
from tidepack.planning.capacity.bill_shares import offering_of, planned_offering
from tidepack.planning.capacity.billing import bill
from tidepack.planning.plan import NewNode
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


def missing_price(node: StateNode) -> str:
    """Why the node's price is not known, or "" if it is. No saving is promised for such a node."""
    if node.price or node.labels.get(keys.CAPACITY_TYPE) == keys.RESERVED:
        return ""
    kind = node.labels.get(keys.INSTANCE_TYPE, "(none)")
    spot = "spot " if node.labels.get(keys.CAPACITY_TYPE) == keys.SPOT else ""
    return f"the catalog has no {spot}price for its type {kind}"


def billed(state: ClusterState, node: StateNode) -> float:
    """Without a price of its own, a node counts at its type's on-demand price, which spot never exceeds."""
    kind = state.types.get(node.labels.get(keys.INSTANCE_TYPE, ""))
    return (kind.on_demand_price or 0) if kind and missing_price(node) else node.price


def cluster_cost(state: ClusterState, nodes: Iterable[StateNode], new: Sequence[NewNode] = (), now: float = 0) -> float:
    """What a cluster of these nodes costs, with overlays, and with the commitments paid whether used or not."""
    if not (commitments := state.commitments_at(now)):
        return sum(billed(state, node) for node in nodes) + sum(node.price for node in new)
    offerings = [*(offering_of(n, billed(state, n)) for n in nodes), *(planned_offering(n, n.price) for n in new)]
    return bill(offerings, commitments, state.catalog).billed


def listed(state: ClusterState, nodes: Iterable[StateNode], new: Sequence[NewNode] = ()) -> Iterator[Offering]:
    """At EC2's prices."""
    yield from (offering_of(node, node.list_price or billed(state, node)) for node in nodes)
    yield from map(planned_offering, new)


def drop_ended_commitments(state: ClusterState, now: float) -> None:
    """A projection's clock jumps by days, so it keeps those that are in force at its start."""
    for name in {found.name for found in state.commitments} - {found.name for found in state.commitments_at(now)}:
        state.set(Kind.COMMITMENT, name, None)


def price_warnings(state: ClusterState) -> Iterator[str]:
    unpriced: dict[bool, list[StateNode]] = defaultdict(list)
    for _, node in sorted(state.state_nodes.items()):
        if missing_price(node):
            unpriced[bool(billed(state, node))].append(node)
    if credits := sum(node.credit_cost() for node in state.state_nodes.values()):
        yield (
            f"The burstable nodes cost ${credits:,.2f}/h more in CPU credits if their pods use their requests. "
            "The moves count those credits, and the totals do not."
        )
    for estimated, nodes in unpriced.items():
        counts = "at its type's on-demand price, which may be too much" if estimated else "as free"
        yield (
            f"There is no price for {counted(len(nodes), 'node')}, such as {nodes[0].name}: {missing_price(nodes[0])}. "
            f"Each stays, and counts {counts}."
        )
