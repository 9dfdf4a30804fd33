"""The report of `tidepack history`."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tidepack.model.history import RESTARTS, Action, HistoryEntry
from tidepack.ports.history import History
from tidepack.reports.base import FORMAT, Report
from tidepack.stages.history.entries import workload_of
from tidepack.state.cluster import ClusterState

# A StatefulSet makes a pod only when its predecessor has stopped. A creation time drops its fraction of a second.
_BEFORE_CREATION, _AFTER_CREATION = 120, 2


class Subject(NamedTuple):
    kind: str = ""  # Pod, Node, NodePool, or a workload's kind; empty is everything
    name: str = ""
    namespace: str = ""  # empty is every namespace


class RunningPod(NamedTuple):
    workload: str
    created: float
    claim: str


class Entry(Report):
    time: float
    action: str
    reason: str | None
    message: str
    pod: str | None
    workloads: list[str]
    node: str | None
    claim: str | None
    pool: str | None
    instance_id: str | None
    instance_type: str | None
    hourly_price: float | None


class HistoryReport(Report):
    format: int
    since: float
    until: float
    truncated: bool  # older entries were left out
    entries: list[Entry]  # oldest first


def running_pod(state: ClusterState, subject: Subject) -> RunningPod | None:
    key = f"{subject.namespace}/{subject.name}"
    pod = next((pod for pod in state.pods.values() if pod.name == subject.name and pod.key == key), None)
    if pod is None:
        return None
    claim = state.claim_of(state.nodes[pod.node]) if pod.node in state.nodes else None
    return RunningPod(workload_of(pod), pod.created, claim.name if claim else "")


def history_report(
    history: History, subject: Subject, since: float, until: float, limit: int, running: RunningPod | None = None
) -> HistoryReport:
    """`running` is the subject, if that is a pod which still exists."""
    if subject.kind == "Node":  # only later entries have a node's name, so those after `until` are needed too
        matching = (e for e in _of_node(history.entries(since, math.inf), subject.name) if e.time <= until)
    else:
        matching = (e for e in history.entries(since, until) if _concerns(e, subject) or _led_to(e, running))
    found = list(islice(matching, limit + 1))
    names = {entry.claim: entry.node for entry in found if entry.claim and entry.node}
    entries = [_public(entry, entry.node or names.get(entry.claim)) for entry in reversed(found[:limit])]
    return HistoryReport(FORMAT, since, until, len(found) > limit, entries)


def _of_node(newest_first: Iterable[HistoryEntry], name: str) -> Iterator[HistoryEntry]:
    """A node is named after its address, so several NodeClaims can have had one name."""
    claims = {name}
    for entry in newest_first:
        if name in (entry.node, entry.instance_id) or entry.claim in claims:
            claims.add(entry.claim or name)
            yield entry


def _concerns(entry: HistoryEntry, subject: Subject) -> bool:
    kind, name, namespace = subject
    if not kind:
        return not namespace or any(workload.startswith(f"{namespace}/") for workload in entry.workloads)
    if kind == "NodePool":
        return entry.pool == name
    return f"{namespace}/{kind}/{name}" in entry.workloads or (kind == "Pod" and entry.pod == f"{namespace}/{name}")


def _led_to(entry: HistoryEntry, pod: RunningPod | None) -> bool:
    """The launch of the pod's node, and the end of any sibling that it may have replaced."""
    if pod is None:
        return False
    if entry.action == Action.LAUNCHED:
        return entry.claim == pod.claim
    just_before = pod.created - _BEFORE_CREATION <= entry.time <= pod.created + _AFTER_CREATION
    return just_before and entry.action in RESTARTS and pod.workload in entry.workloads


def _public(entry: HistoryEntry, node: str | None) -> Entry:
    return Entry(
        time=round(entry.time, 3),
        action=str(entry.action),
        reason=entry.reason or None,
        message=entry.message,
        pod=entry.pod or None,
        workloads=list(entry.workloads),
        node=node,
        claim=entry.claim or None,
        pool=entry.pool or None,
        instance_id=entry.instance_id or None,
        instance_type=entry.instance_type or None,
        hourly_price=entry.price or None,
    )
