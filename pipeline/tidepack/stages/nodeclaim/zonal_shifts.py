"""Keeps the record of the zones that are under a zonal shift. Nothing is launched there, and no node is disrupted."""

from collections.abc import Mapping

from tidepack.model import labels as keys
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.instances import ZonalShift
from tidepack.model.records import Event, Kind
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_UNCONFIRMED_SECONDS = 3600  # how long a shift is taken to last while the cloud gives no answer


def record_zonal_shifts(context: ClusterContext, shifts: Mapping[str, str] | None) -> list[str]:
    """`shifts` has the kind of shift by zone id, and is None if the cloud gave no answer."""
    now = context.clock.time()
    with context.view.current() as state:
        old, pools = dict(state.zonal_shifts), list(state.pools.values())
        if shifts is None:
            new = {zone: shift for zone, shift in old.items() if now < shift.seen + _UNCONFIRMED_SECONDS}
        else:
            named = ((_zone_name(state, zone_id), zone_id, kind) for zone_id, kind in shifts.items())
            new = {zone: ZonalShift(i, f"zone {zone} is under {kind}", now) for zone, i, kind in named if zone}
        changes = [
            c for zone in old | new if old.get(zone) != new.get(zone) for c in _changes(state, zone, new.get(zone))
        ]
        if not (changes and context.commit(changes).committed):
            return []
    begun = [
        f"Nothing is launched in {zone}, and no node there is repaired or disrupted, because {shift.cause}."
        for zone, shift in new.items()
        if zone not in old
    ]
    how = "has ended" if shifts is not None else "could not be confirmed for an hour"
    ended = [f"The zonal shift away from {zone} {how}, so the zone is used again." for zone in old if zone not in new]
    for reason, messages in (("ZonalShift", begun), ("ZonalShiftEnded", ended)):
        for message in messages:
            log.warning(message)
            for pool in pools:
                event = Event(Kind.POOL, pool.name, reason, message, uid=pool.uid, warning=messages is begun)
                context.cluster.post(event)
    if ended:
        context.queue.send(Task.BATCH)  # for the pods that can run only there
    return begun + ended


def _zone_name(state: ClusterState, zone_id: str) -> str:
    """From what is known already, since EC2 may not answer now. Empty for a zone that we do not use."""
    names = {shift.zone_id: zone for zone, shift in state.zonal_shifts.items()}
    names |= {c.labels.get(keys.ZONE_ID, c.zone): c.zone for c in state.claims.values()}
    names |= {s.zone_id or s.zone: s.zone for resolved in state.resolved.values() for s in resolved.subnets}
    return names.get(zone_id, "")


def _changes(state: ClusterState, zone: str, shift: ZonalShift | None) -> list[Change]:
    key = UnavailableOffering(ANY, zone, ANY).key
    closed = shift and UnavailableOffering(ANY, zone, ANY, until=shift.seen + _UNCONFIRMED_SECONDS, cause=shift.cause)
    return [
        Change(Kind.ZONAL_SHIFT, zone, state.zonal_shifts.get(zone), shift),
        Change(Kind.UNAVAILABLE_OFFERING, key, state.unavailable_offerings.get(key), closed),
    ]
