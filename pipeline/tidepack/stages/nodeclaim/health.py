"""Asks the cloud which zones and instances are impaired. Launches go on if it will not say."""

from collections.abc import Callable, Mapping

from tidepack.model.catalog import is_metal
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import ONLY, Event, Kind
from tidepack.model.safeguards import TimedCondition, Timer
from tidepack.ports.cloud import Health
from tidepack.ports.errors import OutageError, RefusedError
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.zonal_shifts import record_zonal_shifts
from tidepack.stages.tasks import Task
from tidepack.stages.timers import set_timer, track
from tidepack.state.cluster import ClusterState

_REPEATED_SECONDS = 120  # a second failure within this time is more than a passing fault
_WARNING_SECONDS = 3600


def health(context: CloudContext[Health]) -> str:
    with context.lease(Task.HEALTH) as held:
        if not held:
            return ""
        # Shifts come first, so that their zones' instances are known to stay by the time that they fail their checks.
        shifts = _ask(context, context.cloud.zonal_shifts, "Zonal shifts", "a shifted zone may still get new nodes")
        summaries = record_zonal_shifts(context, shifts)
        consequence = "an impaired instance is replaced only once its Node has stayed NotReady"
        if (failed := _ask(context, context.cloud.failed_status_checks, "Status checks", consequence)) is not None:
            summaries += _record_status_checks(context, failed)
    return "; ".join(summaries)


def _ask(
    context: ClusterContext, call: Callable[[], Mapping[str, str]], subject: str, consequence: str
) -> Mapping[str, str] | None:
    try:
        return call()
    except OutageError as error:
        lasting = isinstance(error, RefusedError) or not context.once_per(_REPEATED_SECONDS, f"unanswered:{subject}")
        if lasting and context.once_per(_WARNING_SECONDS, f"unknown:{subject}"):
            message = f"{subject} cannot be read, so {consequence}: {error}"
            log.warning(message)
            context.metrics.count(Metric.CLOUD_ERRORS, "Health")
            identity = context.cluster.identity()
            context.cluster.post(
                Event(Kind.NAMESPACE, "kube-system", "HealthUnknown", message, uid=identity, warning=True)
            )
        return None


def _record_status_checks(context: ClusterContext, failed: Mapping[str, str]) -> list[str]:
    """The sweep decides from these timers. EC2's own `ImpairedSince` is another machine's time, and is not used."""
    now = context.clock.time()
    with context.view.current() as state:
        claims = [c for c in state.claims.values() if c.instance_id in failed and not _may_be_booting(state, c)]
        new = [c for c in claims if not (c.leaving or state.timer(TimedCondition.IMPAIRED, c.name))]
        changes = track(state, TimedCondition.IMPAIRED, {claim.name: "" for claim in claims}, now)
        if changes or claims:
            changes.append(set_timer(state, TimedCondition.STATUS_READ, ONLY, Timer(now) if claims else None))
            # Together, or a new reading would vouch for a timer that it should have stopped.
            if not context.commit(changes).committed:
                return []
    for claim in new:
        message = f"Its instance {claim.instance_id} fails EC2's {failed[claim.instance_id]} status check."
        context.record_event(claim, "StatusCheckFailed", message, warning=True)
    return [f"{claim.name} fails a status check" for claim in new]


def _may_be_booting(state: ClusterState, claim: NodeClaim) -> bool:
    """Bare metal can fail its checks for all of a long boot, so the timeouts for its Node decide instead."""
    node = state.node_at(claim.provider_id)
    return is_metal(claim.instance_type) and not (node and node.ready)
