"""The batcher: gives each waiting pod a ticket, and closes windows into batches."""

from collections.abc import Iterator

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.base import counted
from tidepack.model.pods import PodShape
from tidepack.model.records import RESTORED, Kind
from tidepack.model.resources import available
from tidepack.model.taints import untolerated
from tidepack.planning.scheduling.preferences import preferences
from tidepack.ports.store import Change
from tidepack.stages.context import Context
from tidepack.stages.pause import could_serve, in_scope
from tidepack.stages.provisioning.batches import awaits_verdict, configuration, retry_fingerprint, send_to_pack
from tidepack.stages.provisioning.settle import restore_assignments, settle_assignments
from tidepack.stages.tasks import Task
from tidepack.stages.unreadable import set_aside_unreadable
from tidepack.state.cluster import ClusterState

NO_POOL = "(no pool)"
# Pods that crashed a planner get a window of their own, so that their retries harm no other pod.
CRASHED, QUARANTINE = "Planning this pod crashed its worker several times; it will be tried again.", "(quarantine)"
BACKOFF = "backoff:"
_VERDICT_SECONDS = 2  # a scheduler that keeps up needs milliseconds, but creation times are whole seconds
_SLOW_LOOK, _LONGEST_REST = 0.1, 0.75  # seconds; the rest is shorter than a window's idle time
_CLOUD_PATIENCE = 60  # seconds that a window waits for the first catalog, or for a changed node class


def batch(context: Context) -> str:
    with context.lease(Task.BATCH) as held:
        if not held:
            context.send_later(Task.BATCH, delay=0.2)
            return ""
        started = context.clock.time()
        with context.view.current(restoring=True) as state:
            set_aside_unreadable(context, state)
        with context.view.current(restoring=True) as state:
            if RESTORED not in state.records[Kind.NOTE]:
                restore_assignments(context, state)
        with context.view.current() as state:
            settle_assignments(context, state)
        with context.view.current() as state:
            context.apply([*_admissions(context, state), *_retries(context, state)])
        with context.view.current() as state:
            summary = _close_windows(context, state)
        # A look goes through every waiting pod. With thousands, one look after another would starve the binds.
        if (spent := context.clock.time() - started) > _SLOW_LOOK:
            context.clock.sleep(min(3 * spent, _LONGEST_REST))
    return summary


def window_of(state: ClusterState, shape: PodShape) -> str:
    return next((pool.name for pool in state.pools_in_order() if could_serve(pool, shape)), NO_POOL)


def _admissions(context: Context, state: ClusterState) -> Iterator[Change]:
    now = context.clock.time()
    behind = _scheduler_is_behind(state, now)
    # These pods' room is being planned already, under their predecessors' names.
    awaited = {
        t.reservation.lineage
        for held in state.assignments_by[AssignmentPhase.BATCH].values()
        for t in held.values()
        if t.reservation
    }
    for pods in state.pending.values():
        new = [pod for uid, pod in pods.items() if uid not in state.assignments]
        if not new or new[0].shape.lineage in awaited or not in_scope(state, context.settings, shape := new[0].shape):
            continue
        # The scheduler marks only 50 pods a second, and its verdict on one replica holds for the rest.
        if not (shape.owner and any(pod.unschedulable for pod in pods.values())):
            # For a preference we would buy a node, where the scheduler might make do with the ones that it has.
            hurried = behind and not (preferences(shape, False) and _has_open_room(state, shape))
            new = [pod for pod in new if pod.unschedulable or (hurried and awaits_verdict(pod))]
        assignment = PodAssignment(AssignmentPhase.WINDOW, window_of(state, shape), now, seen=now)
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
    """In a scale-up, verdicts that trickle in would cut the burst into many small, poorly packed batches."""
    short = late = False
    for pods in state.pending.values():
        for uid, pod in pods.items():
            if pod.unschedulable:
                short = short or (
                    uid in state.assignments and state.assignments[uid].phase is not AssignmentPhase.REFUSED
                )
            else:
                late = late or (now > pod.created + _VERDICT_SECONDS and awaits_verdict(pod))
            if short and late:
                return True
    return False


def _retries(context: Context, state: ClusterState) -> Iterator[Change]:
    if not state.assignments_by[AssignmentPhase.REFUSED]:
        return
    now, windows = context.clock.time(), dict[str, str]()
    present, configured = retry_fingerprint(state, now), configuration(state)
    for then, refused in state.assignments_by[AssignmentPhase.REFUSED].items():
        changed = then != (BACKOFF + configured if then.startswith(BACKOFF) else present)
        for uid, assignment in refused.items():
            # A busy cluster changes all the time, so the longer a pod has waited, the less each change counts.
            rested = assignment.configuration != configured or now - assignment.since > min(
                (assignment.since - assignment.seen) / 4, 30
            )
            if (pod := state.pods.get(uid)) and pod.pending and (now >= assignment.retry or (changed and rested)):
                window = windows.get(pod.shape.id) or windows.setdefault(pod.shape.id, window_of(state, pod.shape))
                window = QUARANTINE if assignment.reason == CRASHED else window
                again = replace(
                    assignment, phase=AssignmentPhase.WINDOW, holder=window, since=now, level=0, dropped=(), avoid=()
                )
                yield Change(Kind.ASSIGNMENT, uid, assignment, again)


def _close_windows(context: Context, state: ClusterState) -> str:
    settings, now, summaries = context.settings, context.clock.time(), []
    for pool, waiting in state.assignments_by[AssignmentPhase.WINDOW].items():
        # Replicas side by side, so that a full window cuts through as few owners as it can.
        queued = sorted(
            waiting.items(), key=lambda e: (e[1].since, (e[0] in state.pods and state.pods[e[0]].shape.id) or "")
        )
        opened, last = queued[0][1].since, queued[-1][1].since
        due, why = min((last + settings.batch_idle_seconds, "idle"), (opened + settings.batch_max_seconds, "age"))
        if awaiting_cloud(state) and now < opened + _CLOUD_PATIENCE:
            continue
        if len(queued) >= settings.batch_max_pods:
            queued, why = queued[: len(queued) - len(queued) % settings.batch_max_pods], "size"
            context.send_later(Task.BATCH, delay=0.1)
        elif now < due:
            # One timer a window. New pods only put its end off, so an early timer just sets the next.
            if context.once_per(due - now, f"window:{pool}"):
                context.queue.send(Task.BATCH, delay=due - now + 0.01)
            continue
        for closed in send_to_pack(context, {uid: (assignment, assignment) for uid, assignment in queued}, why, pool):
            summaries.append(f"batch {closed.id}: {counted(closed.pods, 'pod')} for {pool}, closed by {why}")
    return "; ".join(summaries)


def awaiting_cloud(state: ClusterState) -> bool:
    resolved = {name: found.spec_hash for name, found in state.resolved.items()}
    return not state.catalog.id or any(resolved.get(name) != c.spec_hash for name, c in state.node_classes.items())
