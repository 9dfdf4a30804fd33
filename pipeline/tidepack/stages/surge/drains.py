"""Surge in a drain. The node goes in any case, so a pod waits for its successor only while there is time."""

from collections.abc import Collection, Sequence

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.ports.cloud import INSTANCE_STOPPING, SPOT_INTERRUPTION
from tidepack.stages.context import ClusterContext
from tidepack.stages.surge.handover import LATE_SECONDS, Handover, record_event, report_obstacles
from tidepack.stages.timers import report_blocked

# Seconds from the cloud's notice until the instance ends. Of spot's two minutes, some pass before we see the notice.
_NOTICE_SECONDS = {SPOT_INTERRUPTION: 110, INSTANCE_STOPPING: 0}


def surge_pods(context: ClusterContext, claim: NodeClaim, pods: Sequence[Pod]) -> Collection[str]:
    """Returns the UIDs of the pods that the drain must leave alone for now.

    A pod that has no time to wait is still detached: if its PDB then refuses the eviction, a successor can lift that.
    """
    report_obstacles(context, pods)
    handover, now = Handover(context), context.clock.time()
    handover.advance(pods)
    waiting = []
    for wait in handover.waits.values():
        if not wait.futile and now < _deadline(context, claim, wait.pod):
            waiting.append(wait)
        else:
            why = wait.why if wait.futile else f"its node has no more time, and {wait.why}"
            message = f"Pod {wait.pod.name} is evicted as soon as its PDB allows that, because {why}."
            record_event(context, wait.pod, "SurgeAbandoned", message, warning=True)
    if late := next((w for w in waiting if w.pod.detached and now > w.pod.detached.since + LATE_SECONDS), None):
        message = f"Its drain waits, because {late.why}. It goes on after moveTimeoutSeconds at the latest."
        report_blocked(context, claim, "DrainBlocked", message)
    return {wait.pod.uid for wait in waiting} | handover.finished


def _deadline(context: ClusterContext, claim: NodeClaim, pod: Pod) -> float:
    """The pod keeps its whole grace period."""
    deadlines = [claim.deleted + context.settings.move_timeout_seconds]
    if claim.drain_deadline:
        deadlines.append(claim.drain_deadline - pod.grace)
    if (notice := _NOTICE_SECONDS.get(claim.removal.partition(":")[0])) is not None:
        deadlines.append(claim.deleted + notice - pod.grace)
    return min(deadlines)
