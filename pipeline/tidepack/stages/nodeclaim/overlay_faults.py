"""Stops believing a NodeOverlay for a while when a pool's nodes do not bring its resource.

A breaker on the node's types would not do. The overlay may cover them all, so ever larger ones would be tried, and
pods that need no such resource would be kept off the cheap ones.
"""

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.overlays import OverlayFault, describe_fault
from tidepack.model.records import Event, Kind
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, log
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration
from tidepack.state.readiness import must_go

_FIRST_SECONDS, _LONGEST_SECONDS = 300, 6 * 3600
_GROWTH = 4  # each try keeps nodes idle for initializationTimeoutSeconds, so tries must soon become rare


def blame_overlay(context: ClusterContext, claim: NodeClaim) -> bool:
    """For a node that is given up. Returns False if no overlay is at fault."""
    now = context.clock.time()
    with context.view.current() as state:
        node = state.node_at(claim.provider_id)
        if claim.initialized or not node or not node.ready or any(must_go(taint, claim) for taint in node.taints):
            return False
        # If another node of the pool has the resource, the fault is with this node or its type.
        missing = {r: p for r, p in state.overlays.missing(claim, node).items() if not _arrives(state, claim.pool, r)}
        faults = []
        for resource, promise in missing.items():
            key = f"{claim.pool}/{resource}"
            if (last := state.overlay_faults.get(key)) and not last.lapsed:
                continue  # the failures of one wave of launches count once
            failures, offered = last.failures + 1 if last else 1, node.allocatable.get(resource, 0)
            until = now + min(_FIRST_SECONDS * _GROWTH ** min(failures - 1, 10), _LONGEST_SECONDS)
            fault = OverlayFault(
                claim.pool, resource, offered, node.name, claim.instance_type, _configuration(state), until, failures
            )
            faults.append((Change(Kind.OVERLAY_FAULT, key, last, fault), fault, promise.overlay))
    for (_, fault, overlay), made in zip(faults, context.apply([change for change, _, _ in faults]), strict=True):
        if made:
            message = f"NodeOverlay {overlay}: {describe_fault(fault)}"
            log.warning(message, claim=claim.name)
            event = Event(Kind.POOL, claim.pool, "OverlayCapacityMissing", message, uid=claim.pool_uid, warning=True)
            context.cluster.post(event)
    return bool(missing)


def review_faults(state: ClusterState, now: float) -> list[Change]:
    """Ends those that may have been mended, and lets the others lapse in time."""
    changes = []
    for key, fault in state.overlay_faults.items():
        forgotten = now > fault.until + _LONGEST_SECONDS
        if forgotten or fault.configuration != _configuration(state) or _arrives(state, fault.pool, fault.resource):
            changes.append(Change(Kind.OVERLAY_FAULT, key, fault, None))
        elif now > fault.until and not fault.lapsed:
            changes.append(Change(Kind.OVERLAY_FAULT, key, fault, replace(fault, lapsed=True)))
    return changes


def _configuration(state: ClusterState) -> str:
    """A device plugin is a DaemonSet."""
    return digest((configuration(state), sorted(shape.id for shape in state.daemon_sets.values())))


def _arrives(state: ClusterState, pool: str, resource: str) -> bool:
    """Whether some node of the pool offers all that it was promised."""
    for claim in state.claims.values():
        if claim.pool == pool and (node := state.node_at(claim.provider_id)):
            promise = state.overlays.promises(pool, claim.instance_type).get(resource)
            if promise and 0 < promise.amount <= node.allocatable.get(resource, 0):
                return True
    return False
