"""Finds the pods that crash the planner, so that the rest of their batch goes on."""

from tidepack.model.assignments import AssignmentPhase, Batch
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.provisioning.batches import dispatch
from tidepack.stages.provisioning.outcome import BatchOutcome
from tidepack.stages.status.announce import queue_events
from tidepack.state.assignments import QUARANTINE

FATAL_STARTS = 2  # one death may be chance
_SPLIT = 16
CRASHED = "Planning this pod crashed its worker several times; it will be tried again."
# Seconds that a crashing pod is set aside. The first time is short, since two outages look just like two crashes.
_SUSPECT_SECONDS, _POISON_SECONDS = 10, 300


def split(context: Context, batch: Batch) -> str:
    """Splits a batch that kills its worker by pod shape. Once one shape stands alone, its pods are set aside."""
    with context.view.current() as state:
        assignments = dict(state.assignments_by[AssignmentPhase.BATCH].get(batch.id, {}))
        shapes: dict[str, list[str]] = {}
        outcome = BatchOutcome(context, state, batch, assignments)
        pods = outcome.take_waiting_pods()
        for pod in pods:
            shapes.setdefault(pod.shape.id, []).append(pod.uid)
        if len(shapes) == 1:
            for pod in pods:
                wait = _POISON_SECONDS if batch.pool == QUARANTINE else _SUSPECT_SECONDS
                outcome.back_off(pod, CRASHED, wait, quarantine=True)
        else:
            for number in range(min(_SPLIT, len(shapes))):
                own = {uid: assignments[uid] for uids in list(shapes.values())[number::_SPLIT] for uid in uids}
                outcome.rebatch(own, "split", starts=FATAL_STARTS - 1)
    pieces = outcome.follow_ups
    changes = [Change(Kind.BATCH, batch.id, batch, None), *outcome.changes, *queue_events(batch.id, outcome.events)]
    if not context.commit(changes).committed:
        return ""
    for piece in pieces:
        dispatch(context, piece)
    log.error("batch crashed its workers", batch=batch.id, pieces=len(pieces), refused=outcome.refused)
    return f"batch {batch.id} crashed its workers: {f'split in {len(pieces)}' if pieces else 'its pods are set aside'}"
