"""Jobs. A lost pod is always replaced, whatever the backoff limit, and a Job is deleted when it is complete."""

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import is_finished
from tidepack.simulation.apiserver.storage import key_of, uid_of
from tidepack.simulation.controllers.controller import Controller


class JobController(Controller):
    kind = "Job"
    delay = 1  # the real controller batches pod events for a second

    def sync(self, document: Document) -> None:
        spec, uid, name = document["spec"], uid_of(document), document["metadata"]["name"]
        finished = [pod for pod in self.api.owned_pods[uid].values() if is_finished(pod)]
        succeeded = document.get("status", {}).get("succeeded", 0)
        succeeded += sum(pod["status"]["phase"] == "Succeeded" for pod in finished)
        for pod in finished:
            self.api.delete_pod(key_of(pod))
        self.objects.patch(key_of(document), {"status": {"succeeded": succeeded}})
        active, parallelism = list(self.api.active_pods[uid].values()), int(spec.get("parallelism", 1))
        if "completions" in spec:
            left = int(spec["completions"]) - succeeded
        else:  # a work queue starts no more pods once one has succeeded
            left = len(active) if succeeded else max(parallelism, 1)
        if left <= 0:
            self.objects.delete(key_of(document))
            return
        wanted = 0 if str(spec.get("suspend")).lower() == "true" else min(parallelism, left)
        for pod in active[wanted:]:
            self.delete_pod(pod)
        for _ in range(wanted - len(active)):
            self.create_pod(
                document, {"metadata": {"labels": {"job-name": name, "batch.kubernetes.io/job-name": name}}}
            )
