"""Keeps a migration's new nodes held until their pods have come, however many moves that takes."""

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.migration import MIGRATING, TARGET, tainted_by
from tidepack.model.nodeclaims import NodeClaim
from tidepack.state.cluster import ClusterState


def awaits_migration(state: ClusterState, claim: NodeClaim) -> bool:
    """The migration's own deadline ends this hold."""
    if not any(pool.migration and pool.migration.running for pool in state.pools.values()):
        return False
    placed = [uid for uid, found in state.reserved_on(claim.name) if found.phase is AssignmentPhase.PLACED]
    if claim.batch != TARGET:
        return any(_is_to_move(state, uid) for uid in placed)
    # After a loss of Redis, only the NodeClaim says that a pod is to come.
    unreserved = (uid for uid in claim.pods if not ((found := state.assignments.get(uid)) and found.reservation))
    return bool(placed) or any(_is_to_move(state, uid) for uid in unreserved)


def _is_to_move(state: ClusterState, uid: str) -> bool:
    pod = state.pods.get(uid)
    node = state.nodes.get(pod.node) if pod else None
    return bool(node and tainted_by(node, MIGRATING))
