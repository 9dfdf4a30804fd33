"""Capacity reservations as limits on a plan, and what a plan takes of all that is paid for."""

from collections.abc import Collection, Iterator

from tidepack.planning.capacity.limits import ACCOUNT, Limit
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext

_MILLIONTHS = 1e6  # the store counts in whole numbers


def reservation_limits(context: SchedulingContext, ignored: Collection[str] = ()) -> Iterator[Limit]:
    """Yields those that some pool may launch into. A node counts until it is gone, unless it is `ignored`."""
    offerings = context.offerings
    if not offerings.reservation_ids:
        return
    sizes = {found.id: found.size for found in context.snapshot.capacity_reservations}
    used = context.ledger.reservations_used(ignored)
    for number, name in enumerate(offerings.reservation_ids):
        size = sizes.get(name, 0)
        state = "is full" if used[name] >= size else "is nearly full"
        text = f"capacity reservation {name} {state}, with {used[name]} of its {size} instances for this cluster in use"
        yield Limit(ACCOUNT, name, size, used[name], (offerings.reservation == number).astype(float), text)


def paid_amounts(context: SchedulingContext, plan: Plan) -> Iterator[tuple[str, int, int]]:
    """For each reservation and commitment: its key, how much of it the new nodes take, and how much is left.

    A plan never takes more of a commitment than is unused. So that stops it only if another plan has just counted on
    the same part, and it is then made again at the true prices.
    """
    for limit in reservation_limits(context):
        yield limit.key, limit.most(plan.nodes), limit.left
    if (coverage := context.ledger.coverage).commitments:
        taken = coverage.gain(node.offering for node in plan.nodes).taken
        for commitment, own, left in zip(coverage.commitments, taken, coverage.unused, strict=True):
            # The two are summed in different orders. A last digit too many would have the plan refused every time.
            amount = min(own, left)
            yield f"{ACCOUNT}/commitment:{commitment.name}", int(amount * _MILLIONTHS), int(left * _MILLIONTHS)
