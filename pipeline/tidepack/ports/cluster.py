"""The Kubernetes API."""

from collections.abc import Sequence
from typing import Protocol

from tidepack.manifests.common import Document
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod, PodDisruptionBudget, Workload
from tidepack.model.records import Event, Kind


class ClusterReader(Protocol):
    """These go to the API server, never to the mirror."""

    def identity(self) -> str:
        """The UID of kube-system. Unlike a cluster's name, it cannot be copied from one installation to another."""

    def node(self, name: str) -> Node | None: ...
    def find_node(self, provider_id: str) -> Node | None:
        """It lists all nodes, so it is for the rare case in which the node's name is not known."""

    def workload(self, namespace: str, owner: str) -> Workload | None:
        """None for a kind of owner that we cannot read. One that is gone wants no replicas."""

    def lease_renewals(self, name: str) -> list[str]:
        """The last renewal of each held Lease of that name, in any namespace, as its holder wrote it."""

    def pods_on(self, node: str) -> list[Pod]: ...
    def budgets(self) -> list[PodDisruptionBudget]: ...
    def attached_volumes(self, node: str) -> int: ...
    def claim(self, name: str) -> NodeClaim | None: ...
    def claims(self) -> list[NodeClaim]: ...


class Cluster(ClusterReader, Protocol):
    def create_claim(self, claim: NodeClaim) -> NodeClaim:
        """Returns the stored one, which is another's if it was there first."""

    def update_claim(self, claim: NodeClaim) -> NodeClaim: ...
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

    def set_deletion_cost(self, pod: Pod, cost: int) -> None:
        """A cost of 0 removes ours. A value that someone else wrote is never changed."""

    def patch_status(self, kind: Kind, name: str, status: Document) -> None: ...
    def post(self, event: Event) -> None: ...
