"""Posts pods' Events after the commit, so that pack workers need no access to the cluster."""

from collections.abc import Sequence

from tidepack.model.base import counted
from tidepack.model.records import Event, Kind
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext
from tidepack.stages.tasks import Task

_EVENTS_A_TASK = 100


def queue_events(origin: str, events: Sequence[Event]) -> list[Change]:
    starts = range(0, len(events), _EVENTS_A_TASK)
    return [Change(Kind.EVENTS, f"{origin}-{n}", None, tuple(events[n : n + _EVENTS_A_TASK])) for n in starts]


def announce(context: ClusterContext, key: str) -> str:
    with context.lease(Task.ANNOUNCE, key) as held:
        with context.view.current() as state:
            events: tuple[Event, ...] | None = state.events.get(key)
        if not held or events is None:
            return ""
        for event in events:
            context.cluster.post(event)
        context.apply([Change(Kind.EVENTS, key, events, None)])
        return f"posted {counted(len(events), 'Event')}"
