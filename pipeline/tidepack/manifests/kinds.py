"""The kinds of object that tidepack reads, where the API serves them, and their readers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tidepack.manifests.common import Metadata, Object, Source, decode
from tidepack.manifests.core.gangs import POD_GROUPS, REQUESTS, VOLCANO_GROUPS, read_pod_group, read_request
from tidepack.manifests.core.nodes import read_namespace, read_node, read_volume_limits
from tidepack.manifests.core.pods import read_daemon_set, read_disruption_budget, read_pod
from tidepack.manifests.core.storage import (
    read_csi_driver,
    read_storage_capacity,
    read_storage_class,
    read_volume,
    read_volume_claim,
)
from tidepack.manifests.core.templates import read_template
from tidepack.manifests.core.workloads import WORKLOAD_KINDS
from tidepack.manifests.crds.buffers import (
    BUFFER_KIND,
    UPSTREAM_BUFFERS,
    read_buffer,
    read_pod_template,
    read_scalable_deployment,
)
from tidepack.manifests.crds.commitments import read_commitment
from tidepack.manifests.crds.nodeclaims import read_node_claim
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.crds.overlays import read_overlay
from tidepack.model.disruption import PauseState
from tidepack.model.records import TEMPLATE_KINDS, Kind

OURS, KARPENTER, KARPENTER_AWS = "tidepack.dev/v1", "karpenter.sh/v1", "karpenter.k8s.aws/v1"
PAUSE_CONFIG_MAP = "tidepack-brakes"  # existing clusters have it under this name
_RUNNING = ("", "running", "resumed", "false")


class Resource(NamedTuple):
    name: str
    api_version: str
    plural: str
    read: Callable[[Source], object]  # returns None for an object to ignore, such as a finished pod
    namespaced: bool = False

    def key(self, meta: Metadata) -> str:
        if self.name == "Pod" and meta.uid:
            return meta.uid
        return f"{meta.namespace}/{meta.name}" if self.namespaced else meta.name

    def path(self, namespace: str = "", name: str = "") -> str:
        return api_path(self.api_version, self.plural, namespace, name)


def api_path(api_version: str, plural: str, namespace: str = "", name: str = "") -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{plural}{f'/{name}' if name else ''}"


class _ConfigMap(Object):
    data: dict[str, str] = {}


def read_pause_state(source: Source) -> PauseState:
    data = decode(source, _ConfigMap).data
    # People type these by hand in an incident, so any value that does not clearly mean "go on" is a pause.
    return PauseState(*(data.get(name, "").strip().lower() not in _RUNNING for name in ("launches", "disruption")))


RESOURCES = {
    Kind.POOL: Resource("NodePool", OURS, "nodepools", read_pool),
    Kind.NODE_CLASS: Resource("EC2NodeClass", OURS, "ec2nodeclasses", read_node_class),
    Kind.COMMITMENT: Resource("Commitment", OURS, "commitments", read_commitment),
    Kind.OVERLAY: Resource("NodeOverlay", OURS, "nodeoverlays", read_overlay),
    Kind.KARPENTER_OVERLAY: Resource("NodeOverlay", "karpenter.sh/v1alpha1", "nodeoverlays", read_overlay),
    Kind.NODE_CLAIM: Resource("NodeClaim", OURS, "nodeclaims", read_node_claim),
    Kind.NODE: Resource("Node", "v1", "nodes", read_node),
    Kind.POD: Resource("Pod", "v1", "pods", read_pod, namespaced=True),
    Kind.DAEMON_SET: Resource("DaemonSet", "apps/v1", "daemonsets", read_daemon_set, namespaced=True),
    **{
        kind: Resource(name, *WORKLOAD_KINDS[name], partial(read_template, name), namespaced=True)
        for name, kind in TEMPLATE_KINDS.items()
    },
    Kind.DEPLOYMENT: Resource("Deployment", "apps/v1", "deployments", read_scalable_deployment, namespaced=True),
    Kind.POD_TEMPLATE: Resource("PodTemplate", "v1", "podtemplates", read_pod_template, namespaced=True),
    Kind.UPSTREAM_BUFFER: Resource(BUFFER_KIND, UPSTREAM_BUFFERS, "capacitybuffers", read_buffer, namespaced=True),
    Kind.CAPACITY_BUFFER: Resource(BUFFER_KIND, OURS, "capacitybuffers", read_buffer, namespaced=True),
    Kind.NAMESPACE: Resource("Namespace", "v1", "namespaces", read_namespace),
    Kind.VOLUME_CLAIM: Resource("PersistentVolumeClaim", "v1", "persistentvolumeclaims", read_volume_claim, True),
    Kind.VOLUME: Resource("PersistentVolume", "v1", "persistentvolumes", read_volume),
    Kind.STORAGE_CLASS: Resource("StorageClass", "storage.k8s.io/v1", "storageclasses", read_storage_class),
    Kind.VOLUME_LIMITS: Resource("CSINode", "storage.k8s.io/v1", "csinodes", read_volume_limits),
    Kind.CSI_DRIVER: Resource("CSIDriver", "storage.k8s.io/v1", "csidrivers", read_csi_driver),
    Kind.STORAGE_CAPACITY: Resource(
        "CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", read_storage_capacity, namespaced=True
    ),
    Kind.DISRUPTION_BUDGET: Resource(
        "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", read_disruption_budget, namespaced=True
    ),
    Kind.PROVISIONING_REQUEST: Resource("ProvisioningRequest", REQUESTS, "provisioningrequests", read_request, True),
    Kind.VOLCANO_POD_GROUP: Resource("PodGroup", VOLCANO_GROUPS, "podgroups", read_pod_group, namespaced=True),
    Kind.POD_GROUP: Resource("PodGroup", POD_GROUPS, "podgroups", read_pod_group, namespaced=True),
    Kind.KARPENTER_POOL: Resource("NodePool", KARPENTER, "nodepools", lambda source: read_pool(source, [])),
    Kind.PAUSE: Resource("ConfigMap", "v1", "configmaps", read_pause_state, namespaced=True),
}
# Work goes on without these. Some are other projects' CRDs, and the first release's RBAC does not cover the others.
OPTIONAL = frozenset(
    {Kind.KARPENTER_POOL, Kind.CSI_DRIVER, Kind.STORAGE_CAPACITY, Kind.DEPLOYMENT, *TEMPLATE_KINDS.values()}
    | {Kind.POD_TEMPLATE, Kind.UPSTREAM_BUFFER, Kind.CAPACITY_BUFFER}
    | {Kind.PROVISIONING_REQUEST, Kind.POD_GROUP, Kind.VOLCANO_POD_GROUP}
    | {Kind.COMMITMENT, Kind.OVERLAY, Kind.KARPENTER_OVERLAY}
)
