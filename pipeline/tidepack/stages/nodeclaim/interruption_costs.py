"""Remembers the interruptions of each spot offering, and what their restarts cost for each hour that its nodes ran."""

import math

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.prices import Interruption, SpotInterruptions
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.context import Context
from tidepack.state.cluster import ClusterState

_NOISE = 0.2  # every write makes the scans start afresh, so a cost is stored again only once it is off by this share
_TRIES = 3  # several workers handle the notices of one wave


def record_interruption(context: Context, claim: NodeClaim) -> None:
    """A notice that is delivered twice counts once."""
    empty, now = SpotInterruptions(claim.instance_type, claim.zone), context.clock.time()
    for _ in range(_TRIES):
        with context.view.current() as state:
            stored = state.spot_interruptions.get(empty.key)
            known = stored or empty
            if any(found.instance_id == claim.instance_id for found in known.seen):
                return
            new = _weighed(context, state, replace(known, seen=(*known.seen, _interruption(state, claim, now))))
        if all(context.apply([Change(Kind.SPOT_INTERRUPTIONS, new.key, stored, new)])):
            return


def age_interruptions(context: Context) -> None:
    """An offering's cost falls as its nodes run undisturbed, and ends with its last remembered interruption."""
    changes = []
    with context.view.current() as state:
        for key, stored in state.spot_interruptions.items():
            new = _weighed(context, state, stored)
            if not new.seen or abs(new.hourly_cost - stored.hourly_cost) > _NOISE * stored.hourly_cost:
                changes.append(Change(Kind.SPOT_INTERRUPTIONS, key, stored, new if new.seen else None))
    context.apply(changes)


def _interruption(state: ClusterState, claim: NodeClaim, now: float) -> Interruption:
    node = state.state_nodes.get(claim.name)
    prices = [pod.restart_price for pod in state.node_pods(node).movable] if node else []
    own = [price for price in prices if price is not None and math.isfinite(price)]
    # A node that was still starting has no pods yet, but those planned on it must wait for another.
    pods = len(prices) or max(len(claim.pods), 1)
    return Interruption(claim.instance_id, claim.launched, now, pods - len(own), sum(own))


def _weighed(context: Context, state: ClusterState, record: SpotInterruptions) -> SpotInterruptions:
    offering, interrupted = (record.instance_type, record.zone, keys.SPOT), {seen.instance_id for seen in record.seen}
    running_since = (
        claim.launched
        for claim in state.claims.values()
        if (claim.instance_type, claim.zone, claim.capacity_type) == offering and claim.instance_id not in interrupted
    )
    return record.weighed(running_since, context.settings.restart_price, context.clock.time())
