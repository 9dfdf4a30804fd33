"""The task that looks at every gang which waits. The batcher sends it while there is one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from tidepack.model.gangs import GANG_ANNOTATION
from tidepack.model.nodeclaims import NodeClaim
from tidepack.ports.errors import OutageError
from tidepack.stages.context import Context, log
from tidepack.stages.gangs.bookings import keep_bookings
from tidepack.stages.gangs.conditions import outdated_requests
from tidepack.stages.gangs.progress import Progress, set_aside
from tidepack.stages.gangs.step import Step
from tidepack.stages.gangs.waiting import waiting_gangs
from tidepack.stages.provisioning.pack import EXCLUSIVE
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import retry_fingerprint

_STEPS = 4  # for one gang in one run
_RUN_SECONDS = 1  # after which the batches that wait for this worker have their turn
_AGAIN = 0.2


def review(context: Context) -> str:
    """One worker takes the gangs in turn, so two of them never share out what would have been enough for one."""
    with context.lease(Task.GANGS) as held:
        if not held:
            return ""
        stop, summaries = context.clock.time() + _RUN_SECONDS, dict[str, str]()
        with context.view.current() as state:
            due = [(key, 0) for key in reversed(waiting_gangs(state, context.settings))]
        while due and context.clock.time() < stop:
            if (stepped := _next_step(context, due)) is None:
                break
            step, count, committed = stepped
            if not committed and step.guards:  # else a stream of small plans could keep a large one out for good
                with context.store.lease(EXCLUSIVE, context.settings.task_deadline_seconds) as alone:
                    if alone and (stepped := _next_step(context, [(step.gang.key, count)])):
                        step, count, committed = stepped
            if committed:
                summaries[step.gang.key] = step.status.message
            if count < _STEPS:
                due.append((step.gang.key, count))
        with context.view.current() as state:
            writes = any(status.given_back for status in state.gangs.values())
            writes = writes or any(outdated_requests(state, context.settings, context.clock.time()))
    if due:
        context.send_later(Task.GANGS, delay=_AGAIN)
    if writes and not context.settings.dry_run:
        context.send_later(Task.SETTLE_GANGS, delay=0.05)
    return " ".join(filter(None, summaries.values()))


def _next_step(context: Context, due: list[tuple[str, int]]) -> tuple[Step, int, bool] | None:
    """Takes gangs off the end of `due` until one needs a change. Returns it, its number, and whether it was made."""
    granted = context.store.granted()
    with context.view.current() as state:
        claims: dict[str, list[NodeClaim]] = {}
        for claim in state.claims.values():
            if key := claim.annotations.get(GANG_ANNOTATION):
                claims.setdefault(key, []).append(claim)
        fingerprint = cache(partial(retry_fingerprint, state, context.clock.time()))
        while due:
            key, count = due.pop()
            step = _look(context, state, key, claims.get(key, ()), fingerprint, granted)
            if step.changes():
                return step, count + 1, step.commit()
    return None


def _look(
    context: Context,
    state: ClusterState,
    key: str,
    claims: Sequence[NodeClaim],
    fingerprint: Callable[[], str],
    granted: Mapping[str, int],
) -> Step:
    step = Step(context, state, key)
    try:
        if step.gang.awaits_listing:
            step.finished = step.stored is None  # so that nothing is written
            return step
        keep_bookings(step, claims)
        if not step.assignments:  # else the next look sees them
            Progress(step, claims, fingerprint).advance(granted)
    except OutageError:
        raise
    except Exception:  # one gang must not stop the others
        log.exception("planning failed", gang=key)
        step = Step(context, state, key)
        if not (step.status.retry and step.now < step.status.retry.retry_at):
            set_aside(step, step.gang.waiting, f"Planning {step.gang.name} failed; the workers' log has the error.")
    return step
