"""Keeps the capacity reservations that node classes select fresh, and how much of each is this cluster's to use."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.manifests.common import Document
from tidepack.manifests.crds.capacity_reservations import reservation_status
from tidepack.model import labels as keys
from tidepack.model.nodeclaims import Phase
from tidepack.model.nodeclasses import NodeClass
from tidepack.model.records import ONLY, Kind
from tidepack.model.reservation_supply import (
    ACTIVE,
    DRAIN_SECONDS,
    ENDED,
    FULL,
    KnownReservation,
    ListedReservation,
    ReservationSupply,
    reservation_closed,
    selecting,
    terms_digest,
)
from tidepack.ports.cloud import Supply
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.state.capacity_reservations import selection
from tidepack.state.cluster import ClusterState

_SETTLING_SECONDS = 30  # how long EC2's count may take to show a launch


class _Holder(NamedTuple):
    reservation: str
    settled: bool  # EC2's count surely includes it


def refresh_reservations(context: CloudContext[Supply]) -> None:
    with context.view.current() as state:
        last, before = state.reservation_supply, _holders(state, context.clock.time())
        classes = [found for found in state.node_classes.values() if found.spec.capacity_reservation_selector_terms]
        refusals = [found for found in state.unavailable_offerings.values() if found.cause == FULL]
    if not (classes or before):
        context.apply([Change(Kind.RESERVATION_SUPPLY, ONLY, last, None)] if last else [])
        return
    try:
        listing = context.cloud.capacity_reservations()
    except OutageError as error:  # the last reading stands, and EC2's refusals correct it
        context.metrics.count(Metric.CLOUD_ERRORS, "CapacityReservations")
        log.warning("the capacity reservations were not read", error=str(error))
        if (unread := replace(last or ReservationSupply(), problem=str(error))) != last:
            context.apply([Change(Kind.RESERVATION_SUPPLY, ONLY, last, unread)])
        return
    with context.view.current() as state:
        after = _holders(state, context.clock.time())
    surely = Counter(
        holder.reservation for name, holder in before.items() if holder.settled and after.get(name) == holder
    )
    perhaps = Counter(holder.reservation for holder in (before | after).values())
    supply = matched(listing, classes, last, surely, perhaps)
    changes = [Change(Kind.RESERVATION_SUPPLY, ONLY, last, supply)] if supply != last else []
    # These refusals are older than the reading, so room that it shows has come free since.
    with_room = {reservation_closed(listed.id).key for listed in listing if listed.available}
    changes += [Change(Kind.UNAVAILABLE_OFFERING, old.key, old, None) for old in refusals if old.key in with_room]
    context.apply(changes)
    _send_for_endings(context, [supply.reservations.get(name) for name in perhaps])


def _holders(state: ClusterState, now: float) -> dict[str, _Holder]:
    """By name, the nodes and NodeClaims that plans subtract from a reservation's size."""
    holders = {}
    for name, node in state.state_nodes.items():
        if reservation := node.labels.get(keys.RESERVATION_ID):
            if claim := node.claim:
                settled = 0 < claim.launched < now - _SETTLING_SECONDS and claim.phase is not Phase.TERMINATING
            else:
                settled = node.usable
            holders[name] = _Holder(reservation, settled and not node.leaving)
    return holders


def matched(
    listing: Iterable[ListedReservation],
    classes: Sequence[NodeClass],
    last: ReservationSupply | None = None,
    surely: Mapping[str, int] = Counter(),
    perhaps: Mapping[str, int] = Counter(),
) -> ReservationSupply:
    """`surely` and `perhaps` count the cluster's nodes that were in each reservation when EC2 counted its room.

    A size is that room and those nodes. While nodes come and go, the counts only bound it, and it moves no further
    than they demand. So a launch of ours, wherever it falls, changes no size.
    """
    named = {term.id for found in classes for term in found.spec.capacity_reservation_selector_terms}
    reservations = {}
    for listed in sorted(listing, key=lambda listed: listed.id):
        users = selecting(classes, listed)
        if listed.id in perhaps or listed.id in named or (users and listed.state not in ENDED):
            earlier = last.reservations.get(listed.id) if last else None
            size = max(earlier.size if earlier else listed.total, listed.available + surely[listed.id])
            size = min(size, listed.available + perhaps[listed.id], listed.total)
            reservations[listed.id] = KnownReservation(replace(listed, tags={}), size, users)
    return ReservationSupply(reservations, {found.name: terms_digest(found) for found in classes})


def _send_for_endings(context: Context, in_use: Iterable[KnownReservation | None]) -> None:
    now = context.clock.time()

    def waits() -> Iterator[float]:
        for known in in_use:
            if known is None or known.listed.state_at(now) != ACTIVE:
                yield 0
            elif known.listed.reclaimed:
                yield known.listed.reclaimed - DRAIN_SECONDS - now + 1

    for wait in {wait for wait in waits() if wait <= context.settings.refresh_seconds}:
        context.queue.send(Task.RESERVATIONS, delay=wait)


def class_reservations(state: ClusterState, name: str, now: float) -> Document:
    """The part of a class's status. Its condition does not bear on `Ready`, as other nodes can still be launched."""
    node_class, supply = state.node_classes.get(name), state.reservation_supply
    if not (node_class and supply and node_class.spec.capacity_reservation_selector_terms):
        return {"capacityReservations": None}
    usable, problems = selection(supply, node_class, state.resolved.get(name), state.networks.get(name), now)
    ready = bool(usable) and not supply.problem
    condition = {
        "type": "CapacityReservationsReady",
        "status": str(ready),
        "reason": "Ready" if ready else "NotRead" if supply.problem else "NoneUsable",
        "message": "; ".join(problems)[:2000],
    }
    return {"capacityReservations": [reservation_status(listed, now) for listed in usable], "conditions": [condition]}
