"""Why a static pool is not at its replicas. That is shown by `status` and in an Event, and spaces the next tries."""

from tidepack.model.base import digest
from tidepack.model.records import Event, Kind
from tidepack.model.safeguards import TimedCondition, Timer
from tidepack.stages.context import Context, log
from tidepack.stages.status.announce import queue_events
from tidepack.stages.timers import EVENT_SECONDS, set_timer
from tidepack.state.cluster import ClusterState

_RETRY_SECONDS = 10  # a try can cost a plan, and most obstacles last for minutes


def is_resting(state: ClusterState, name: str, now: float) -> bool:
    last = state.timer(TimedCondition.SCALING_BLOCKED, name)
    return last is not None and now < last.since + _RETRY_SECONDS


def record_obstacle(context: Context, name: str, obstacle: str) -> None:
    """An empty text says that nothing is in the way."""
    with context.view.current() as state:
        pool, timer = state.pools.get(name), Timer(context.clock.time(), obstacle) if obstacle else None
        changes = [set_timer(state, TimedCondition.SCALING_BLOCKED, name, timer)]
    if pool and obstacle and context.once_per(EVENT_SECONDS, f"scaling:{name}:{digest(obstacle)}"):
        message = f"Pool {name} {obstacle}."
        log.warning(message, pool=name)
        event = Event(Kind.POOL, name, "ScalingBlocked", message, uid=pool.uid, warning=True)
        changes += queue_events(f"scaling-{name}", [event])
    context.apply([change for change in changes if change.old != change.new])
