"""How long a condition has lasted, by tidepack's own observation. Another machine's timestamp is never used for that.

Timers are lost with Redis, and every wait then starts again, which keeps nodes longer.
"""

from collections.abc import Mapping

from tidepack.model.base import digest
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Kind
from tidepack.model.safeguards import TimedCondition, Timer
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext
from tidepack.state.cluster import ClusterState

BLOCKED_RENEWAL = 20  # seconds; a stage that is still blocked says so again this often
EVENT_SECONDS = 600  # between two equal Events about something that lasts


def set_timer(state: ClusterState, condition: TimedCondition, name: str, new: Timer | None) -> Change:
    return Change(Kind.TIMER, f"{condition}/{name}", state.timer(condition, name), new)


def track(state: ClusterState, condition: TimedCondition, present: Mapping[str, str], now: float) -> list[Change]:
    """Leaves a timer running for exactly these names. One starts again when its detail changes."""
    running = state.timers(condition)
    stopped = [set_timer(state, condition, name, None) for name in running if name not in present]
    return stopped + [
        set_timer(state, condition, name, Timer(now, detail))
        for name, detail in present.items()
        if name not in running or running[name].detail != detail
    ]


def report_blocked(context: ClusterContext, claim: NodeClaim, reason: str, message: str) -> None:
    """Shows in an Event, in `explain` and in a metric why the node's next step cannot be taken."""
    now = context.clock.time()
    with context.view.current() as state:
        last = state.timer(TimedCondition.BLOCKED, claim.name)
        if last is None or last.detail != message or now >= last.since + BLOCKED_RENEWAL:
            context.apply([set_timer(state, TimedCondition.BLOCKED, claim.name, Timer(now, message))])
    if context.once_per(EVENT_SECONDS, f"blocked:{claim.name}:{digest(message)}"):
        context.record_event(claim, reason, message, warning=True)


def finished_timers(state: ClusterState, now: float) -> list[Change]:
    """Removes the blocks that no stage reports any more, and the notices of nodes that are leaving or gone."""
    blocks = [name for name, t in state.timers(TimedCondition.BLOCKED).items() if now > t.since + 2 * BLOCKED_RENEWAL]
    notices = [n for n in state.timers(TimedCondition.NOTICE) if n not in state.claims or state.claims[n].leaving]
    return [set_timer(state, TimedCondition.BLOCKED, name, None) for name in blocks] + [
        set_timer(state, TimedCondition.NOTICE, name, None) for name in notices
    ]
