"""Deployments and their rollouts. A change of size in mid-rollout is not shared out among the ReplicaSets."""

import math

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.server import ApiServer, scaled
from tidepack.simulation.apiserver.storage import Index, key_of, merged, owner_of, uid_of
from tidepack.simulation.controllers.controller import Controller, reference, revision


class DeploymentController(Controller):
    kind = "Deployment"

    def __init__(self, api: ApiServer, qps: float, replica_sets: Index) -> None:
        super().__init__(api, qps)
        self._replica_sets, self._owned = api["replicasets"], replica_sets

    def on_pod(self, old: Document | None, new: Document | None) -> None:
        pod = new or old or {}
        key = f"{pod['metadata']['namespace']}/{owner_of(pod).get('name')}"
        if replica_set := self._replica_sets.items.get(key):
            self.enqueue_owner(replica_set)

    def sync(self, document: Document) -> None:
        new = self._current(document)
        old = []
        for found in list(self._owned[uid_of(document)].values()):
            if uid_of(found) == uid_of(new):
                continue
            if found["spec"]["replicas"] or self.api.owned_pods[uid_of(found)]:
                old.append(found)
            else:
                self._replica_sets.delete(key_of(found))
        if not old:
            sizes = [document["spec"]["replicas"]]
        elif document["spec"].get("strategy", {}).get("type") == "Recreate":
            sizes = [0] * (len(old) + 1)
        else:
            sizes = self._rolling_step(document, new, old)
        for replica_set, size in zip([new, *old], sizes, strict=True):
            if size != replica_set["spec"]["replicas"]:
                self._replica_sets.patch(key_of(replica_set), {"spec": {"replicas": size}})
                self.enqueue(key_of(document))
                self.throttle()

    def _current(self, deployment: Document) -> Document:
        meta, spec, suffix = deployment["metadata"], deployment["spec"], revision(deployment)
        if found := self._replica_sets.items.get(f"{key_of(deployment)}-{suffix}"):
            return found
        label = {"pod-template-hash": suffix}
        own = {"name": f"{meta['name']}-{suffix}", "namespace": meta["namespace"]}
        return self._replica_sets.create(
            {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "metadata": own | {"ownerReferences": [reference(self.kind, deployment)]},
                "spec": {
                    "replicas": 0,
                    "selector": merged(spec.get("selector"), {"matchLabels": label}),
                    "template": merged(spec["template"], {"metadata": {"labels": label}}),
                },
            }
        )

    def _rolling_step(self, deployment: Document, new: Document, old: list[Document]) -> list[int]:
        """The next sizes of the new ReplicaSet and of the old ones."""
        desired, rolling = (
            deployment["spec"]["replicas"],
            deployment["spec"].get("strategy", {}).get("rollingUpdate", {}),
        )
        surge = scaled(rolling.get("maxSurge", "25%"), desired)
        unavailable = scaled(rolling.get("maxUnavailable", "25%"), desired, math.floor) or int(not surge)
        least_available = max(desired - unavailable, 0)
        sizes: list[int] = [found["spec"]["replicas"] for found in (new, *old)]
        sizes[0] = min(desired, sizes[0] + max(desired + surge - sum(sizes), 0))
        ready = [min(len(self.api.ready_pods[uid_of(found)]), n) for found, n in zip((new, *old), sizes, strict=True)]
        removable = sum(sizes) - least_available - (sizes[0] - ready[0])
        if removable <= 0:
            return sizes
        # Pods that are not ready go first, since they cost no availability.
        for index in range(1, len(sizes)):
            step = min(removable, sizes[index] - ready[index])
            sizes[index], removable = sizes[index] - step, removable - step
        spare = max(sum(ready) - least_available, 0)
        for index in range(1, len(sizes)):
            step = min(spare, sizes[index])
            sizes[index], spare = sizes[index] - step, spare - step
        return sizes
