"""What a trial puts into the cluster: a pool for one node, a pod that needs that node, and an owner that expires."""

import secrets
from collections.abc import Mapping
from contextlib import suppress

from tidepack.adapters.kube.client import MERGE, Client, NotFoundError
from tidepack.adapters.kube.permissions import Permission
from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.queries import query_path
from tidepack.manifests.kinds import OURS, RESOURCES
from tidepack.model import labels as keys
from tidepack.model.records import Kind
from tidepack.model.taints import NO_SCHEDULE, Taint
from tidepack.ports.clock import Clock
from tidepack.ports.errors import ConflictError
from tidepack_workers.queries import Quote

PREFIX = "tidepack-doctor-"
TAINT = Taint(f"{keys.GROUP}/doctor", NO_SCHEDULE)
PERMISSIONS = [
    *(Permission(verb, keys.GROUP, "nodepools") for verb in ("get", "create", "patch", "delete")),
    *(Permission(verb, keys.GROUP, "nodeclaims") for verb in ("list", "delete")),
    *(Permission(verb, keys.GROUP, "queries") for verb in ("create", "delete")),
    *(Permission(verb, "", "pods", own_namespace=True) for verb in ("get", "create", "delete")),
    Permission("get", "", "nodes"),
    Permission("list", "", "events"),
]
POOLS, PODS = RESOURCES[Kind.POOL], RESOURCES[Kind.POD]
_RENEW_SECONDS = 45  # workers delete a Query after 180


def pool_manifest(name: str, source: Document, quote: Quote) -> Document:
    """Its node is like one of the source pool's, but it takes no other pods and costs no more than was quoted."""
    template = source["spec"]["template"]
    kept = [{k: v for k, v in rule.items() if k != "minValues"} for rule in template["spec"].get("requirements", ())]
    quoted = {keys.INSTANCE_TYPE: list(quote.types), keys.CAPACITY_TYPE: [quote.capacity_type]}
    node = template["spec"] | {
        "requirements": kept + [{"key": key, "operator": "In", "values": values} for key, values in quoted.items()],
        "taints": [{"key": TAINT.key, "effect": TAINT.effect}],
        "expireAfter": "Never",
    }
    spec = {
        "template": template | {"spec": node},
        "limits": {"nodes": 1},
        "disruption": {"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]},
    }
    return {"apiVersion": OURS, "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def pod_manifest(name: str, image: str, labels: Mapping[str, str], selector: Mapping[str, str]) -> Document:
    """It meets the restricted Pod Security Standard. Its memory rules out types too small for the usual DaemonSets."""
    amounts = {"cpu": "250m", "memory": "1Gi"}
    confined = {
        "runAsNonRoot": True,
        "runAsUser": 65535,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    resources = {"requests": amounts, "limits": amounts}
    spec = {
        "nodeSelector": dict(selector),
        "tolerations": [{"key": TAINT.key, "operator": "Exists"}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 5,
        "containers": [{"name": "pause", "image": image, "resources": resources, "securityContext": confined}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": dict(labels)}, "spec": spec}


class TrialObjects:
    """A Query that nobody answers owns the pool, and the pool owns the pod and the NodeClaim.

    Launch workers delete such a Query after three minutes. So if this process is killed and stops putting a new one in
    its place, Kubernetes' garbage collector removes the rest.
    """

    def __init__(self, client: Client, clock: Clock, namespace: str) -> None:
        self._client, self._clock, self.namespace = client, clock, namespace
        self.name = PREFIX + secrets.token_hex(3)
        self.pool_path, self.pod_path = POOLS.path(name=self.name), PODS.path(namespace, self.name)
        self._pool: Document = {}  # a reference to it
        self._lifeline, self._renewed = "", 0.0

    def create_pool(self, quote: Quote) -> None:
        source = decode(self._client.call("GET", POOLS.path(name=quote.pool)), Document)
        self._renewed = self._clock.time()
        owner = self._new_lifeline()
        self._lifeline = owner["name"]
        self._pool = self._create(POOLS.path(), pool_manifest(self.name, source, quote), owner)

    def create_pod(self, image: str, labels: Mapping[str, str]) -> None:
        manifest = pod_manifest(self.name, image, labels, {keys.POOL: self.name})
        self._create(PODS.path(self.namespace), manifest, self._pool)

    def keep_alive(self) -> None:
        if self._lifeline and self._clock.time() > self._renewed + _RENEW_SECONDS:
            self._renewed = self._clock.time()
            owner = self._new_lifeline()
            self._client.call("PATCH", self.pool_path, {"metadata": {"ownerReferences": [owner]}}, MERGE)
            last, self._lifeline = self._lifeline, owner["name"]
            self._delete(query_path(last))

    def delete(self) -> None:
        lifeline, self._lifeline = self._lifeline, ""
        if lifeline:  # it is made first, so without it there is nothing
            for path in (self.pod_path, self.pool_path, query_path(lifeline)):
                self._delete(path)

    def _new_lifeline(self) -> Document:
        metadata, spec = {"name": f"{self.name}-{secrets.token_hex(3)}"}, {"command": "", "installation": "(none)"}
        return self._create(query_path(), {"apiVersion": OURS, "kind": "Query", "metadata": metadata, "spec": spec})

    def _create(self, collection: str, manifest: Document, *owners: Document) -> Document:
        """Returns an owner reference to the new object."""
        name = manifest["metadata"]["name"]
        manifest["metadata"]["ownerReferences"] = list(owners)
        try:
            stored = self._client.call("POST", collection, manifest)
        except ConflictError:  # the call was repeated, and the first one had arrived
            stored = self._client.call("GET", f"{collection}/{name}")
        uid = decode(stored, Object).metadata.uid
        return {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "name": name, "uid": uid}

    def _delete(self, path: str) -> None:
        with suppress(NotFoundError):
            self._client.call("DELETE", path)
