"""Who binds the pods of a new node: tidepack, behind a hold, or kube-scheduler."""

from tidepack.model.nodeclaims import NodeClaim
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState


def can_hold(state: ClusterState) -> bool:
    """By default the VPC CNI allocates no addresses on a cordoned node, so pods would not start behind a hold."""
    return state.addresses is None or state.addresses.network.serves_cordoned_nodes


def is_shifted(state: ClusterState, claim: NodeClaim | None) -> bool:
    """EKS cordons the nodes of a zone under a zonal shift. No pod may be bound there, and no cordon may be lifted."""
    return claim is not None and claim.zone in state.zonal_shifts


def binds_directly(state: ClusterState, settings: PipelineSettings) -> bool:
    return settings.binding == "direct" and can_hold(state)
