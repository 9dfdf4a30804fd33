"""Node pools."""

import math
from datetime import UTC, datetime

from cronsim import CronSim

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.migration import PoolMigration
from tidepack.model.requirements import Term
from tidepack.model.resources import Resources
from tidepack.model.taints import Taint

EMPTY, UNDERUTILIZED, DRIFTED = "Empty", "Underutilized", "Drifted"
SCALED_IN = "ScaledIn"  # why a static pool's node goes when its replicas are lowered; no budget applies
STATIC = "its pool is static, and keeps its replicas whatever the load"


class Budget(Value, frozen=True):
    """How many of a pool's nodes may be disrupted at once."""

    nodes: int
    percent: bool = False
    reasons: tuple[str, ...] = ()
    schedule: str = ""
    duration: float = 0
    only_for_first_release: bool = False  # release 0.1.0 does not know this field, and so obeys the budget

    def allowance(self, reason: str, pool_size: int, now: float) -> int | None:
        """None while the budget does not apply."""
        if self.only_for_first_release or (self.reasons and reason not in self.reasons):
            return None
        if self.schedule:
            hit = next(CronSim(self.schedule, datetime.fromtimestamp(now - self.duration, UTC)), None)
            if hit is None or hit.timestamp() > now:
                return None
        return math.ceil(pool_size * self.nodes / 100) if self.percent else self.nodes


class StaticSize(Value, frozen=True):
    replicas: int
    limits: Resources = {}  # `spec.limits`, which can hold only `nodes`


class NodePool(Value, frozen=True):
    """A static one has a limit of zero nodes and `consolidateAfter: Never`, whatever its spec says.

    So code that knows nothing of `static`, as in release 0.1.0, neither buys a node in it nor consolidates one.
    """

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
    static: StaticSize | None = None

    @property
    def stated_limits(self) -> Resources:
        """The limits to show to a user."""
        return self.static.limits if self.static else self.limits

    def allows(self, capacity_type: str) -> bool:
        return all(r.allows(capacity_type) for r in self.requirements if r.key == keys.CAPACITY_TYPE)

    def allowance(self, reason: str, size: int, now: float) -> int:
        """The tightest budget in force."""
        found = (budget.allowance(reason, size, now) for budget in self.budgets)
        return min((nodes for nodes in found if nodes is not None), default=size)
