"""What a set of nodes is billed, once reservations and commitments are applied."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.catalog import Catalog, Offering
from tidepack.model.commitments import Commitment


class Bill(NamedTuple):
    """In $/h."""

    listed: float  # as if nothing were committed
    uncovered: float  # what is paid on top of the commitments
    committed: float  # what the commitments cost, used or not
    unused: dict[str, float]  # by commitment, the part of its cost that covers no node

    @property
    def billed(self) -> float:
        return self.uncovered + self.committed


def in_order(commitments: Iterable[Commitment]) -> list[Commitment]:
    return sorted(commitments, key=lambda found: (found.order, found.name))


def precedence(node: Offering, rate: float) -> tuple[float, str, str]:
    """The lowest is covered first. Names settle ties, so that the order of the nodes cannot change the bill."""
    return -round(node.price / rate, 9), node.instance_type, node.zone


def bill(nodes: Iterable[Offering], commitments: Sequence[Commitment], catalog: Catalog) -> Bill:
    """Each commitment goes first to the nodes on which it saves the most, as AWS applies a Savings Plan."""
    running = list(nodes)
    uncovered = [1.0] * len(running)
    types = {found.name: found for found in catalog.types}
    unused = {}
    for commitment in in_order(commitments):
        rates = {
            number: rate
            for number, node in enumerate(running)
            if node.capacity_type == keys.ON_DEMAND and node.instance_type in types
            if (rate := commitment.rate(types[node.instance_type], node.zone))
        }
        left = commitment.amount
        for number in sorted(rates, key=lambda number: precedence(running[number], rates[number])):
            share = min(uncovered[number], left / rates[number])
            uncovered[number] -= share
            left -= share * rates[number]
        unused[commitment.name] = commitment.hourly_cost * max(left, 0) / commitment.amount if commitment.amount else 0
    return Bill(
        listed=sum(node.price for node in running),
        uncovered=sum(node.price * share for node, share in zip(running, uncovered, strict=True)),
        committed=sum(commitment.hourly_cost for commitment in commitments),
        unused=unused,
    )
