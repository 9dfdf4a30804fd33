"""A kubelet stand-in whose pods take time to start and to stop, as their annotations say."""

import time
from unittest import mock

from tests.harness.kubelet import Kubelets

READY_AFTER, STOPS_AFTER = "test.tidepack.dev/ready-after", "test.tidepack.dev/stops-after"
GAINS_LABEL = "test.tidepack.dev/gains-label"  # The running pod gets this label, as if from an operator.
_PROBE_SECONDS = 0.5


def annotated(workload, annotations):
    """The Deployment, with these annotations on its pods."""
    own = workload["spec"]["template"]["metadata"].setdefault("annotations", {})
    own |= {key: str(value) for key, value in annotations.items()}
    return workload


def with_slow_pods():
    """A System that is entered inside this block has the kubelets below."""
    return mock.patch("tests.harness.system.Kubelets", SlowPodKubelets)


class SlowPodKubelets(Kubelets):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.failing_probes = set()  # New pods with one of these `app` labels run, but do not become Ready.
        self._started = {}

    def _run(self, machine, pod):
        metadata = pod["metadata"]
        uid, annotations = metadata["uid"], metadata.get("annotations", {})
        if not self._alive(machine) or self._handled.get(uid) != "started":
            return
        first = uid not in self._started
        ready_at = self._started.setdefault(uid, time.monotonic()) + float(annotations.get(READY_AFTER, 0))
        if time.monotonic() < ready_at or metadata.get("labels", {}).get("app") in self.failing_probes:
            if first:
                conditions = [{"type": kind, "status": "False"} for kind in ("ContainersReady", "Ready")]
                self._post_pod_status(pod, {"phase": "Running", "conditions": conditions})
            self._pod_jobs.after(_PROBE_SECONDS, self._run, machine, pod)
            return
        super()._run(machine, pod)
        if label := annotations.get(GAINS_LABEL):
            path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
            self._write("PATCH", path, {"metadata": {"labels": {label: metadata["name"]}}})

    def _finish_deletion(self, pod):
        metadata = pod["metadata"]
        wanted = float(metadata.get("annotations", {}).get(STOPS_AFTER, 0))
        self._pod_jobs.after(min(wanted, metadata["deletionGracePeriodSeconds"]), super()._finish_deletion, pod)
