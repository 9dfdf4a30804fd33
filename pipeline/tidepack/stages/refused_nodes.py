"""Remembers the nodes on which the scheduler would not put a pod, although by our rules it could.

The scheduler then knows something that we do not, such as an extender's verdict. Without this record, consolidation
would move the pod towards that node again and again, and a new node would be bought for it each time.
"""

from collections.abc import Iterator
from itertools import islice

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import digest
from tidepack.model.pods import Pod
from tidepack.model.records import Event, Kind
from tidepack.model.resources import available
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.nodeclaim.misses import place_again
from tidepack.stages.status.announce import queue_events
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

_REMEMBERED_SECONDS = 86400
_CHECK_SECONDS = 60  # between two trial plans for one workload and node
_CHECKS_A_SWEEP = 5


def review_refused_nodes(context: Context, state: ClusterState) -> None:
    now = context.clock.time()
    suspects = {(pod.shape.workload, node): (pod, found) for pod, node, found in _planned_in_vain(state)}
    due = (key for key in suspects if context.once_per(_CHECK_SECONDS, f"refused:{':'.join(key)}"))
    known = {workload: _still_refused(state, workload, now) for workload in state.refused_nodes}
    events: dict[str, list[Event]] = {}
    for workload, node in islice(due, _CHECKS_A_SWEEP):
        pod, found = suspects[workload, node]
        if place_again(context, state, found.name, [pod.uid]).accepted:
            known.setdefault(workload, {})[node] = now
            events.setdefault(workload, []).append(_event(pod, node))
    for workload, nodes in known.items():
        if nodes != (last := state.refused_nodes.get(workload)):
            told = queue_events(f"refused-{digest((workload, nodes))}", events.get(workload, []))
            if context.commit([Change(Kind.REFUSED_NODES, workload, last, nodes or None), *told]).committed and told:
                log.warning("the scheduler refuses planned room", workload=workload, nodes=sorted(nodes))


def _still_refused(state: ClusterState, workload: str, now: float) -> dict[str, float]:
    nodes = state.refused_nodes[workload].items()
    return {node: since for node, since in nodes if node in state.nodes and now < since + _REMEMBERED_SECONDS}


def _planned_in_vain(state: ClusterState) -> Iterator[tuple[Pod, str, StateNode]]:
    """The unschedulable pods that were planned on an open node which still has the room."""
    for phase in (AssignmentPhase.PLACED, AssignmentPhase.REFUSED):
        for assignments in state.assignments_by[phase].values():
            for uid, assignment in assignments.items():
                pod = state.pods.get(uid) if assignment.avoid else None
                if not (pod and pod.pending and pod.unschedulable and pod.shape.owner):
                    continue
                found = state.state_nodes.get(assignment.avoid[-1])
                if not (found and found.usable and found.node) or found.node.cordoned:
                    continue
                requests = pod.shape.requests.items()
                roomy = all(available(found.allocatable, r) - found.used.get(r, 0) >= n for r, n in requests)
                if roomy and found.node.name not in state.refused_nodes.get(pod.shape.workload, ()):
                    yield pod, found.node.name, found


def _event(pod: Pod, node: str) -> Event:
    message = (
        f"It was planned on {node}, which has room for it, but its scheduler did not put it there; see its "
        f"FailedScheduling Events. For a day, no move counts on that node for the pods of {pod.shape.owner}."
    )
    return Event(Kind.POD, pod.name, "PlacementCorrected", message, pod.shape.namespace, pod.uid, warning=True)
