"""When a new node can take its pods.

Until a NodeClaim is initialized, plans see its node as it is expected to become: with its late labels and devices, and
with no taint but its pool's. It is initialized when the real node is like that in all that matters to its pods.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from tidepack.model import labels as keys
from tidepack.model.arrivals import PoolCorrection
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import PodShape
from tidepack.model.requirements import satisfies
from tidepack.model.resources import EBS_VOLUMES, is_extended
from tidepack.model.taints import CORDON, PREFER_NO_SCHEDULE, TO_BE_DELETED, Taint, is_transient, untolerated
from tidepack.state.storage import pvc_keys

if TYPE_CHECKING:
    from tidepack.state.cluster import ClusterState

OUR_LABELS = {keys.REGISTERED: "true", keys.INITIALIZED: "true"}


def expected_labels(claim: NodeClaim, correction: PoolCorrection | None) -> dict[str, str]:
    """Those that something other than tidepack will put on the node."""
    return keys.late_labels(claim.zone, correction.labels if correction else {})


def must_go(taint: Taint, claim: NodeClaim) -> bool:
    """Whether no node is initialized while it has this taint."""
    return is_transient(taint) or any(taint.key == startup.key for startup in claim.startup_taints)


def is_undeclared(taint: Taint, claim: NodeClaim, correction: PoolCorrection | None) -> bool:
    """Whether something on the node or in the cluster has set it, and is then expected to lift it too."""
    if taint.effect == PREFER_NO_SCHEDULE or taint.key in (CORDON.key, TO_BE_DELETED):
        return False
    declared = (*claim.taints, *(correction.taints if correction else ()))
    return not taint.key.startswith(f"{keys.GROUP}/") and all(taint.key != other.key for other in declared)


def planned_shapes(state: "ClusterState", claim: NodeClaim) -> list[PodShape]:
    shapes = (found.reservation or state.pods[uid].shape for uid, found in state.reserved_on(claim.name))
    return list({shape.id: shape for shape in shapes}.values())


def awaited_taints(state: "ClusterState", claim: NodeClaim, node: Node, shapes: Iterable[PodShape]) -> list[Taint]:
    """The undeclared taints that keep one of these pods off."""
    taints = [taint for taint in node.taints if is_undeclared(taint, claim, state.correction(claim.pool))]
    return list(dict.fromkeys(t for shape in shapes for t in taints if untolerated([t], shape.tolerations)))


def awaited_labels(state: "ClusterState", claim: NodeClaim, node: Node, shapes: Iterable[PodShape]) -> list[str]:
    """The expected labels without which the kubelet would fail one of these pods."""
    labels, expected = present_labels(node), expected_labels(claim, state.correction(claim.pool))
    unmet = (shape for shape in shapes if not satisfies(shape.node_affinity, labels))
    waiting = (shape for shape in unmet if satisfies(shape.node_affinity, expected | labels))
    return sorted({key for shape in waiting for key in shape.selected_labels if key in expected and key not in labels})


def present_labels(node: Node) -> dict[str, str]:
    return node.labels | OUR_LABELS | {keys.NODE_NAME: node.name}


def blocker(claim: NodeClaim, node: Node, state: "ClusterState | None" = None, *, patient: bool = False) -> str:
    """What still keeps the node from taking its pods. Without `state`, only those that it was bought for count.

    While `patient`, it also waits for what is likely to come, but is not worth giving the node up for.
    """
    if not node.ready:
        return "it is not Ready"
    if taint := next((taint for taint in node.taints if must_go(taint, claim)), None):
        return f"it has the taint {taint}"
    if device := missing_device(claim.requests, node):
        return f"it does not offer the {device} that its pods need"
    return next(_awaited(state, claim, node, patient=patient), "") if state else ""


def missing_device(requests: Mapping[str, int], node: Node) -> str:
    return next((r for r, amount in requests.items() if is_extended(r) and node.allocatable.get(r, 0) < amount), "")


def _awaited(state: "ClusterState", claim: NodeClaim, node: Node, *, patient: bool) -> Iterator[str]:
    for resource, promise in state.overlays.missing(claim, node).items():
        yield f"it does not offer the {resource} that NodeOverlay {promise.overlay} states"
    shapes = planned_shapes(state, claim)
    for taint in awaited_taints(state, claim, node, shapes):
        yield f"it has the taint {taint}, which its pool does not declare"
    for key in awaited_labels(state, claim, node, shapes):
        yield f"it lacks the label {key} that its pods select"
    if not patient:
        return
    for device in filter(None, (missing_device(shape.requests, node) for shape in shapes)):
        yield f"it does not offer the {device} that its pods need"
    if _awaits_ebs_driver(state, claim, node):
        yield "the EBS CSI driver has not registered on it"


def _awaits_ebs_driver(state: "ClusterState", claim: NodeClaim, node: Node) -> bool:
    """The driver brings the label that volumes select, and the real attach limit. Other nodes show that it runs."""
    if keys.EBS_ZONE in node.labels or keys.EBS_ZONE not in expected_labels(claim, state.correction(claim.pool)):
        return False
    volumes = []
    for uid, found in state.reserved_on(claim.name):
        if found.reservation:
            volumes += pvc_keys(found.reservation, found.volume_claims)
        else:
            volumes += pvc_keys(state.pods[uid].shape, state.pods[uid].volume_claims)
    needed = EBS_VOLUMES in state.storage.attachments(volumes)
    return needed and any(keys.EBS_ZONE in other.labels for other in state.nodes.values())
