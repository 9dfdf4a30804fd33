"""A pool as it acts in the long run. A schedule's window passes, but a standing rule does not."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, pairwise

from cronsim import CronSim
from msgspec.structs import replace

from tidepack.model.nodepools import DRIFTED, EMPTY, UNDERUTILIZED, Budget, NodePool

_MAX_HITS = 8 * 24 * 60  # over a week of a schedule that fires every minute
_MAX_WINDOWS = 100


def after_waiting(pool: NodePool, size: int, now: float) -> NodePool:
    """For each reason, it has the budgets of the moment that allows the most, without their schedules.

    Its nodes never expire. Waiting for that would replace every node, even in a pool that allows no consolidation.
    """
    moments = [now, *(end for budget in pool.budgets if budget.schedule for end in _window_ends(budget, now))]
    budgets = []
    for reason in (EMPTY, UNDERUTILIZED, DRIFTED):
        allowances = {moment: pool.allowance(reason, size, moment) for moment in moments}
        best = max(allowances, key=allowances.__getitem__)
        in_force = (budget for budget in pool.budgets if budget.allowance(reason, size, best) is not None)
        budgets += [Budget(budget.nodes, budget.percent, (reason,)) for budget in in_force]
    return replace(pool, budgets=tuple(budgets), expire_after=None)


def _window_ends(budget: Budget, now: float) -> Iterator[float]:
    """The next moments at which the budget stops applying. There is none if each window reaches into the next."""
    schedule = CronSim(budget.schedule, datetime.fromtimestamp(now - budget.duration, UTC))
    hits = (hit.timestamp() for hit in islice(schedule, _MAX_HITS))
    ends = (hit + budget.duration for hit, following in pairwise(hits) if following > hit + budget.duration)
    return islice(ends, _MAX_WINDOWS)
