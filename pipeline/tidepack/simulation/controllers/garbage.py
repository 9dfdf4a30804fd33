"""Deletes objects whose owner is gone and pods whose Node is gone, and makes the claims of ephemeral volumes."""

from functools import partial

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import Index, key_of, owner_of, uid_of
from tidepack.simulation.controllers.controller import reference

_DELAY = 0.05
_ORPHANED_POD_SECONDS = 50  # the real collector looks every 20 s, and then waits 40 s for the Node to come back
_OWNED = {
    "replicasets": ("deployments",),
    "pods": ("deployments", "replicasets", "statefulsets", "daemonsets", "jobs"),
    "persistentvolumeclaims": ("pods",),
    "nodeclaims": ("nodepools",),
}


class GarbageCollector:
    def __init__(self, api: ApiServer) -> None:
        self._api = api
        for plural, owners in _OWNED.items():
            index = Index(api[plural], _owner_uids, by_identity=True)
            for owner in owners:
                api[owner].observers.append(partial(self._on_owner, plural, index))
        api.nodes.observers.append(self._on_node)
        api.pods.observers.append(self._on_pod)

    def _on_owner(self, plural: str, index: Index, old: Document | None, new: Document | None) -> None:
        if old and new is None and index[uid_of(old)]:
            self._api.clock.after(_DELAY, self._delete_dependents, plural, index, uid_of(old))

    def _delete_dependents(self, plural: str, index: Index, owner: str) -> None:
        for key in list(index[owner]):
            (self._api.delete_pod if plural == "pods" else self._api[plural].delete)(key)

    def _on_node(self, old: Document | None, new: Document | None) -> None:
        if old and new is None:
            self._api.clock.after(_ORPHANED_POD_SECONDS, self._delete_orphans, key_of(old))

    def _delete_orphans(self, node: str) -> None:
        for key in list(self._api.pods_on[node]) if node not in self._api.nodes.items else ():
            self._api.delete_pod(key, grace=0, disrupted_by="DeletionByPodGC")

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        if new and old is None and any("ephemeral" in volume for volume in new["spec"].get("volumes", ())):
            self._api.clock.after(0, self._create_ephemeral_claims, new)
        elif old and new and (owner := owner_of(new)) and owner != owner_of(old):
            self._api.clock.after(_DELAY, self._delete_if_ownerless, key_of(new))

    def _delete_if_ownerless(self, key: str) -> None:
        if (pod := self._api.pods.items.get(key)) and owner_of(pod) and not self._api.workload_of(pod):
            self._api.delete_pod(key)

    def _create_ephemeral_claims(self, pod: Document) -> None:
        claims, meta = self._api["persistentvolumeclaims"], pod["metadata"]
        for volume in pod["spec"]["volumes"]:
            name = f"{meta['name']}-{volume.get('name')}"
            if "ephemeral" in volume and f"{meta['namespace']}/{name}" not in claims.items:
                own = {"name": name, "namespace": meta["namespace"], "ownerReferences": [reference("Pod", pod)]}
                spec = volume["ephemeral"].get("volumeClaimTemplate", {}).get("spec", {})
                claims.create({"metadata": own, "spec": spec})


def _owner_uids(document: Document) -> list[str]:
    return [owner["uid"] for owner in document["metadata"].get("ownerReferences", ()) if "uid" in owner]
