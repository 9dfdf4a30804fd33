"""What `status`, `explain`, `plan`, `audit` and `diff` say about CapacityBuffers."""

from collections import Counter
from collections.abc import Iterator

from tidepack.model.base import InputError, counted
from tidepack.planning.headroom.chunks import buffer_of, served_chunks
from tidepack.planning.headroom.room import find_room
from tidepack.planning.planner import Planner
from tidepack.reports.base import FORMAT, Report
from tidepack.state.buffers import resolve_buffers
from tidepack.state.cluster import ClusterState


class BufferReport(Report):
    name: str
    chunks: int
    ready: int  # those that have room on open nodes
    reason: str
    message: str


class BufferExplanation(Report):
    format: int
    buffer: BufferReport
    summary: str
    nodes: dict[str, int]  # how many chunks have room on each
    launching: list[str]  # the NodeClaims that were launched for it and are still starting


def buffer_reports(state: ClusterState) -> list[BufferReport]:
    return [_report(state, key) for key in sorted(state.buffers)]


def explain_buffer(state: ClusterState, key: str) -> BufferExplanation:
    if key not in state.buffers:
        raise InputError(f"there is no CapacityBuffer {key}")
    report, status = _report(state, key), state.buffer_statuses.get(key)
    nodes, launching = (dict(sorted(status.nodes.items())), list(status.launches.claims)) if status else ({}, [])
    return BufferExplanation(FORMAT, report, f"{key}: {report.message}", nodes, launching)


def _report(state: ClusterState, key: str) -> BufferReport:
    if (status := state.buffer_statuses.get(key)) is None:
        return BufferReport(key, 0, 0, "Unseen", "No refill has looked at it yet.")
    return BufferReport(key, status.chunks, status.ready, status.reason.value, status.message)


def buffer_caveats(state: ClusterState) -> Iterator[str]:
    for buffer in resolve_buffers(state):
        if buffer.problem:
            yield f"CapacityBuffer {buffer.key} gets no room: {buffer.problem}."
        elif buffer.cap_warning:
            yield f"CapacityBuffer {buffer.key} gets {counted(buffer.chunks, 'chunk')}. {buffer.cap_warning}"


def shortfalls(state: ClusterState, planner: Planner) -> Iterator[str]:
    if chunks := served_chunks(state, planner.policy):
        missing = find_room(planner.prepare(state.snapshot(), chunks), chunks).missing
        for key, count in sorted(Counter(map(buffer_of, missing)).items()):
            yield f"CapacityBuffer {key} lacks room for {counted(count, 'chunk')}, which no figure includes."
