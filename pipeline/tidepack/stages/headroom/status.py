"""Shows how each buffer stands: in its status or, if another autoscaler writes that, in an Event."""

from collections.abc import Iterator, Mapping

from tidepack.manifests.common import Document, format_time
from tidepack.model.base import counted, digest
from tidepack.model.buffers import (
    ACTIVE_CAPACITY,
    MESSAGE_PREFIX,
    BufferCondition,
    BufferReason,
    BufferStatus,
    CapacityBuffer,
)
from tidepack.model.records import Event, Kind
from tidepack.ports.errors import OutageError
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.tasks import Task
from tidepack.stages.timers import EVENT_SECONDS
from tidepack.state.cluster import ClusterState

_WARNINGS = (BufferReason.NO_ROOM, BufferReason.INVALID)
_MAX_MESSAGE = 4096


def overdue_statuses(state: ClusterState, statuses: Mapping[str, BufferStatus]) -> Iterator[str]:
    """The buffers about which there is something to say."""
    buffers = state.buffers
    for key in sorted(statuses.keys() & buffers.keys()):
        buffer, status = buffers[key], statuses[key]
        if not _is_ours_to_write(state, buffer, status):
            if status.reason in _WARNINGS:
                yield key
        elif (buffer.status_replicas, buffer.conditions) != (status.chunks, _conditions(status)):
            yield key


def write_statuses(context: ClusterContext) -> str:
    with context.lease(Task.BUFFER_STATUS) as held:
        if not held:
            return ""
        with context.view.current() as state:
            buffers, statuses = state.buffers, state.buffer_statuses
            due = [(buffers[key], statuses[key]) for key in overdue_statuses(state, statuses)]
            writable = {buffer.key for buffer, status in due if _is_ours_to_write(state, buffer, status)}
            own = set(state.own_buffers)
        written, stop = 0, context.clock.time() + context.settings.task_deadline_seconds / 2
        for buffer, status in due:
            if context.clock.time() > stop:  # the next refill sends this task again
                break
            kind = Kind.CAPACITY_BUFFER if buffer.key in own else Kind.UPSTREAM_BUFFER
            if buffer.key in writable:
                written += _patch(context, kind, buffer, status)
            elif context.once_per(EVENT_SECONDS, f"buffer:{digest((buffer.uid, status.reason))}"):
                event = Event(kind, buffer.name, status.reason, status.message, buffer.namespace, buffer.uid, True)
                context.cluster.post(event)
    return f"wrote the status of {counted(written, 'buffer')}" if written else ""


def _is_ours_to_write(state: ClusterState, buffer: CapacityBuffer, status: BufferStatus) -> bool:
    if buffer.key in state.own_buffers:
        return True
    # A buffer that tidepack leaves alone is likely to be another autoscaler's, which will write its status.
    return not buffer.has_foreign_status and status.reason is not BufferReason.NOT_SERVED


def _conditions(status: BufferStatus) -> tuple[BufferCondition, ...]:
    message = (MESSAGE_PREFIX + status.message)[:_MAX_MESSAGE]
    if status.reason is BufferReason.INVALID:
        resolved = BufferCondition("ReadyForProvisioning", "False", status.reason.value, message)
    else:
        size = f"{MESSAGE_PREFIX}It has {counted(status.chunks, 'chunk')}."
        resolved = BufferCondition("ReadyForProvisioning", "True", "Resolved", size)
    has_room = status.reason is BufferReason.HAS_ROOM
    return resolved, BufferCondition("Provisioning", str(has_room), status.reason.value, message)


def _patch(context: ClusterContext, kind: Kind, buffer: CapacityBuffer, status: BufferStatus) -> bool:
    now = format_time(context.clock.time())
    since = {(old.type, old.status): buffer.transitions.get(old.type) for old in buffer.conditions}
    conditions: list[Document] = [
        {"type": new.type, "status": new.status, "reason": new.reason, "message": new.message}
        | {"lastTransitionTime": since.get((new.type, new.status)) or now}
        for new in _conditions(status)
    ]
    body = {"replicas": status.chunks, "provisioningStrategy": ACTIVE_CAPACITY, "conditions": conditions}
    try:
        context.cluster.patch_status(kind, buffer.key, body)
    except OutageError as error:  # the other buffers still get theirs
        if context.once_per(EVENT_SECONDS, f"buffer-status:{buffer.uid}"):
            log.warning("a status was not written", object=f"{kind}/{buffer.key}", error=str(error))
        return False
    return True
