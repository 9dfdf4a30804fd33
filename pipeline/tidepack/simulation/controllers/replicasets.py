"""ReplicaSets, and the order in which they scale in."""

import math
from collections import Counter
from functools import cmp_to_key, partial

from tidepack.manifests.common import Document, timestamp
from tidepack.simulation.apiserver.pods import condition, deletion_cost, is_ready, node_of, with_condition
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import Index, StatusError, key_of, owner_of, uid_of
from tidepack.simulation.controllers.controller import Controller

_BURST = 500  # pods created or deleted in one sync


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
        # Siblings are the pods of the same Deployment, so a ReplicaSet without an owner counts none.
        related = self.by_owner[owner_of(document).get("uid", "")].values()
        siblings = Counter(node_of(pod) for found in related for pod in self.api.active_pods[uid_of(found)].values())
        by_age = cmp_to_key(partial(_compare_ages, self.clock.time()))

        def rank(pod: Document) -> tuple[object, ...]:
            running, cost = pod["status"]["phase"] == "Running", deletion_cost(pod) or 0
            return bool(node_of(pod)), running, is_ready(pod), cost, -siblings[node_of(pod)], by_age(pod)

        return sorted(self.api.active_pods[uid_of(document)].values(), key=rank)


def _compare_ages(now: float, one: Document, other: Document) -> int:
    """The younger goes first: by the time since it became ready or, where that is the same, since it was created."""
    pods = one, other
    moments = [condition(pod, "Ready")["lastTransitionTime"] if is_ready(pod) else None for pod in pods]
    if None in moments or moments[0] == moments[1]:
        moments = [pod["metadata"]["creationTimestamp"] for pod in pods]
    # Ages are compared by their power of two in nanoseconds, and the UID settles a tie.
    first, second = (int(math.log2(max((now - timestamp(moment)) * 1e9, 1))) for moment in moments)
    return first - second or (-1 if uid_of(one) < uid_of(other) else 1)
