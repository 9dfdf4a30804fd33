"""The Kubernetes API."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tidepack.manifests.common import Document, Owner
from tidepack.model.addresses import PodNetwork
from tidepack.model.gangs import ProvisioningRequest
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodepools import NodePool
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod, PodDisruptionBudget, Workload
from tidepack.model.records import Event, Kind
from tidepack.model.surge import Detachment


class ReplicaSet(NamedTuple):
    name: str
    uid: str
    deployment: Owner | None
    replicas: int
    failing: bool  # the API server refuses the pods that it tries to create
    pods: list[Pod]  # the detached and the terminating ones too
    available_at: dict[str, float]  # by UID, when each Ready pod has been so for minReadySeconds


class ClusterReader(Protocol):
    """These go to the API server, never to the mirror."""

    def identity(self) -> str:
        """The UID of kube-system. Unlike a cluster's name, it cannot be copied from one installation to another."""

    def node(self, name: str) -> Node | None: ...
    def find_node(self, provider_id: str) -> Node | None:
        """It lists all nodes, so it is for the rare case in which the node's name is not known."""

    def workload(self, namespace: str, owner: str) -> Workload | None:
        """None for a kind of owner that we cannot read. One that is gone wants no replicas."""

    def replica_set(self, namespace: str, name: str) -> ReplicaSet | None: ...
    def lease_renewals(self, name: str) -> list[str]:
        """The last renewal of each held Lease of that name, in any namespace, as its holder wrote it."""

    def pod_network(self) -> PodNetwork | None:
        """The VPC CNI's settings, or None if it has no pod."""

    def pods_on(self, node: str) -> list[Pod]: ...
    def budgets(self) -> list[PodDisruptionBudget]: ...
    def attached_volumes(self, node: str) -> int: ...
    def pool(self, name: str) -> NodePool | None: ...
    def claim(self, name: str) -> NodeClaim | None: ...
    def claims(self) -> list[NodeClaim]: ...


class Cluster(ClusterReader, Protocol):
    def create_claim(self, claim: NodeClaim) -> NodeClaim:
        """Returns the stored one, which is another's if it was there first."""

    def update_claim(self, claim: NodeClaim) -> NodeClaim: ...
    def label_claim(self, claim: NodeClaim, labels: dict[str, str]) -> NodeClaim: ...
    def delete_claim(self, name: str) -> None: ...
    def finish_claim(self, claim: NodeClaim) -> None:
        """Deletes it and lifts the finalizer."""

    def patch_node(self, node: Node, patch: NodePatch) -> Node: ...
    def delete_node(self, node: Node) -> None: ...
    def bind(self, pods: Sequence[Pod], node: str) -> list[bool]:
        """All at once. False for a pod that is gone, was bound already, or may not be bound."""

    def evict(self, pod: Pod) -> str:
        """Returns the API server's refusal, if any: a PDB's, a policy's or a webhook's. It concerns this pod only."""

    def delete_pod(self, pod: Pod, grace: int) -> str:
        """Returns the API server's refusal, if any."""

    def detach(self, pod: Pod, replica_set: ReplicaSet, detachment: Detachment) -> None:
        """Makes the Deployment the pod's controller. The pod goes on serving, and its ReplicaSet makes another."""

    def reattach(self, pod: Pod, *, dry_run: bool = False) -> bool:
        """Undoes `detach`. False if there was nothing to undo. A dry run only raises what the patch would."""

    def set_deletion_cost(self, pod: Pod, cost: int) -> None:
        """A cost of 0 removes ours. A value that someone else wrote is never changed."""

    def patch_request(self, request: ProvisioningRequest, status: Document) -> None:
        """It changes nothing if the request has changed since it was read."""

    def patch_status(self, kind: Kind, name: str, status: Document) -> None: ...
    def post(self, event: Event) -> None: ...
