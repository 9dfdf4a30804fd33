"""Lets a move drain another autoscaler's node, and hand it to its owner in place of removing it."""

from collections.abc import Iterable

from tidepack.model import labels as keys
from tidepack.model.migration import MIGRATED, MIGRATING, ForeignClaim, tainted_by
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.taints import NO_SCHEDULE, TO_BE_DELETED, Taint
from tidepack.stages.context import ClusterContext


def foreign_sources(context: ClusterContext, names: Iterable[str]) -> list[tuple[NodeClaim, Node]]:
    """Those that are still to be drained. Only a node that bears the migration's taint is ever touched."""
    sources: list[tuple[NodeClaim, Node]] = []
    for node in map(context.cluster.node, names):
        if node and not node.deleting and keys.CLAIM not in node.labels and (pool := tainted_by(node, MIGRATING)):
            attempt = LaunchAttempt("", ())
            claim = ForeignClaim(node.name, pool, "", "", "", (), attempt, 0, node.labels, {}, {}, node=node.name)
            sources.append((claim, node))
    return sources


def hand_over(context: ClusterContext, claim: ForeignClaim, detail: str) -> None:
    """The node stays cordoned. It loses cluster-autoscaler's taint, or that would take it to be on its way out."""
    node = context.cluster.node(claim.node)
    if node and tainted_by(node, MIGRATING):
        taints = (taint for taint in node.taints if taint.key not in (MIGRATING, TO_BE_DELETED))
        context.cluster.patch_node(node, NodePatch(taints=(*taints, Taint(MIGRATED, NO_SCHEDULE, claim.pool))))
        context.record_event(claim, "Migrated", f"It is drained, and left to its owner to remove: {detail}.")
