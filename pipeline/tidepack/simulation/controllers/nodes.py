"""The node lifecycle controller: taints for a node that is not Ready, and evictions for NoExecute taints."""

from tidepack.manifests.common import Document, decode
from tidepack.model.taints import Taint, Toleration
from tidepack.simulation.apiserver.pods import condition, is_active, is_ready, with_condition
from tidepack.simulation.apiserver.selectors import tolerated
from tidepack.simulation.apiserver.storage import key_of, uid_of
from tidepack.simulation.controllers.controller import Controller

NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
_DEFAULT_TOLERATION_SECONDS = 300  # admission gives every pod this for those two taints


class NodeLifecycleController(Controller):
    kind = "Node"

    def on_pod(self, old: Document | None, new: Document | None) -> None:
        """Pods are of no concern until their node changes."""

    def sync(self, document: Document) -> None:
        name, ready = key_of(document), condition(document, "Ready")
        taints = document["spec"].get("taints", [])
        wanted = [taint for taint in taints if taint["key"] not in (NOT_READY, UNREACHABLE)]
        if ready.get("status") != "True":
            key = UNREACHABLE if ready.get("status") == "Unknown" else NOT_READY
            wanted += [{"key": key, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
            for pod in [pod for pod in self.api.pods_on[name].values() if is_ready(pod)]:
                self.api.pods.patch(key_of(pod), with_condition(pod, "Ready", "False", self.clock.time()))
        if sorted(map(_identity, wanted)) != sorted(map(_identity, taints)):
            self.objects.patch(name, {"spec": {"taints": wanted}})
        for taint in (decode(taint, Taint) for taint in wanted if taint["effect"] == "NoExecute"):
            for pod in self.api.pods_on[name].values():
                if (seconds := _toleration_seconds(pod, taint)) is not None:
                    self.clock.after(seconds, self._evict, pod, taint.key, ready)

    def _evict(self, pod: Document, taint: str, ready: Document) -> None:
        node, current = self.objects.items.get(pod["spec"]["nodeName"]), self.api.pods.items.get(key_of(pod))
        if not node or not current or uid_of(current) != uid_of(pod) or not is_active(current):
            return
        if condition(node, "Ready") == ready and any(found["key"] == taint for found in node["spec"].get("taints", ())):
            self.api.delete_pod(key_of(pod), disrupted_by="DeletionByTaintManager")


def _identity(taint: Document) -> tuple[str, str]:
    return taint["key"], taint["effect"]


def _toleration_seconds(pod: Document, taint: Taint) -> float | None:
    """None if the pod may stay for ever."""
    matching = [found for found in pod["spec"].get("tolerations", ()) if tolerated(taint, [decode(found, Toleration)])]
    if not matching:
        return _DEFAULT_TOLERATION_SECONDS if taint.key in (NOT_READY, UNREACHABLE) else 0
    return min((float(found["tolerationSeconds"]) for found in matching if "tolerationSeconds" in found), default=None)
