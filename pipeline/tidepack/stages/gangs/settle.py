"""Carries out what the gangs' statuses ask of the cluster: removes nodes, and writes requests' conditions."""

from contextlib import suppress

from tidepack.manifests.core.gangs import request_status
from tidepack.model.base import counted
from tidepack.ports.errors import ConflictError, RefusedError
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.gangs.conditions import outdated_requests
from tidepack.stages.nodeclaim.termination import remove
from tidepack.stages.tasks import Task
from tidepack.stages.timers import EVENT_SECONDS

GIVEN_BACK = "GangGivenBack"
_MIRROR_SECONDS = 0.5  # for the mirror to show that a request is accepted


def settle(context: ClusterContext) -> str:
    with context.lease(Task.SETTLE_GANGS) as held:
        if not held:
            return ""
        stop = context.clock.time() + context.settings.task_deadline_seconds / 2
        with context.view.current() as state:
            given_back = {name: why for status in state.gangs.values() for name, why in status.given_back.items()}
            # A worker may have died between the two writes of a removal.
            given_back = {n: why for n, why in given_back.items() if n in state.claims and not state.claims[n].deleted}
            outdated = list(outdated_requests(state, context.settings, context.clock.time()))
        for request, conditions in outdated:
            try:
                context.cluster.patch_request(request, request_status(conditions))
                context.send_later(Task.GANGS, delay=_MIRROR_SECONDS)
            except RefusedError as error:
                if context.once_per(EVENT_SECONDS, f"request-status:{request.uid}"):
                    log.warning(f"A ProvisioningRequest's status cannot be written. Check the chart's RBAC: {error}")
        removed = sum(_remove(context, name, why) for name, why in given_back.items() if context.clock.time() < stop)
    return f"gave back {counted(removed, 'node')}" if removed else ""


def _remove(context: ClusterContext, name: str, why: str) -> bool:
    claim = context.cluster.claim(name)
    if claim is None or (claim.node and any(pod.movable for pod in context.cluster.pods_on(claim.node))):
        return False
    with suppress(ConflictError):  # it has just started, and the next run finds it so
        remove(context, claim, GIVEN_BACK, why)
        return True
    return False
