"""ReplicaSets, and the order in which they scale in."""

import math
from collections import Counter

from tidepack.manifests.common import Document, timestamp
from tidepack.simulation.apiserver.pods import condition, is_ready, node_of, with_condition
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import Index, StatusError, key_of, owner_of, uid_of
from tidepack.simulation.controllers.controller import Controller

_BURST = 500  # pods created or deleted in one sync
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class ReplicaSetController(Controller):
    kind = "ReplicaSet"

    def __init__(self, api: ApiServer, qps: float) -> None:
        super().__init__(api, qps)
        self.by_owner = Index(self.objects, lambda found: [owner_of(found).get("uid") or uid_of(found)])

    def sync(self, document: Document) -> None:
        pods = self.api.active_pods[uid_of(document)]
        missing = document["spec"]["replicas"] - len(pods)
        if missing < 0:
            for pod in self._scale_in_order(document)[: min(-missing, _BURST)]:
                self.delete_pod(pod)
        try:
            for _ in range(min(missing, _BURST)):
                self.create_pod(document)
        except StatusError:
            self._set_failure(document, "True")
            raise
        self._set_failure(document, "False")

    def _set_failure(self, document: Document, status: str) -> None:
        if condition(document, "ReplicaFailure").get("status", "False") != status:
            patch = with_condition(document, "ReplicaFailure", status, self.clock.time(), "FailedCreate")
            self.objects.patch(key_of(document), patch)

    def _scale_in_order(self, document: Document) -> list[Document]:
        related = self.by_owner[owner_of(document).get("uid") or uid_of(document)].values()
        siblings = Counter(node_of(pod) for found in related for pod in self.api.active_pods[uid_of(found)].values())
        now = self.clock.time()

        def rank(pod: Document) -> tuple[object, ...]:
            since = condition(pod, "Ready")["lastTransitionTime"] if is_ready(pod) else None
            age = now - timestamp(since or pod["metadata"]["creationTimestamp"])
            cost = pod["metadata"].get("annotations", {}).get(_DELETION_COST, "")
            return (
                bool(node_of(pod)),
                pod["status"]["phase"] == "Running",
                is_ready(pod),
                int(cost) if cost.removeprefix("-").isdecimal() and len(cost) < 12 else 0,
                -siblings[node_of(pod)],
                int(math.log2(max(age * 1e9, 1))),  # ages are compared by their power of two, in nanoseconds
                uid_of(pod),
            )

        return sorted(self.api.active_pods[uid_of(document)].values(), key=rank)
