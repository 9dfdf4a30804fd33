"""Confirms binds to the programs that follow the stream of confirmations."""

from tidepack.model.assignments import AssignmentPhase, Confirmation, PodAssignment
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.ports.store import Change
from tidepack.stages.context import Context
from tidepack.stages.metrics import Metric

BY_TIDEPACK, BY_SCHEDULER = "tidepack", "scheduler"


def confirmation(
    pod: Pod, assignment: PodAssignment, node: str, claim: NodeClaim | None, by: str, now: float
) -> Confirmation:
    """`claim` is the NodeClaim that the pod was planned on."""
    placed = assignment.phase is AssignmentPhase.PLACED
    ends = {"window": assignment.batched, "pack": assignment.since} if placed and assignment.batched else {}
    if claim and ends:
        ends |= {"launch": claim.launched, "boot": claim.initialized}
    stages, last = {}, assignment.seen
    for stage, end in (*ends.items(), ("bind", now)) if ends else ():
        stages[stage] = round(max(end - last, 0), 3)
        last = max(end, last)
    planned = ((claim.node or claim.name) if claim else assignment.node) if placed else None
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


def publish(context: Context, changes: list[Change]) -> None:
    """Applies the changes, and counts the confirmations that went out with them."""
    sent = [c.confirmation for c, done in zip(changes, context.apply(changes), strict=True) if done and c.confirmation]
    for confirmed in sent:
        context.metrics.count(Metric.PODS_BOUND, confirmed.bound_by)
        for stage, seconds in (confirmed.stage_seconds | {"total": confirmed.latency_seconds}).items():
            context.metrics.observe(Metric.BIND_SECONDS, seconds, stage)
