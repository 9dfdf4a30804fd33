"""Node pools."""

import math
from datetime import UTC, datetime

from cronsim import CronSim

from tidepack.model.base import Value
from tidepack.model.migration import PoolMigration
from tidepack.model.requirements import Term
from tidepack.model.resources import Resources
from tidepack.model.taints import Taint

EMPTY, UNDERUTILIZED, DRIFTED = "Empty", "Underutilized", "Drifted"


class Budget(Value, frozen=True):
    """How many of a pool's nodes may be disrupted at once."""

    nodes: int
    percent: bool = False
    reasons: tuple[str, ...] = ()
    schedule: str = ""
    duration: float = 0

    def allowance(self, reason: str, pool_size: int, now: float) -> int | None:
        """None while the budget does not apply."""
        if self.reasons and reason not in self.reasons:
            return None
        if self.schedule:
            hit = next(CronSim(self.schedule, datetime.fromtimestamp(now - self.duration, UTC)), None)
            if hit is None or hit.timestamp() > now:
                return None
        return math.ceil(pool_size * self.nodes / 100) if self.percent else self.nodes


class NodePool(Value, frozen=True):
    name: str
    node_class: str
    uid: str = ""
    weight: int = 0
    requirements: Term = ()
    min_values: dict[str, int] = {}
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    limits: Resources = {}
    expire_after: float | None = None
    termination_grace: float | None = None
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: float | None = 0
    budgets: tuple[Budget, ...] = (Budget(10, percent=True),)
    template_hash: str = ""
    deleting: bool = False
    surge: str | None = None  # the annotation, as it was written
    baseline: str = ""  # the text of the annotation that `migrate` wrote
    migration: PoolMigration | None = None

    def allowance(self, reason: str, size: int, now: float) -> int:
        """The tightest budget in force."""
        found = (budget.allowance(reason, size, now) for budget in self.budgets)
        return min((nodes for nodes in found if nodes is not None), default=size)
