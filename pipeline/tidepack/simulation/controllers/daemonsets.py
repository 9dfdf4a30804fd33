"""DaemonSets: one pod on each node that the template selects and tolerates."""

from collections.abc import Callable

from tidepack.manifests.common import Document, decode
from tidepack.model.taints import Taint
from tidepack.simulation.apiserver.pods import is_active, is_daemon, is_finished, is_ready, labels_of, node_of, pod_info
from tidepack.simulation.apiserver.selectors import tolerated
from tidepack.simulation.apiserver.server import ApiServer, scaled
from tidepack.simulation.apiserver.storage import Index, key_of, owner_of, uid_of
from tidepack.simulation.controllers.controller import Controller, revision

_REVISION, _REQUIRED = "controller-revision-hash", "requiredDuringSchedulingIgnoredDuringExecution"
_TOLERATED = {
    "NoExecute": ("not-ready", "unreachable"),
    "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
}
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
    for effect, names in _TOLERATED.items()
    for name in names
]


class DaemonSetController(Controller):
    kind = "DaemonSet"

    def __init__(self, api: ApiServer, qps: float) -> None:
        super().__init__(api, qps)
        # For each DaemonSet, the revision that it was last synced at, and the nodes to look at again.
        self._changed: dict[str, tuple[str, dict[str, None]]] = {}
        self._by_node = Index(api.pods, lambda pod: _filed_under(pod, _target), by_identity=True)
        self._by_revision = Index(
            api.pods, lambda pod: _filed_under(pod, lambda found: labels_of(found)[_REVISION]), by_identity=True
        )
        api.nodes.observers.append(self._on_node)

    def _on_node(self, old: Document | None, new: Document | None) -> None:
        for key in self.objects.items:
            self._look_again(key, key_of(new or old or {}))

    def on_pod(self, old: Document | None, new: Document | None) -> None:
        pod = new or old or {}
        if is_daemon(pod):
            self._look_again(f"{pod['metadata']['namespace']}/{owner_of(pod)['name']}", _target(pod))

    def _look_again(self, key: str, node: str) -> None:
        if key in self._changed:
            self._changed[key][1][node] = None
        self.enqueue(key)

    def sync(self, document: Document) -> None:
        key, current = key_of(document), revision(document)
        synced, names = self._changed.pop(key, ("", {}))
        self._changed[key] = uid_of(document) + current, {}
        try:
            for name in names if synced == uid_of(document) + current else [*self.api.nodes.items]:
                self._sync_node(document, name, next(iter(self._by_node[f"{uid_of(document)} {name}"].values()), None))
        except BaseException:
            del self._changed[key]  # so that the retry looks at every node
            raise
        if len(self._by_revision[f"{uid_of(document)} {current}"]) < len(self.api.owned_pods[uid_of(document)]):
            self._update(document, current)

    def _update(self, document: Document, current: str) -> None:
        strategy, pods = document["spec"].get("updateStrategy", {}), self.api.owned_pods[uid_of(document)]
        outdated = [pod for pod in pods.values() if labels_of(pod)[_REVISION] != current and is_active(pod)]
        if outdated and strategy.get("type") != "OnDelete":
            most = max(scaled(strategy.get("rollingUpdate", {}).get("maxUnavailable", 1), len(pods)), 1)
            spare = max(most - sum(not (is_active(pod) and is_ready(pod)) for pod in pods.values()), 0)
            for pod in [pod for pod in outdated if not is_ready(pod)] + list(filter(is_ready, outdated))[:spare]:
                self.delete_pod(pod)

    def _sync_node(self, document: Document, name: str, pod: Document | None) -> None:
        node, spec = self.api.nodes.items.get(name), document["spec"]["template"]["spec"]
        if node is None:
            if pod and not node_of(pod):  # a bound one is left to the pod garbage collector
                self.delete_pod(pod)
            return
        tolerations = spec.get("tolerations", []) + _TOLERATIONS
        namespace = {"namespace": document["metadata"]["namespace"]}
        info = pod_info({"metadata": namespace, "spec": spec | {"tolerations": tolerations}})
        taints = (decode(taint, Taint) for taint in node["spec"].get("taints", ()))
        effects = {taint.effect for taint in taints if not tolerated(taint, info.spec.tolerations)}
        may_stay = info.selects_node(name, labels_of(node)) and "NoExecute" not in effects
        if pod and (is_finished(pod) or (is_active(pod) and not may_stay)):
            self.clock.sleep(1)  # or a pod that the kubelet rejects would be replaced without a pause
            self.delete_pod(pod)
        elif pod is None and may_stay and "NoSchedule" not in effects:
            pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
            affinity = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [pinned]}}}
            labels = {_REVISION: revision(document)}
            own = {"tolerations": tolerations, "affinity": affinity}
            self.create_pod(document, {"metadata": {"labels": labels}, "spec": own})


def _filed_under(pod: Document, value: Callable[[Document], str]) -> list[str]:
    return [f"{owner_of(pod)['uid']} {value(pod)}"] if is_daemon(pod) else []


def _target(pod: Document) -> str:
    return str(
        pod["spec"]["affinity"]["nodeAffinity"][_REQUIRED]["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
    )
