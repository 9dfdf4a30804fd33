"""The taints, cordon and label that show a node to be leaving."""

from tidepack.model import labels as keys
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.taints import DISRUPTED, DISRUPTED_SOFT, NO_SCHEDULE, TO_BE_DELETED, Taint
from tidepack.stages.context import ClusterContext, Context

_CLOCK_SLACK = 5  # seconds that a taint's time may lie ahead, as the cluster's clock is known only so well


def current_node(context: ClusterContext, claim: NodeClaim) -> Node | None:
    """From the API server, and by provider id: a new instance may reuse a dead node's name."""
    with context.view.current() as state:
        mirrored = state.node_at(claim.provider_id)
    name = mirrored.name if mirrored else claim.node
    node = context.cluster.node(name) if name else None
    return node if node and node.provider_id == claim.provider_id else None


def is_tainted(node: Node) -> bool:
    return any(taint.key == DISRUPTED.key for taint in node.taints)


def taint(context: ClusterContext, node: Node) -> Node:
    """Keeps new pods off. Other controllers do not know this taint, so a move can still be called off unnoticed."""
    return node if is_tainted(node) else context.cluster.patch_node(node, NodePatch(taints=(*node.taints, DISRUPTED)))


def mark_leaving(context: ClusterContext, node: Node) -> int:
    """Tells every controller that the node's pods are about to go. Returns the second from which they have known."""
    now = context.clock.time()
    stated = next((taint.value for taint in node.taints if taint.key == TO_BE_DELETED), "")
    known = stated.isdecimal() and int(stated) <= now + _CLOCK_SLACK and is_tainted(node)
    since = int(stated) if known else int(now) + 1
    if not (known and node.cordoned and keys.NO_LOAD_BALANCERS in node.labels):
        patch = NodePatch(
            labels={} if keys.NO_LOAD_BALANCERS in node.labels else {keys.NO_LOAD_BALANCERS: keys.GROUP},
            annotations={} if node.cordoned else {keys.CORDONED: "true"},
            taints=(*_other_taints(node), DISRUPTED, DISRUPTED_SOFT, Taint(TO_BE_DELETED, NO_SCHEDULE, str(since))),
            cordoned=True,
        )
        context.cluster.patch_node(node, patch)
    return since


def is_marked_leaving(node: Node) -> bool:
    return any(taint.key == TO_BE_DELETED for taint in node.taints)


def is_in_notice(context: Context, since: float) -> bool:
    """Whether other controllers still have time to react to the marks."""
    notice = context.settings.drain_notice_seconds
    return notice > 0 and context.clock.time() < since + notice


def is_marked(node: Node) -> bool:
    return is_tainted(node) or node.cordon_annotated or node.labels.get(keys.NO_LOAD_BALANCERS) == keys.GROUP


def unmarking(node: Node) -> NodePatch:
    """Lifts our marks, and leaves a cordon or label that someone else had set."""
    return NodePatch(
        labels={keys.NO_LOAD_BALANCERS: None} if node.labels.get(keys.NO_LOAD_BALANCERS) == keys.GROUP else {},
        annotations={keys.CORDONED: None},
        taints=_other_taints(node) if is_marked(node) else node.taints,
        cordoned=False if node.cordon_annotated else None,
    )


def unmark(context: ClusterContext, node: Node) -> Node:
    return context.cluster.patch_node(node, unmarking(node)) if is_marked(node) else node


def _other_taints(node: Node) -> tuple[Taint, ...]:
    return tuple(taint for taint in node.taints if taint.key not in (DISRUPTED.key, TO_BE_DELETED))
