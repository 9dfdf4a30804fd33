"""Makes batches out of assignments, and sends them to the pack workers."""

from collections.abc import Mapping

from tidepack.model.assignments import Batch, PodAssignment
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.state import assignments as transitions

# By pod UID: the stored assignment, and the one that goes into the batch.
Updates = Mapping[str, tuple[PodAssignment | None, PodAssignment]]


def new_batch(
    context: Context, updates: Updates, why: str, pool: str = "", starts: int = 0
) -> tuple[Batch, list[Change]]:
    now, number = context.clock.time(), str(context.store.next_number("batch"))
    batch = Batch(number, pool, now, why, len(updates), relaxing=why == "relax", starts=starts)
    changes = [Change(Kind.BATCH, number, None, batch)]
    for uid, (stored, assignment) in updates.items():
        changes.append(Change(Kind.ASSIGNMENT, uid, stored, transitions.join_batch(assignment, number, now)))
    return batch, changes


def dispatch(context: Context, batch: Batch) -> None:
    context.queue.send(Task.RELAX if batch.relaxing else Task.PACK, batch.id)
    context.metrics.observe(Metric.BATCH_PODS, batch.pods, batch.why)
    log.info("batch closed", batch=batch.id, pods=batch.pods, why=batch.why, pool=batch.pool)


def send_to_pack(context: Context, updates: Updates, why: str, pool: str = "") -> list[Batch]:
    """Sends batches of at most batchMaxPods. A batch whose assignments have changed is left for the next run."""
    listed, size, sent = list(updates.items()), context.settings.batch_max_pods, []
    for start in range(0, len(listed), size):
        batch, changes = new_batch(context, dict(listed[start : start + size]), why, pool)
        if context.commit(changes).committed:
            dispatch(context, batch)
            sent.append(batch)
    return sent


def replan(context: Context, updates: Updates, why: str) -> None:
    """Sends pods straight back to packing, with no window and with all of their preferences."""
    fresh = {uid: (stored, transitions.restore_preferences(new)) for uid, (stored, new) in updates.items()}
    for batch in send_to_pack(context, fresh, why):
        context.metrics.count(Metric.REPLANS, why, by=batch.pods)


def awaits_scheduler(pod: Pod) -> bool:
    """Whether kube-scheduler is sure to try the pod soon. Another scheduler may be absent, and volumes take minutes."""
    return not (pod.unschedulable or pod.shape.other_scheduler or pod.volume_claims)
