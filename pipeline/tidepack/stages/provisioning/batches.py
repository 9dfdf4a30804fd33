"""Ticket changes that several stages make: into a batch, and confirmed."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase, Batch, Confirmation, PodAssignment
from tidepack.model.base import digest
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.state.breakers import is_open
from tidepack.state.cluster import ClusterState

US, SCHEDULER = "tidepack", "scheduler"
Updates = Mapping[
    str, tuple[PodAssignment | None, PodAssignment]
]  # by UID: the stored ticket, and the one to carry on with


def new_batch(
    context: Context, updates: Updates, why: str, pool: str = "", starts: int = 0
) -> tuple[Batch, list[Change]]:
    now = context.clock.time()
    number = str(context.store.next_number("batch"))
    batch = Batch(number, pool, now, why, len(updates), relaxing=why == "relax", starts=starts)
    changes = [Change(Kind.BATCH, number, None, batch)]
    for uid, (old, assignment) in updates.items():
        moved = replace(assignment, phase=AssignmentPhase.BATCH, holder=number, batch=number, since=now, closed=now)
        changes.append(Change(Kind.ASSIGNMENT, uid, old, moved))
    return batch, changes


def dispatch(context: Context, batch: Batch) -> None:
    context.queue.send(Task.RELAX if batch.relaxing else Task.PACK, batch.id)
    context.metrics.observe(Metric.BATCH_PODS, batch.pods, batch.why)
    log.info("batch closed", batch=batch.id, pods=batch.pods, why=batch.why, pool=batch.pool)


def send_to_pack(context: Context, updates: Updates, why: str, pool: str = "") -> list[Batch]:
    """In batches of at most the set size. One that meets a changed ticket is left for the next look."""
    listed, size, sent = list(updates.items()), context.settings.batch_max_pods, []
    for start in range(0, len(listed), size):
        batch, changes = new_batch(context, dict(listed[start : start + size]), why, pool)
        if context.commit(changes).committed:
            dispatch(context, batch)
            sent.append(batch)
    return sent


def replan(context: Context, updates: Updates, why: str) -> None:
    """Straight back to packing, with no window. A fresh attempt starts unrelaxed."""
    fresh = {uid: (old, replace(assignment, level=0, dropped=())) for uid, (old, assignment) in updates.items()}
    for batch in send_to_pack(context, fresh, why):
        context.metrics.count(Metric.REPLANS, why, by=batch.pods)


def confirmation(
    pod: Pod, assignment: PodAssignment, node: str, claim: NodeClaim | None, by: str, now: float
) -> Confirmation:
    """`claim` is the one that it was planned on."""
    placed = assignment.phase is AssignmentPhase.PLACED
    marks = {"window": assignment.closed, "pack": assignment.since} if placed and assignment.closed else {}
    if claim and marks:
        marks |= {"launch": claim.launched, "boot": claim.initialized}
    stages, last = {}, assignment.seen
    for stage, mark in (*marks.items(), ("bind", now)) if marks else ():
        stages[stage] = round(max(mark - last, 0), 3)
        last = max(mark, last)
    planned = ((claim.node or claim.name) if claim else assignment.holder) if placed else None
    latency = round(max(now - assignment.seen, 0), 3)
    return Confirmation(
        pod.uid,
        pod.key,
        node,
        planned,
        by,
        now,
        latency,
        assignment.batch,
        claim.name if claim else "",
        assignment.dropped,
        stages,
    )


def publish(context: Context, changes: list[Change]) -> int:
    """Applies the changes, and counts the confirmations that went out with them."""
    sent = [c.confirmation for c, done in zip(changes, context.apply(changes), strict=True) if done and c.confirmation]
    for confirmed in sent:
        context.metrics.count(Metric.PODS_BOUND, confirmed.bound_by)
        for stage, seconds in (confirmed.stage_seconds | {"total": confirmed.latency_seconds}).items():
            context.metrics.observe(Metric.BIND_SECONDS, seconds, stage)
    return len(sent)


def awaits_verdict(pod: Pod) -> bool:
    """Whether one is sure to come soon. Another scheduler may be absent, and a volume can take minutes."""
    return not (pod.unschedulable or pod.shape.other_scheduler or pod.volume_claims)


def configuration(state: ClusterState) -> str:
    """Changes when a pool or a node class does."""
    return digest((state.pools_in_order(), {name: found.spec_hash for name, found in state.node_classes.items()}))


def retry_fingerprint(state: ClusterState, now: float) -> str:
    """Changes when a refused pod might fare better."""
    records = state.records
    return digest(
        (
            configuration(state),
            state.catalog.id,
            {name: (r.spec_hash, r.problem, r.images, len(r.subnets)) for name, r in state.resolved.items()},
            sorted(key for key, unavailable in state.unavailable_offerings.items() if unavailable.until > now),
            sorted((key, is_open(b, state.claims.values(), now)) for key, b in state.breakers.items()),
            [records[kind] for kind in (Kind.DAEMON_SET, Kind.PAUSE, Kind.KARPENTER_POOL, Kind.STORAGE_CLASS)],
            [len(records[kind]) for kind in (Kind.NODE, Kind.VOLUME, Kind.VOLUME_CLAIM)],
            len(state.claims),
            len(state.pods) - sum(map(len, state.pending.values())),
        )
    )
