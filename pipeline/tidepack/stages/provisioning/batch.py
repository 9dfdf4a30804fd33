"""The batcher. It gives each pending pod an assignment in a window, and closes windows into batches."""

from collections.abc import Iterator

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted
from tidepack.model.pods import PodShape
from tidepack.model.records import RESTORED, Kind
from tidepack.model.resources import available
from tidepack.model.taints import untolerated
from tidepack.planning.scheduling.preferences import preferences
from tidepack.ports.store import Change
from tidepack.stages.binding import binds_directly
from tidepack.stages.context import Context
from tidepack.stages.gangs.waiting import is_left_to_gang, waiting_gangs
from tidepack.stages.provisioning.batches import awaits_scheduler, send_to_pack
from tidepack.stages.provisioning.displaced import replan_displaced
from tidepack.stages.provisioning.reconcile import reconcile_assignments, restore_assignments
from tidepack.stages.provisioning.windows import closing_time
from tidepack.stages.scope import could_serve, in_scope
from tidepack.stages.tasks import Task
from tidepack.stages.unreadable import set_aside_unreadable
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration, retry_fingerprint

NO_POOL = "(no pool)"
_SCHEDULER_SECONDS = 2  # a scheduler that keeps up needs milliseconds, but creation times are whole seconds
_SHORTEST_REST, _LONGEST_REST = 0.1, 0.75  # seconds; the longest is still shorter than a window's idle time
_GANG_SECONDS = 0.5  # between two looks at the gangs while their pods are being made
_CLOUD_SECONDS = 60  # how long a window waits for the first catalog, or for a changed node class to be resolved


def batch(context: Context) -> str:
    """A run goes through every pending pod, so runs are spaced. This is the only place that paces them."""
    with context.lease(Task.BATCH) as held:
        if not (held and context.once_per(_SHORTEST_REST, "batcher")):
            context.send_later(Task.BATCH, delay=_SHORTEST_REST)
            return ""
        started = context.clock.time()
        summary = _run(context)
        # With thousands of pods, one run straight after another would starve the binds.
        if (spent := context.clock.time() - started) > _SHORTEST_REST:
            context.once_per(min(3 * spent, _LONGEST_REST), "batcher")
    return summary


def _run(context: Context) -> str:
    """Each step reads the view again, so that it sees the changes of the step before."""
    with context.view.current(restoring=True) as state:
        set_aside_unreadable(context, state)
    with context.view.current(restoring=True) as state:
        if RESTORED not in state.notes:
            restore_assignments(context, state)
    with context.view.current() as state:
        reconcile_assignments(context, state)
    with context.view.current() as state:
        if not binds_directly(state, context.settings):
            replan_displaced(context, state)
    with context.view.current() as state:
        context.apply([*_new_pods(context, state), *_retries(context, state)])
        if waiting_gangs(state, context.settings):
            context.send_later(Task.GANGS, delay=_GANG_SECONDS)
    with context.view.current() as state:
        return _close_windows(context, state)


def window_of(state: ClusterState, shape: PodShape) -> str:
    return next((pool.name for pool in state.pools_in_order() if could_serve(pool, shape)), NO_POOL)


def _new_pods(context: Context, state: ClusterState) -> Iterator[Change]:
    now = context.clock.time()
    known = state.assignments.keys()
    unassigned = [pods for pods in state.pending.values() if not pods.keys() <= known]
    behind = bool(unassigned) and _scheduler_is_behind(state, now)
    # Room for these pods is being planned already, as reservations for the pods that they replace.
    batched = (found for batch in state.assignments_by[AssignmentPhase.BATCH].values() for found in batch.values())
    reserved = {assignment.reservation.lineage for assignment in batched if assignment.reservation}
    for pods in unassigned:
        new = [pod for uid, pod in pods.items() if uid not in known]
        if (shape := new[0].shape).lineage in reserved or not in_scope(state, context.settings, shape):
            continue
        if shape.gang:
            new = [pod for pod in new if not is_left_to_gang(state, pod, now)]
        # The scheduler marks only 50 pods a second, and if one replica is Unschedulable then so are the rest.
        if not (shape.owner and any(pod.unschedulable for pod in pods.values())):
            # For a preference we would buy a node, where the scheduler might make do with the ones that it has.
            skip_scheduler = behind and not (preferences(shape, False) and _has_open_room(state, shape))
            new = [pod for pod in new if pod.unschedulable or (skip_scheduler and awaits_scheduler(pod))]
        assignment = transitions.enter_window(window_of(state, shape), now)
        yield from (Change(Kind.ASSIGNMENT, pod.uid, None, assignment) for pod in new)


