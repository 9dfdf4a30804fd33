"""The taints that tidepack must put on a new node, because its user data may not have."""

from tidepack.model import labels as keys
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import CUSTOM, NodeClass
from tidepack.model.nodes import Node
from tidepack.model.taints import Taint


def taints_to_add(claim: NodeClaim, node_class: NodeClass | None, node: Node) -> tuple[Taint, ...]:
    """A start-up taint that is added after its agent has run would stay, so only a custom image gets them this way."""
    is_custom = node_class is not None and node_class.spec.family == CUSTOM
    if is_custom and keys.REGISTERED not in node.labels and node.labels.get(keys.DO_NOT_SYNC_TAINTS) != "true":
        return claim.taints + claim.startup_taints
    return claim.taints
