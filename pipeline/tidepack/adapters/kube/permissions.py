"""What each role asks of the API server. The chart's RBAC is tested against this."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from tidepack.adapters.kube.client import Client
from tidepack.manifests.core.workloads import WORKLOAD_KINDS
from tidepack.manifests.crds.buffers import BUFFER_GROUP
from tidepack.manifests.kinds import RESOURCES, api_path
from tidepack.model.labels import GROUP, KARPENTER_LEASE
from tidepack.model.records import Kind


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str
    own_namespace: bool = False
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}{'.' + self.group if self.group else ''}"


def _each(group: str, resource: str, verbs: str, own_namespace: bool = False, name: str = "") -> list[Permission]:
    return [Permission(verb, group, resource, own_namespace, name) for verb in verbs.split()]


ROLES = {
    "watcher": [
        *(
            permission
            for kind, r in RESOURCES.items()
            for permission in _each(r.api_version.rpartition("/")[0], r.plural, "list watch", kind is Kind.PAUSE)
        ),
        *_each("coordination.k8s.io", "leases", "create", True),
        *_each("coordination.k8s.io", "leases", "get patch", True, "tidepack-watcher"),
    ],
    "launch": [
        *_each("", "nodes", "get list patch delete"),
        *_each("", "namespaces", "get", name="kube-system"),
        *(Permission("get", version.rpartition("/")[0], plural) for version, plural in WORKLOAD_KINDS.values()),
        *_each("coordination.k8s.io", "leases", "list", name=KARPENTER_LEASE),
        *_each("", "pods", "list delete"),
        *(p for resource in ("pods/binding", "pods/eviction", "events") for p in _each("", resource, "create")),
        *_each("policy", "poddisruptionbudgets", "list"),
        *_each("autoscaling.x-k8s.io", "provisioningrequests/status", "patch"),
        *_each("storage.k8s.io", "volumeattachments", "list"),
        *_each(GROUP, "nodepools", "get list"),
        *(Permission("patch", group, "capacitybuffers/status") for group in (GROUP, BUFFER_GROUP)),
        *_each(GROUP, "ec2nodeclasses", "list"),
        *_each(GROUP, "commitments/status", "patch"),
        *(Permission("patch", group, "nodeoverlays/status") for group in (GROUP, "karpenter.sh")),
        *_each(GROUP, "queries", "list watch delete"),
        *_each(GROUP, "queries/status", "patch"),
        *_each(GROUP, "nodeclaims", "get list create patch delete"),
        *(
            p
            for plural in ("nodepools", "ec2nodeclasses", "nodeclaims")
            for p in _each(GROUP, f"{plural}/status", "patch")
        ),
    ],
}
DELETION_COSTS = _each("", "pods", "get patch")  # launch workers have these only while that setting is on
SURGE = _each("", "pods", "patch")  # likewise


def denied(client: Client, needed: Iterable[Permission], namespace: str) -> Iterator[Permission]:
    """Of these permissions, those that the caller lacks."""
    for permission in needed:
        resource, _, subresource = permission.resource.partition("/")
        asked = {"verb": permission.verb, "group": permission.group, "resource": resource, "subresource": subresource}
        asked |= {"namespace": namespace if permission.own_namespace else "", "name": permission.name}
        path = api_path("authorization.k8s.io/v1", "selfsubjectaccessreviews")
        if not msgspec.json.decode(client.call("POST", path, {"spec": {"resourceAttributes": asked}}))["status"][
            "allowed"
        ]:
            yield permission
