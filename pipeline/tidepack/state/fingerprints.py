"""Digests that show when something has changed for a pod or a node that is waiting."""

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.state.breakers import is_open
from tidepack.state.capacity_reservations import launchable_reservations
from tidepack.state.cluster import ClusterState


def configuration(state: ClusterState) -> str:
    """Changes when a pool, a node class or an overlay's capacity does. Scaling a static pool mends nothing."""
    pools = [replace(pool, static=None) if pool.static else pool for pool in state.pools_in_order()]
    added = [(overlay.requirements, overlay.capacity) for overlay, _, _ in state.overlays.adding]
    return digest((pools, {name: found.spec_hash for name, found in state.node_classes.items()}, *added))


def retry_fingerprint(state: ClusterState, now: float) -> str:
    """Changes when a refused pod might now get a node."""
    return digest(
        (
            configuration(state),
            state.catalog.id,
            state.supply_marks,
            {name: (r.spec_hash, r.problem, r.images, len(r.subnets)) for name, r in state.resolved.items()},
            sorted(key for key, unavailable in state.unavailable_offerings.items() if unavailable.until > now),
            sorted((key, is_open(breaker, state.claims.values(), now)) for key, breaker in state.breakers.items()),
            (state.daemons.shapes, state.pool_corrections),
            state.networks,
            *([state.overlays.key] if state.overlay_faults else []),
            state.reservation_supply and launchable_reservations(state, state.state_nodes.values(), now),
            (state.pause, state.karpenter_pools, state.storage_classes, state.storage.unsettled()),
            (len(state.nodes), len(state.volumes), len(state.pvcs), len(state.claims)),
            len(state.pods) - sum(map(len, state.pending.values())),
        )
    )
