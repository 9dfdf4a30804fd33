"""The conditions that a ProvisioningRequest should have. Kueue admits its workload on Provisioned."""

from collections.abc import Iterator

from tidepack.model.gangs import (
    ACCEPTED,
    BOOKING_EXPIRED,
    BOOKING_SECONDS,
    CAPACITY_REVOKED,
    FAILED,
    OUR_REASON,
    PROVISIONED,
    GangStatus,
    ProvisioningRequest,
    RequestCondition,
)
from tidepack.stages.gangs.waiting import open_requests, request_shapes
from tidepack.stages.scope import could_serve
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import Gang

_OTHERS_SECONDS = 60  # for another controller to accept a request that none of our pools could serve
_TEMPLATE_SECONDS = 120  # Kueue may make the PodTemplates after the request
_LONGEST_MESSAGE = 4096

Conditions = dict[str, RequestCondition]


def outdated_requests(
    state: ClusterState, settings: PipelineSettings, now: float
) -> Iterator[tuple[ProvisioningRequest, Conditions]]:
    """Each request whose status must change, with all the conditions that it is to have."""
    for key, request in open_requests(state, settings).items():
        if (gang := Gang(state, key)).awaits_listing:
            continue
        status, conditions = state.gangs.get(key), dict(request.conditions)
        status = status if status and status.request_uid == request.uid else None
        for name, holds, reason, message in _changes(state, gang, request, status, now):
            old = conditions.get(name)
            since = old.since if old and old.holds == holds else now
            conditions[name] = RequestCondition(holds, reason, message[:_LONGEST_MESSAGE], since)
        if conditions != request.conditions:
            yield request, conditions


def _changes(
    state: ClusterState, gang: Gang, request: ProvisioningRequest, status: GangStatus | None, now: float
) -> Iterator[tuple[str, bool, str, str]]:
    if not request.has(ACCEPTED):
        pools, shapes = state.pools_in_order(), request_shapes(state, request)
        ours = not gang.problem and all(any(could_serve(pool, shape) for pool in pools) for shape in shapes)
        if not ours and now < request.created + _OTHERS_SECONDS:
            return
        yield ACCEPTED, True, OUR_REASON, "tidepack launches all of its nodes in one zone, or none."
    if request.has(PROVISIONED):
        if status and status.revoked:
            yield CAPACITY_REVOKED, True, "CapacityIsLost", status.message
        elif status and len(status.consumers) >= gang.size:
            yield BOOKING_EXPIRED, True, "CapacityIsConsumed", "All of its pods have come."
        elif now > request.conditions[PROVISIONED].since + BOOKING_SECONDS:
            message = f"Room is kept for {BOOKING_SECONDS // 60} min, and not all of its pods came in that time."
            yield BOOKING_EXPIRED, True, "CapacityReservationTimeExpired", message
    elif request.problem or (gang.problem and now > request.created + _TEMPLATE_SECONDS):
        yield FAILED, True, "InvalidRequest", gang.problem
    elif gang.problem:
        yield PROVISIONED, False, "PodTemplateIsMissing", gang.problem
    elif status and status.ready:
        yield PROVISIONED, True, "CapacityIsProvisioned", status.message
    elif request.valid_seconds and now > request.created + request.valid_seconds:
        last = f" {status.message}" if status else ""
        yield FAILED, True, "ValidUntilSecondsExpired", f"It was not provisioned within ValidUntilSeconds.{last}"
    elif status and status.message:
        yield PROVISIONED, False, "CapacityIsNotFound" if status.retry else "Provisioning", status.message
