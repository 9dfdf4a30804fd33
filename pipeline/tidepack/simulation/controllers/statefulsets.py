"""StatefulSets: named pods with their own volume claims, started, stopped and updated in order."""

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import is_active, is_finished, is_ready, labels_of
from tidepack.simulation.apiserver.storage import uid_of
from tidepack.simulation.controllers.controller import Controller, revision

_REVISION = "controller-revision-hash"


class StatefulSetController(Controller):
    kind = "StatefulSet"

    def sync(self, document: Document) -> None:
        spec = document["spec"]
        ordered, start = spec.get("podManagementPolicy") != "Parallel", int(spec.get("ordinals", {}).get("start", 0))
        owned = self.api.owned_pods[uid_of(document)].values()
        pods = {int(pod["metadata"]["name"].rpartition("-")[2]): pod for pod in owned}
        wanted, healthy = range(start, start + spec["replicas"]), True
        for ordinal in wanted:
            if (pod := pods.get(ordinal)) is None:
                self._create(document, ordinal)
            elif is_finished(pod):
                self.delete_pod(pod)
            healthy = healthy and pod is not None and is_active(pod) and is_ready(pod)
            if ordered and not healthy:
                return
        for ordinal in sorted((ordinal for ordinal in pods if ordinal not in wanted), reverse=True):
            self.delete_pod(pods[ordinal])
            if ordered:
                return
        if healthy and spec.get("updateStrategy", {}).get("type") != "OnDelete":
            current = revision(document)
            if outdated := [pods[ordinal] for ordinal in wanted if labels_of(pods[ordinal])[_REVISION] != current]:
                self.delete_pod(outdated[-1])

    def _create(self, document: Document, ordinal: int) -> None:
        name, namespace = f"{document['metadata']['name']}-{ordinal}", document["metadata"]["namespace"]
        volumes = {volume.get("name"): volume for volume in document["spec"]["template"]["spec"].get("volumes", ())}
        claims = self.api["persistentvolumeclaims"]
        for template in document["spec"].get("volumeClaimTemplates", ()):
            volume = template.get("metadata", {}).get("name", "")
            claim = f"{volume}-{name}"
            volumes[volume] = {"name": volume, "persistentVolumeClaim": {"claimName": claim}}
            if f"{namespace}/{claim}" not in claims.items:
                claims.create({"metadata": {"name": claim, "namespace": namespace}, "spec": template.get("spec", {})})
        labels = {
            _REVISION: revision(document),
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(ordinal),
        }
        changes = {"metadata": {"name": name, "labels": labels}, "spec": {"volumes": list(volumes.values())}}
        self.create_pod(document, changes)