def _has_open_room(state: ClusterState, shape: PodShape) -> bool:
    return any(
        all(available(state_node.allocatable, r) - state_node.used.get(r, 0) >= n for r, n in shape.requests.items())
        for state_node in state.state_nodes.values()
        if state_node.node
        and not state_node.node.cordoned
        and not untolerated(state_node.node.taints, shape.tolerations)
    )


def _scheduler_is_behind(state: ClusterState, now: float) -> bool:
    """Waiting for a slow scheduler in a scale-up would cut the burst into many small, poorly packed batches."""
    scaling_up = late = False
    for pods in state.pending.values():
        for uid, pod in pods.items():
            if not pod.unschedulable:
                late = late or (now > pod.created + _SCHEDULER_SECONDS and awaits_scheduler(pod))
            elif assignment := state.assignments.get(uid):
                scaling_up = scaling_up or assignment.phase is not AssignmentPhase.REFUSED
            if scaling_up and late:
                return True
    return False


def _retries(context: Context, state: ClusterState) -> Iterator[Change]:
    if not state.assignments_by[AssignmentPhase.REFUSED]:
        return
    now, windows = context.clock.time(), dict[str, str]()
    fingerprint, configured = retry_fingerprint(state, now), configuration(state)
    for refused in state.assignments_by[AssignmentPhase.REFUSED].values():
        for uid, assignment in refused.items():
            pod = state.pods.get(uid)
            if not (pod and pod.pending) or is_left_to_gang(state, pod, now):
                continue
            if transitions.is_due(assignment, now, configured, fingerprint):
                if pod.shape.id not in windows:
                    windows[pod.shape.id] = window_of(state, pod.shape)
                window = transitions.QUARANTINE if transitions.is_quarantined(assignment) else windows[pod.shape.id]
                yield Change(Kind.ASSIGNMENT, uid, assignment, transitions.retry(assignment, window, now))


def _close_windows(context: Context, state: ClusterState) -> str:
    settings, now, summaries = context.settings, context.clock.time(), []
    for pool, waiting in state.assignments_by[AssignmentPhase.WINDOW].items():
        due, why = closing_time(state, settings, pool, waiting)
        if awaiting_cloud(state) and now < min(assignment.since for assignment in waiting.values()) + _CLOUD_SECONDS:
            continue
        full = len(waiting) >= settings.batch_max_pods
        if now < due and not full:
            # Each window has one timer. New pods only postpone its end, so a timer that fires early sets the next.
            if context.once_per(due - now, f"window:{pool}"):
                context.queue.send(Task.BATCH, delay=due - now + 0.01)
            continue
        # Replicas are kept together, so that a full window splits as few workloads as it can.
        queued = sorted(
            waiting.items(), key=lambda e: (e[1].since, (e[0] in state.pods and state.pods[e[0]].shape.id) or "")
        )
        if full:
            queued, why = queued[: len(queued) - len(queued) % settings.batch_max_pods], "size"
            context.send_later(Task.BATCH, delay=0.1)
        for closed in send_to_pack(context, {uid: (assignment, assignment) for uid, assignment in queued}, why, pool):
            summaries.append(f"batch {closed.id}: {counted(closed.pods, 'pod')} for {pool}, closed by {why}")
    return "; ".join(summaries)


def awaiting_cloud(state: ClusterState) -> bool:
    resolved = {name: found.spec_hash for name, found in state.resolved.items()}
    return not state.catalog.id or any(resolved.get(name) != c.spec_hash for name, c in state.node_classes.items())
