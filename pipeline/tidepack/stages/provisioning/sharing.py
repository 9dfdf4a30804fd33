"""Keeps the batches that are packed at once from wanting the same gaps, or the same last part of a limit."""

from collections.abc import Mapping
from dataclasses import replace

from tidepack.planning.capacity.launch_options import trim_options
from tidepack.planning.capacity.limits import limits, stated_limits
from tidepack.planning.capacity.quotas import quota_limits
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.planning.scheduling.room_share import OpenRoom
from tidepack.stages.context import Context
from tidepack.stages.provisioning.commit import ROOM
from tidepack.stages.provisioning.outcome import BatchOutcome
from tidepack.stages.tasks import Task

_UNSHARED = "unshared"


class BatchShare:
    """A batch's part of the open room. Making it tells the other batches, for as long as this one is being packed."""

    def __init__(self, outcome: BatchOutcome, scheduling: SchedulingContext, request: PlanRequest) -> None:
        self._outcome, self._closed = outcome, frozenset[str]()
        shares = outcome.batch.why != _UNSHARED and not outcome.context.settings.dry_run
        self._room = OpenRoom(scheduling, request) if shares and scheduling.snapshot.state_nodes else None
        if self._room:
            wanted, self._closed = self._room.share(self._taken([]))
            if wanted:
                self._closed |= self._taken(wanted)  # whoever asked in between came first
        self.request = replace(request, closed=request.closed | self._closed)

    def _taken(self, wanted: list[str]) -> frozenset[str]:
        context, lease = self._outcome.context, Task.PACK.lease.name.format(self._outcome.batch.id)
        names = context.store.share(lease, context.view.position, [ROOM + name for name in wanted])
        return frozenset(name.removeprefix(ROOM) for name in names if name.startswith(ROOM))

    def pass_on_refusals(self, plan: Plan) -> None:
        """No pod is refused, or drops a preference, for another batch's sake. They get a batch that sees all nodes."""
        refused = {refusal.pod.uid: self._outcome.assignments[refusal.pod.uid] for refusal in plan.refused}
        if refused and self._room and self._room.has_room(self._closed, refused):
            self._outcome.rebatch(refused, _UNSHARED)
            plan.refused = []


def yield_limits(context: Context, scheduling: SchedulingContext, plan: Plan, granted: Mapping[str, int]) -> None:
    """Drops the launch options for which the limits have no room left after the plans committed since `granted`.

    A plan is charged for the largest option of each node. So two plans whose chosen types fit a limit together would
    otherwise conflict over their alternatives.
    """
    if not plan.nodes or not (stated_limits(scheduling) or any(quota_limits(scheduling))):
        return
    if (now := context.store.granted()) == granted:
        return
    tight, pools = [], {node.target.pool.name for node in plan.nodes}
    for stated in (*limits(scheduling, pools=pools), *quota_limits(scheduling)):
        limit = stated._replace(used=stated.used + now.get(stated.key, 0) - granted.get(stated.key, 0))
        if limit.used > stated.used and limit.most(plan.nodes, essential=True) <= limit.left < limit.most(plan.nodes):
            tight.append(limit)
    trim_options(plan.nodes, tight)
