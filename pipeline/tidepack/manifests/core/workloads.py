"""The controllers that own pods in a running cluster."""

from msgspec import field

from tidepack.manifests.common import Condition, Object, Source, Wire, decode
from tidepack.model.pods import Workload

# The API version and the plural of each kind.
WORKLOAD_KINDS = {
    "ReplicaSet": ("apps/v1", "replicasets"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "Job": ("batch/v1", "jobs"),
    "ReplicationController": ("v1", "replicationcontrollers"),
}
_JOB_ENDINGS = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")


class _PodSpec(Wire):
    node_name: str = ""


class _Template(Wire):
    spec: _PodSpec = field(default_factory=_PodSpec)


class _Spec(Wire):
    template: _Template = field(default_factory=_Template)
    replicas: int | None = None
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False


class _Status(Wire):
    succeeded: int = 0
    conditions: list[Condition] | None = None


class _Workload(Object, kw_only=True):
    spec: _Spec
    status: _Status | None = None


def read_workload(source: Source) -> Workload:
    found = decode(source, _Workload)
    spec, status = found.spec, found.status or _Status()
    if found.metadata.deletion_timestamp:
        return Workload(0)
    replicas = _job_pods(spec, status) if spec.replicas is None else spec.replicas
    failing = any(c.type == "ReplicaFailure" and c.status == "True" for c in status.conditions or ())
    return Workload(replicas, failing, spec.template.spec.node_name)


def _job_pods(spec: _Spec, status: _Status) -> int:
    if spec.suspend or any(c.type in _JOB_ENDINGS and c.status == "True" for c in status.conditions or ()):
        return 0
    if spec.completions is None:  # a work queue, which starts no more pods once one has succeeded
        return 0 if status.succeeded else spec.parallelism
    return max(min(spec.parallelism, spec.completions - status.succeeded), 0)
