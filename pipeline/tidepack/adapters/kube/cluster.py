"""The cluster port."""

import time
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

import msgspec
import structlog

from tidepack.adapters.kube import surge
from tidepack.adapters.kube.client import MERGE, Client, NotFoundError, Page, checked, error_message
from tidepack.adapters.kube.election import Lease
from tidepack.manifests.common import Document, Object, Wire, decode, format_time
from tidepack.manifests.core import cni
from tidepack.manifests.core.nodes import read_node
from tidepack.manifests.core.pods import read_disruption_budget, read_pod
from tidepack.manifests.core.workloads import WORKLOAD_KINDS, read_workload
from tidepack.manifests.crds.nodeclaims import node_claim_object, node_claim_status, read_node_claim
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.kinds import RESOURCES, api_path
from tidepack.model import labels as keys
from tidepack.model.addresses import PodNetwork
from tidepack.model.base import InputError, digest
from tidepack.model.gangs import ProvisioningRequest
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodepools import NodePool
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod, PodDisruptionBudget, Workload
from tidepack.model.records import Event, Kind
from tidepack.model.surge import Detachment
from tidepack.ports.cluster import ReplicaSet
from tidepack.ports.errors import BusyError, ConflictError, OutageError

log = structlog.get_logger()
_PODS, _NODES, _CLAIMS = (RESOURCES[kind] for kind in (Kind.POD, Kind.NODE, Kind.NODE_CLAIM))
_EVENT_BYTES = 1000


class _AttachmentSpec(Wire):
    node_name: str = ""


class _Attachment(Wire):
    spec: _AttachmentSpec


class KubeCluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._identity = ""

    def identity(self) -> str:
        if not self._identity:
            found = self._client.call("GET", RESOURCES[Kind.NAMESPACE].path(name="kube-system"))
            self._identity = decode(found, Object).metadata.uid
        return self._identity

    def node(self, name: str) -> Node | None:
        found = self._client.find(_NODES.path(name=name))
        return read_node(found) if found else None

    def find_node(self, provider_id: str) -> Node | None:
        wanted = provider_id.encode()
        nodes = (read_node(item) for item in self._client.items(_NODES.path()) if wanted in bytes(item))
        return next((node for node in nodes if node.provider_id == provider_id), None)

    def workload(self, namespace: str, owner: str) -> Workload | None:
        kind, _, name = owner.partition("/")
        if kind not in WORKLOAD_KINDS:
            return None
        found = self._client.find(api_path(*WORKLOAD_KINDS[kind], namespace, quote(name, safe="")))
        return read_workload(found) if found else Workload(0, missing=True)

    def replica_set(self, namespace: str, name: str) -> ReplicaSet | None:
        return surge.read_replica_set(self._client, namespace, name)

    def lease_renewals(self, name: str) -> list[str]:
        items = self._client.items(api_path("coordination.k8s.io/v1", "leases"), fieldSelector=f"metadata.name={name}")
        specs = (decode(item, Lease).spec for item in items)
        return [spec.renew_time or "" for spec in specs if spec.holder_identity]

    def pod_network(self) -> PodNetwork | None:
        found = self._client.call("GET", _PODS.path(cni.NAMESPACE), labelSelector=cni.SELECTOR, limit=1)
        return next(map(cni.read_pod_network, msgspec.json.decode(found, type=Page).items or ()), None)

    def pods_on(self, node: str) -> list[Pod]:
        pods = map(read_pod, self._client.items(_PODS.path(), fieldSelector=f"spec.nodeName={node}"))
        return [pod for pod in pods if pod]

    def budgets(self) -> list[PodDisruptionBudget]:
        return list(map(read_disruption_budget, self._client.items(RESOURCES[Kind.DISRUPTION_BUDGET].path())))

    def attached_volumes(self, node: str) -> int:
        attachments = self._client.items(api_path("storage.k8s.io/v1", "volumeattachments"))
        return sum(decode(item, _Attachment).spec.node_name == node for item in attachments)

    def pool(self, name: str) -> NodePool | None:
        found = self._client.find(RESOURCES[Kind.POOL].path(name=name))
        return read_pool(found) if found else None

    def claim(self, name: str) -> NodeClaim | None:
        found = self._client.find(_CLAIMS.path(name=name))
        return read_node_claim(found) if found else None

    def claims(self) -> list[NodeClaim]:
        claims = []
        for item in self._client.items(_CLAIMS.path()):
            with suppress(InputError):  # the watcher reports it
                claims.append(read_node_claim(item))
        return claims

    def create_claim(self, claim: NodeClaim) -> NodeClaim:
        try:
            return read_node_claim(self._client.call("POST", _CLAIMS.path(), node_claim_object(claim)))
        except ConflictError:
            return read_node_claim(self._client.call("GET", _CLAIMS.path(name=claim.name)))

    def update_claim(self, claim: NodeClaim) -> NodeClaim:
        # The object has no status yet at the first update, and `add` replaces one that is there.
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": claim.version},
            {"op": "add", "path": "/status", "value": node_claim_status(claim)},
        ]
        return read_node_claim(
            self._patch(_CLAIMS.path(name=claim.name) + "/status", patch, "application/json-patch+json")
        )

    def label_claim(self, claim: NodeClaim, labels: dict[str, str]) -> NodeClaim:
        metadata = {"resourceVersion": claim.version, "labels": labels}
        return read_node_claim(self._patch(_CLAIMS.path(name=claim.name), {"metadata": metadata}))

    def delete_claim(self, name: str) -> None:
        with suppress(NotFoundError):
            self._client.call("DELETE", _CLAIMS.path(name=name))

    def finish_claim(self, claim: NodeClaim) -> None:
        self._finish(_CLAIMS.path(name=claim.name), claim.uid)

    def delete_node(self, node: Node) -> None:
        self._finish(_NODES.path(name=node.name), node.uid)

    def _finish(self, path: str, uid: str) -> None:
        """Deleted first: with the finalizer lifted first, a crash in between would leave it unguarded."""
        try:
            self._client.call("DELETE", path, {"preconditions": {"uid": uid}})
        except (NotFoundError, ConflictError):
            return
        self.lift_finalizer(path)

    def lift_finalizer(self, path: str) -> bool:
        found = self._client.find(path)
        if found is None or keys.FINALIZER not in (meta := decode(found, Object).metadata).finalizers:
            return False
        others = [finalizer for finalizer in meta.finalizers if finalizer != keys.FINALIZER]
        self._patch(path, {"metadata": {"resourceVersion": meta.resource_version, "finalizers": others}})
        return True

    def patch_node(self, node: Node, patch: NodePatch) -> Node:
        # Lists are replaced whole, so the version keeps us from undoing another's change to them.
        metadata: Document = {"resourceVersion": node.version, "labels": patch.labels, "annotations": patch.annotations}
        spec: Document = {}
        if patch.finalizers is not None:
            metadata["finalizers"] = patch.finalizers
        if patch.taints is not None:
            spec["taints"] = msgspec.to_builtins(patch.taints)
        if patch.cordoned is not None:
            spec["unschedulable"] = patch.cordoned
        return read_node(self._patch(_NODES.path(name=node.name), {"metadata": metadata, "spec": spec}))

    def _patch(self, path: str, body: object, content_type: str = MERGE) -> bytes:
        try:
            return self._client.call("PATCH", path, body, content_type)
        except NotFoundError as error:
            raise ConflictError(str(error)) from None

    def bind(self, pods: Sequence[Pod], node: str) -> list[bool]:
        bindings = [(_PODS.path(pod.shape.namespace, pod.name) + "/binding", _binding(pod, node)) for pod in pods]
        errors = self._client.post_all(bindings)
        for pod, error in zip(pods, errors, strict=True):
            if error and not isinstance(error, NotFoundError | ConflictError):  # from a policy or a webhook, say
                log.warning("bind refused", pod=pod.key, node=node, error=str(error))
                message = f"It could not be bound to {node}, and is left to its scheduler when the hold ends: {error}"
                self.post(Event(Kind.POD, pod.name, "BindRefused", message, pod.shape.namespace, pod.uid, warning=True))
        return [error is None for error in errors]

    def evict(self, pod: Pod) -> str:
        metadata, options = {"name": pod.name, "namespace": pod.shape.namespace}, {"preconditions": {"uid": pod.uid}}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
        return self._refusal(pod, "POST", "/eviction", body)

    def delete_pod(self, pod: Pod, grace: int) -> str:
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}
        return self._refusal(pod, "DELETE", "", options)

    def _refusal(self, pod: Pod, method: str, subresource: str, body: Document) -> str:
        path = _PODS.path(pod.shape.namespace, pod.name)
        try:
            response = self._client.send(method, path + subresource, body)
            # 404 and 409 usually mean that the pod has gone, but admission can deny with any status.
            if response.status < 300 or (response.status in (404, 409) and not self._is_running(pod)):
                return ""
        except BusyError as error:  # a webhook that hangs looks like this
            return str(error)
        return error_message(response)

    def _is_running(self, pod: Pod) -> bool:
        found = surge.find_pod(self._client, pod.shape.namespace, pod.name)
        current = read_pod(found) if found else None
        return current is not None and current.uid == pod.uid and not current.deleted

    def detach(self, pod: Pod, replica_set: ReplicaSet, detachment: Detachment) -> None:
        surge.detach(self._client, pod, replica_set, detachment)

    def reattach(self, pod: Pod, *, dry_run: bool = False) -> bool:
        return surge.reattach(self._client, pod.shape.namespace, pod.name, dry_run=dry_run)

    def set_deletion_cost(self, pod: Pod, cost: int) -> None:
        path = _PODS.path(pod.shape.namespace, pod.name)
        found = self._client.find(path)
        if found is None or (meta := decode(found, Object).metadata).uid != pod.uid:
            return
        ours = meta.annotations.get(keys.OUR_DELETION_COST)
        annotations: dict[str, str | None] = {keys.OUR_DELETION_COST: None}
        if meta.annotations.get(keys.DELETION_COST) in (None, ours):
            annotations = dict.fromkeys((keys.DELETION_COST, keys.OUR_DELETION_COST), str(cost) if cost else None)
        if any(meta.annotations.get(key) != value for key, value in annotations.items()):
            # With the version, the patch fails if a user has written a value since that read.
            self._patch(path, {"metadata": {"resourceVersion": meta.resource_version, "annotations": annotations}})

    def patch_request(self, request: ProvisioningRequest, status: Document) -> None:
        path = RESOURCES[Kind.PROVISIONING_REQUEST].path(request.namespace, request.name)
        with suppress(ConflictError):
            self._patch(f"{path}/status", {"metadata": {"resourceVersion": request.version}, "status": status})

    def patch_status(self, kind: Kind, name: str, status: Document) -> None:
        namespace, _, name = name.rpartition("/")
        with suppress(ConflictError):
            self._patch(RESOURCES[kind].path(namespace, name) + "/status", {"status": status})

    def post(self, event: Event) -> None:
        """Events are a courtesy: losing one must not fail the step that it tells of."""
        resource, now = RESOURCES[event.kind], format_time(time.time())
        subject = {"apiVersion": resource.api_version, "kind": resource.name, "name": event.name, "uid": event.uid}
        body = {
            # Named by content, so that a task which runs twice posts it once.
            "metadata": {"name": f"{event.name[:200].rstrip('.-')}.{digest(event)}"},
            "involvedObject": subject | {"namespace": event.namespace},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message.encode()[:_EVENT_BYTES].decode(errors="ignore"),
            "source": {"component": "tidepack"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            with suppress(ConflictError):
                checked(
                    self._client.send("POST", api_path("v1", "events", event.namespace or "default"), body), "Event"
                )
        except OutageError as error:
            log.warning("an Event was not posted", error=str(error))


def _binding(pod: Pod, node: str) -> Document:
    # The API server copies the annotation onto the pod, so who bound it is known even if we crash now.
    metadata = {"name": pod.name, "uid": pod.uid, "annotations": {keys.BOUND_BY: "tidepack"}}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}}
