"""Where the pods run that tidepack needs in order to launch a node. None of them may depend on such a node."""

from typing import NamedTuple

from tidepack.adapters.kube.client import Client
from tidepack.manifests.common import Object, decode
from tidepack.manifests.core.pods import read_pod
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.records import Kind
from tidepack.ports.errors import OutageError

# By the labels that both the EKS add-on and the upstream chart give their pods.
ADD_ONS = {"CoreDNS": "k8s-app=kube-dns", "EBS CSI controller": "app=ebs-csi-controller"}


class Placement(NamedTuple):
    pod: str
    node: str  # empty while it is pending
    on_our_node: bool
    has_volume: bool


class Essentials:
    def __init__(self, client: Client) -> None:
        self._client = client

    def add_on(self, selector: str) -> str:
        """One replica elsewhere is enough to bring the others back."""
        pods = self._placements(selector)
        if not pods:
            return f"no pod has the label {selector}"
        if not (elsewhere := sum(bool(pod.node) and not pod.on_our_node for pod in pods)):
            raise OutageError(f"none of its {counted(len(pods), 'pod')} runs off tidepack's nodes")
        return f"{elsewhere} of {counted(len(pods), 'pod')} off tidepack's nodes"

    def own_pods(self, namespace: str) -> str:
        pods = self._placements("app.kubernetes.io/name=tidepack", namespace)
        if misplaced := [pod.pod for pod in pods if pod.on_our_node]:
            raise OutageError(f"it could remove the node under its own {', '.join(misplaced)}")
        tied = "".join(
            f"; {pod.pod} has a volume, so it cannot leave a zone that fails" for pod in pods if pod.has_volume
        )
        return f"none of {counted(len(pods), 'pod')} is on a node that tidepack manages{tied}"

    def _placements(self, selector: str, namespace: str = "") -> list[Placement]:
        nodes = self._client.items(RESOURCES[Kind.NODE].path(), labelSelector=keys.CLAIM)
        ours = {decode(item, Object).metadata.name for item in nodes}
        pods = map(read_pod, self._client.items(RESOURCES[Kind.POD].path(namespace), labelSelector=selector))
        return [Placement(p.key, p.node, p.node in ours, bool(p.volume_claims)) for p in pods if p and not p.deleted]
