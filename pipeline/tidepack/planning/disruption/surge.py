"""Which pods surge: those that have opted in, and whose successor can run beside them."""

from collections.abc import Iterator
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.pods import Pod, PodShape
from tidepack.model.policy import Policy
from tidepack.model.storage import MANY_NODES
from tidepack.model.surge import Deployment
from tidepack.model.taints import DISRUPTED, untolerated
from tidepack.state.cluster import ClusterState
from tidepack.state.storage import pvc_keys

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class _Choice(NamedTuple):
    holder: str  # the object that has the annotation
    value: str


def deployment_key(shape: PodShape) -> str:
    """The namespace/name of the pod's Deployment, or "" if it has none."""
    kind, _, name = shape.owner.partition("/")
    if kind == "Deployment":  # as in files, which have no ReplicaSets
        return f"{shape.namespace}/{name}"
    suffix = f"-{shape.labels.get('pod-template-hash')}"
    return f"{shape.namespace}/{name.removesuffix(suffix)}" if kind == "ReplicaSet" and name.endswith(suffix) else ""


class SurgeRules:
    def __init__(self, state: ClusterState, policy: Policy) -> None:
        self._state, self._policy = state, policy

    def deployment(self, pod: Pod) -> Deployment | None:
        return self._state.deployments.get(deployment_key(pod.shape))

    def applies_to(self, pod: Pod) -> bool:
        """Whether the pod surges if it is Ready when its turn comes."""
        return self.has_opted_in(pod) and not self.obstacle(pod)

    def has_opted_in(self, pod: Pod) -> bool:
        """A value that cannot be read counts, so that it is reported as an obstacle."""
        choice = self._choice(pod) if pod.movable else None
        return choice is not None and choice.value not in _NO

    def obstacle(self, pod: Pod) -> str:
        """Why the pod cannot surge, whether or not it has opted in, or "" if it can."""
        return next(self._obstacles(pod), "")

    def _choice(self, pod: Pod) -> _Choice | None:
        """The Deployment's own word counts first, then its namespace's, then that of the pool which it runs on."""
        if (deployment := self.deployment(pod)) is None:
            return None
        state, namespace = self._state, pod.shape.namespace
        pool = state.pools.get(node.labels.get(keys.POOL, "")) if (node := state.nodes.get(pod.node)) else None
        for holder, value in (
            ("its Deployment", deployment.surge),
            ("its namespace", state.namespaces.get(namespace, {}).get(keys.SURGE)),
            ("its node's pool", pool.surge if pool else None),
        ):
            if value is not None:
                return _Choice(holder, value.strip().lower())
        return None

    def _obstacles(self, pod: Pod) -> Iterator[str]:
        deployment = self.deployment(pod) or Deployment()
        if (choice := self._choice(pod)) and choice.value not in _YES + _NO:
            yield f'{choice.holder} has {keys.SURGE}: {choice.value[:40]!r}, which is neither "true" nor "false"'
        if not self._policy.surge:
            yield "the setting `surge` is off"
        if deployment.recreate:
            yield "its Deployment has strategy: Recreate"
        if not deployment.max_surge:
            yield "its Deployment has maxSurge: 0"
        if pod.shape.priority < self._policy.min_priority:
            yield "its priority is below minPriority, so its successor gets no node"
        for key in pvc_keys(pod.shape, pod.volume_claims):
            pvc = self._state.pvcs.get(key)
            if pvc is None or not (pvc.pod_name or pvc.request.access_modes & MANY_NODES):
                yield f"its volume claim {key} serves one node at a time"
        yield from self._scheduling_obstacles(pod.shape, deployment)

    def _scheduling_obstacles(self, shape: PodShape, deployment: Deployment) -> Iterator[str]:
        """A move is planned as if the pod were gone, but the scheduler still counts it."""
        namespaces = self._state.namespaces
        if not untolerated([DISRUPTED], shape.tolerations):
            yield "it tolerates the taint of a leaving node, so its successor could land on the same node"
        for term in shape.anti_affinity:
            if not term.weight and term.key != keys.HOSTNAME and term.selector.selects(shape, namespaces):
                yield f"its required anti-affinity keeps its successor out of its {term.key}"
        if any(not term.weight and term.key == keys.HOSTNAME for term in shape.affinity):
            yield "its required affinity ties its successor to pods that have not moved yet"
        for spread in shape.spreads if deployment.replicas > 1 else ():
            if not spread.soft and spread.key != keys.HOSTNAME and spread.selector.selects(shape, namespaces):
                yield f"its replicas could end up breaking their required spread over {spread.key}"
