"""Works out the shape of each CapacityBuffer's chunks, and how many it has."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from tidepack.model.base import InputError
from tidepack.model.buffers import CapacityBuffer, ScalableDeployment
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import TEMPLATE_KINDS, Kind
from tidepack.state.cluster import ClusterState

# Every scan places all chunks, so a slip of the hand must not be able to stall it.
MAX_CHUNKS, MAX_CHUNKS_IN_ALL = 1000, 5000
_OWNERS_OF_REPLICA_SETS = ("Deployment", "Rollout")


class ResolvedBuffer(NamedTuple):
    key: str
    shape: PodShape | None = None  # None if there is a problem
    chunks: int = 0
    problem: str = ""
    asked: int = 0  # more than `chunks` if a cap applies

    @property
    def cap_warning(self) -> str:
        caps = f"{MAX_CHUNKS:,} for a buffer and {MAX_CHUNKS_IN_ALL:,} for all"
        return f"It asks for {self.asked:,} chunks, but the cap is {caps}." if self.asked > self.chunks else ""


def resolve_buffers(state: ClusterState) -> list[ResolvedBuffer]:
    """The oldest first, so that a new buffer cannot take an older one's share of the cap."""
    workloads, resolved, left = _Workloads(state), [], MAX_CHUNKS_IN_ALL
    for buffer in sorted(state.buffers.values(), key=attrgetter("created", "key")):
        try:
            if buffer.problem:
                raise InputError(buffer.problem)
            shape, replicas = workloads.find(buffer) if buffer.scalable else (_template(state, buffer), 0)
            asked = _chunks(buffer, shape, replicas)
        except InputError as error:
            resolved.append(ResolvedBuffer(buffer.key, problem=str(error)))
            continue
        chunks = min(asked, MAX_CHUNKS, left)
        left -= chunks
        resolved.append(ResolvedBuffer(buffer.key, shape, chunks, asked=asked))
    return resolved


def _template(state: ClusterState, buffer: CapacityBuffer) -> PodShape:
    key = f"{buffer.namespace}/{buffer.pod_template}"
    if key not in state.pod_templates:
        problem = state.problems.get(f"{Kind.POD_TEMPLATE}/{key}") or state.problems.get(f"{Kind.POD_TEMPLATE}/*")
        raise InputError(f"spec.podTemplateRef: PodTemplate {key}" + (f": {problem}" if problem else " is not there"))
    return state.pod_templates[key]


def _chunks(buffer: CapacityBuffer, shape: PodShape, replicas: int) -> int:
    sizes = [] if buffer.replicas is None else [buffer.replicas]
    if buffer.percentage is not None and buffer.scalable:
        sizes.append(-(-buffer.percentage * replicas // 100))
    allowed = [limit // shape.requests[name] for name, limit in buffer.limits.items() if shape.requests.get(name)]
    if not (sizes or allowed):
        raise InputError("spec.limits: the pod requests none of these resources, so set replicas too")
    return min([max(sizes), *allowed] if sizes else allowed)


class _Workloads:
    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def find(self, buffer: CapacityBuffer) -> tuple[PodShape, int]:
        """The shape of its next pod, and its replicas. A live pod shows what admission adds, such as a sidecar."""
        state, (kind, _, name) = self._state, buffer.scalable.partition("/")
        key = f"{buffer.namespace}/{name}"
        pods = list(state.pods_of.get(f"{buffer.namespace}/{buffer.scalable}", {}).values())
        # Only files have pods whose owner is a Deployment. There, an autoscaler's bounds may overrule its replicas.
        deployment = state.deployments.get(key) if kind == "Deployment" and not pods else None
        if kind in _OWNERS_OF_REPLICA_SETS:
            pods += self._through_replica_sets.get(key, ())
        living = [pod for pod in pods if pod.movable]
        template = state.templates(TEMPLATE_KINDS[kind]).get(key) if kind in TEMPLATE_KINDS else None
        if living:
            shape = state.successor(max(living, key=attrgetter("created", "uid"))).shape
        elif isinstance(deployment, ScalableDeployment) and deployment.template:
            shape = deployment.template
        elif template:
            shape = template.shape
        else:
            raise InputError(f"spec.scalableRef: {kind} {key} is not there, or has no pod to take the shape from")
        # A StatefulSet makes a pod's successor only when that pod is gone.
        return shape, deployment.replicas if deployment else len(pods if kind == "StatefulSet" else living)

    @cached_property
    def _through_replica_sets(self) -> Mapping[str, list[Pod]]:
        """Such a ReplicaSet has its owner's name, followed by a hash that its pods have as a label."""
        found: dict[str, list[Pod]] = {}
        for pods in self._state.pods_of.values():
            shape = next(iter(pods.values())).shape
            owner, _, suffix = shape.owner.rpartition("-")
            if owner.startswith("ReplicaSet/") and suffix in shape.labels.values():
                found.setdefault(f"{shape.namespace}/{owner.partition('/')[2]}", []).extend(pods.values())
        return found
