"""`tidepack pause`, `resume` and `release`. They need only a kubeconfig."""

from tidepack.adapters.kube.client import MERGE, NotFoundError
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.manifests.common import Object, decode
from tidepack.manifests.core.nodes import read_node
from tidepack.manifests.kinds import PAUSE_CONFIG_MAP, RESOURCES, read_pause_state
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.records import Kind
from tidepack.model.taints import UNREGISTERED
from tidepack.ports.errors import ConflictError
from tidepack.stages.nodeclaim.marks import is_marked, unmarking
from tidepack_workers import wiring
from tidepack_workers.cli.output import say
from tidepack_workers.settings import load_settings


def set_pause_state(what: str, value: str) -> None:
    """Sets launches, disruption or all to "paused" or "running". The state is in a ConfigMap, to outlast Redis."""
    settings = load_settings()
    client, resource = wiring.kube_client(settings), RESOURCES[Kind.PAUSE]
    data = {name: value for name in ("launches", "disruption") if what in (name, "all")}
    try:
        stored = client.call("PATCH", resource.path(settings.namespace, PAUSE_CONFIG_MAP), {"data": data}, MERGE)
    except NotFoundError:
        try:
            stored = client.call(
                "POST", resource.path(settings.namespace), {"metadata": {"name": PAUSE_CONFIG_MAP}, "data": data}
            )
        except NotFoundError:
            raise InputError(f"there is no namespace {settings.namespace}; name tidepack's with --namespace") from None
    paused = read_pause_state(stored)
    launches = "paused" if paused.launches else "on"
    disruption = "paused" if paused.disruption else "on"
    say(f"Launches are {launches}. Disruption is {disruption}.")


def release() -> None:
    client = wiring.kube_client(load_settings())
    cluster, node_claims = KubeCluster(client), RESOURCES[Kind.NODE_CLAIM]
    nodes = sum(_release_node(cluster, read_node(item)) for item in client.items(RESOURCES[Kind.NODE].path()))
    try:
        names = [decode(item, Object).metadata.name for item in client.items(node_claims.path())]
    except NotFoundError:  # the CRDs are gone already
        names = []
    freed = sum(cluster.lift_finalizer(node_claims.path(name=name)) for name in names)
    say(f"Released {counted(nodes, 'node')} and {counted(freed, 'NodeClaim')}. No instance was terminated.")


def _release_node(cluster: KubeCluster, node: Node | None) -> bool:
    """Removes tidepack's cordon, taints and finalizer. Returns whether the node had any."""
    while node:
        unmarked = unmarking(node)
        taints = tuple(taint for taint in unmarked.taints or () if taint.key != UNREGISTERED.key)
        finalizers = tuple(finalizer for finalizer in node.finalizers if finalizer != keys.FINALIZER)
        if not (node.hold_annotated or is_marked(node)) and (taints, finalizers) == (node.taints, node.finalizers):
            return False
        annotations = unmarked.annotations | {keys.HOLD: None}
        cordoned = False if node.held else unmarked.cordoned
        try:
            cluster.patch_node(node, NodePatch(unmarked.labels, annotations, taints, finalizers, cordoned))
            return True
        except ConflictError:
            node = cluster.node(node.name)
    return False
