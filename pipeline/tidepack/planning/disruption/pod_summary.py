"""What a scan can say of a node's pods without reading them again. It holds until one of them changes."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from tidepack.model.pods import Pod
from tidepack.state.node_pods import NodePods, eviction_cost


class PodSummary(NamedTuple):
    shapes: frozenset[str]  # of all the pods
    guarded_until: float  # until then, some pod may keep the node whatever its shape
    owned: bool  # each has a controller
    newest: float  # when the last of the movable pods was created
    steady: float  # the eviction costs of the movable pods that are Ready and have no price or work of their own
    others: tuple[Pod, ...]  # the other movable pods


_summaries: WeakKeyDictionary[NodePods, PodSummary] = WeakKeyDictionary()


def summary_of(pods: NodePods) -> PodSummary:
    if (found := _summaries.get(pods)) is None:
        steady, others = 0.0, []
        for pod in pods.movable:
            if pod.ready and pod.restart_price is None and not pod.finite:
                steady += eviction_cost(pod)
            else:
                others.append(pod)
        found = _summaries[pods] = PodSummary(
            frozenset([pod.shape.id for pod in pods.all]),
            float("inf") if pods.terminating else max([pod.protected_until for pod in pods.all], default=0),
            all(pod.shape.owner for pod in pods.all),
            max([pod.created for pod in pods.movable], default=0),
            steady,
            tuple(others),
        )
    return found
