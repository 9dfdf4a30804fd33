"""Deals with the nodes whose capacity reservation is over. It acts only on a reading that it has just made."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from tidepack.manifests.common import format_time
from tidepack.model import labels as keys
from tidepack.model.capacity_reservations import CAPACITY_BLOCK
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import NodePatch
from tidepack.model.reservation_supply import ACTIVE, ENDED, EXPIRING, ListedReservation
from tidepack.ports.cloud import Cloud, InstanceState
from tidepack.ports.errors import ConflictError, RefusedError
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.nodeclaim.marks import current_node
from tidepack.stages.nodeclaim.termination import remove
from tidepack.stages.tasks import Task

BLOCK_ENDING = "CapacityBlockEnding"
_LABELS = keys.RESERVATION_ID, keys.RESERVATION_TYPE, keys.RESERVATION_INTERRUPTIBLE
_NODES_A_PASS = 50  # each takes about six calls to the API server


def end_reservations(context: CloudContext[Cloud]) -> str:
    with context.lease(Task.RESERVATIONS) as held:
        if not held:
            context.send_later(Task.RESERVATIONS, delay=1)
            return ""
        with context.view.current() as state:
            claims = [c for c in state.claims.values() if c.capacity_type == keys.RESERVED and c.instance_id]
        if not claims:
            return ""
        listing, now = {listed.id: listed for listed in context.cloud.capacity_reservations()}, context.clock.time()
        expiring, ended = [], []
        for claim in (claim for claim in claims if not claim.leaving):
            listed = listing.get(claim.labels.get(keys.RESERVATION_ID, ""))
            if claim.labels.get(keys.RESERVATION_TYPE) == CAPACITY_BLOCK:
                if listed and listed.state_at(now) in (EXPIRING, *ENDED):
                    expiring.append((claim, listed))
            # A Node that has yet to register would bring the old labels back.
            elif claim.registered and not (listed and listed.state == ACTIVE):
                ended.append(claim)
        summaries = [_attempt(context, claim, block) for claim, block in expiring[:_NODES_A_PASS]]
        outside = _running_outside(context, ended)
        summaries += [_attempt(context, claim, None) for claim in outside[:_NODES_A_PASS]]
        if max(len(expiring), len(outside)) > _NODES_A_PASS and any(summaries):
            context.send_later(Task.RESERVATIONS, delay=1)
    return "; ".join(filter(None, summaries))


def _running_outside(context: CloudContext[Cloud], claims: Iterable[NodeClaim]) -> list[NodeClaim]:
    """The second sign, since a listing can miss a reservation: the instance itself is no longer in it."""
    by_id = {claim.instance_id: claim for claim in claims}
    return [
        by_id[name]
        for name, found in (context.cloud.lookup(*by_id) if by_id else {}).items()
        if found and found.state is InstanceState.RUNNING and not found.reservation
    ]


def _attempt(context: ClusterContext, mirrored: NodeClaim, block: ListedReservation | None) -> str:
    try:
        claim = context.cluster.claim(mirrored.name)
        if claim is None or claim.leaving or claim.capacity_type != keys.RESERVED:
            return ""
        return _drain(context, claim, block) if block else _relabel(context, claim)
    except (ConflictError, RefusedError) as error:  # the other nodes still get their turn
        log.warning("the end of its reservation is left to the next pass", claim=mirrored.name, error=str(error))
        return ""


def _drain(context: ClusterContext, claim: NodeClaim, block: ListedReservation) -> str:
    """No budget or cap applies, as EC2 takes the instance anyway. Pods get their grace period before it does."""
    left = block.reclaimed - context.clock.time()
    grace = claim.termination_grace
    if left > 0:
        grace = min(left, math.inf if grace is None else grace)
    when = f"is {block.state}" if block.state in ENDED else f"ends at {format_time(block.ends)}"
    remove(context, replace(claim, termination_grace=grace), BLOCK_ENDING, f"its Capacity Block {block.id} {when}")
    return f"{claim.name} goes with {block.id}"


def _relabel(context: ClusterContext, claim: NodeClaim) -> str:
    """The NodeClaim's status comes last, so that after a crash the next pass does it all again."""
    reservation, on_demand = claim.labels.get(keys.RESERVATION_ID), {keys.CAPACITY_TYPE: keys.ON_DEMAND}
    if node := current_node(context, claim):
        context.cluster.patch_node(node, NodePatch(labels={**dict.fromkeys(_LABELS), **on_demand}))
    with context.view.current() as state:
        kind = state.types.get(claim.instance_type)
    price = (kind.on_demand_price if kind else None) or 0
    claim = context.cluster.label_claim(claim, on_demand)
    labels = {key: value for key, value in claim.labels.items() if key not in _LABELS} | on_demand
    claim = context.cluster.update_claim(replace(claim, labels=labels, price=price))
    message = f"Its capacity reservation {reservation} has ended, so it now runs on demand at ${price:g}/h."
    context.record_event(claim, "ReservationEnded", message)
    return f"{claim.name} is now on demand"
