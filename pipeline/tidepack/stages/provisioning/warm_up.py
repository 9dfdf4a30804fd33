"""Pays a pack worker's one-time costs before its first batch: the compiled catalog, the offerings and the solver."""

from tidepack.model.pods import Pod, PodShape
from tidepack.model.resources import CPU, MEMORY, PODS
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.stages.context import Context, log
from tidepack.state.cluster import ClusterState

_SIZES, _REPLICAS = 6, 6  # too many for the exact search, which would not start the solver


def warm_up(context: Context, state: ClusterState) -> None:
    """Plans some made-up pods and drops the plan. It does nothing until that is possible, or after any other plan."""
    if context.planner.has_started or not (state.catalog.types and state.pools and state.resolved):
        return
    pods: list[Pod] = []
    for size in range(1, _SIZES + 1):
        shape = PodShape("", {CPU: 250 * size, MEMORY: size << 29, PODS: 1}).changed()
        pods += (Pod(f"{size}-{number}", f"{size}-{number}", shape) for number in range(_REPLICAS))
    try:
        scheduling = context.planner.prepare(state.snapshot(context.clock.time()), pods)
        plan(scheduling, PlanRequest(pods, closed=frozenset(state.state_nodes), thorough=False))
    except Exception:  # a batch deals with such a failure, and the view must still be kept warm
        log.exception("the planner was not warmed up")
