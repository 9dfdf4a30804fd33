"""Acts on the cloud's warnings. A notice is deleted only once it has been dealt with."""

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.catalog import UnavailableOffering
from tidepack.model.reservation_supply import reservation_closed
from tidepack.model.safeguards import TimedCondition, Timer
from tidepack.ports.cloud import RESERVATION_INTERRUPTION, SPOT_INTERRUPTION, Notice, Notices
from tidepack.ports.errors import ConflictError, RefusedError
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.nodeclaim.interruption_costs import record_interruption
from tidepack.stages.nodeclaim.launch import mark_unavailable
from tidepack.stages.nodeclaim.termination import remove
from tidepack.stages.tasks import Task
from tidepack.stages.timers import set_timer

_ROUNDS = 20  # of ten notices; a wave of reclaims is worked off without waiting for the next tick


def interruptions(context: CloudContext[Notices]) -> str:
    summaries: list[str] = []
    for _ in range(_ROUNDS):
        if not (notices := context.cloud.notices()):
            break
        for notice in notices:
            try:
                summaries += _handle(context, notice)
            except (ConflictError, RefusedError) as error:
                log.warning("a notice is left to be delivered again", instances=notice.instances, error=str(error))
                continue
            context.cloud.acknowledge(notice)
    return "; ".join(summaries)


def _handle(context: ClusterContext, notice: Notice) -> list[str]:
    with context.view.current() as state:
        claims = [c for c in state.claims.values() if c.instance_id in notice.instances and not c.leaving]
    for claim in claims:
        if notice.avoid_offering:  # first, so that the replacement is not the same offering
            until = context.clock.time() + context.settings.shun_seconds
            mark_unavailable(
                context,
                [
                    UnavailableOffering(
                        claim.instance_type, claim.zone, claim.capacity_type, until=until, cause=notice.cause
                    )
                ],
            )
        # A spot instance ends in two minutes whatever we do, so a cap would save nothing.
        if notice.cause == SPOT_INTERRUPTION and claim.capacity_type == keys.SPOT:
            record_interruption(context, claim)
            if stored := context.cluster.claim(claim.name):
                remove(context, stored, notice.cause, f"the cloud sent a notice for {claim.instance_id}")
        elif notice.cause == RESERVATION_INTERRUPTION and (reservation := claim.labels.get(keys.RESERVATION_ID)):
            until = context.clock.time() + context.settings.shun_seconds  # its owner is taking it back
            mark_unavailable(context, [replace(reservation_closed(reservation), until=until, cause=notice.cause)])
            if stored := context.cluster.claim(claim.name):
                remove(context, stored, notice.cause, f"the cloud sent a notice for {claim.instance_id}")
        elif notice.drain:  # one notice can name the whole cluster, so these wait for the cap on removals
            with context.view.current() as state:
                waiting = Timer(context.clock.time(), notice.cause)
                context.apply([set_timer(state, TimedCondition.NOTICE, claim.name, waiting)])
            context.queue.send(Task.DRAIN, claim.name)
        else:
            context.record_event(
                claim, notice.cause, f"The cloud sent a notice for {claim.instance_id}; nothing is changed."
            )
    return [f"{notice.cause} for {claim.name}" for claim in claims]
