"""The pods on one node, and what every disruption scan asks about them."""

from collections.abc import Callable, Iterable
from functools import cached_property

from tidepack.model.base import digest
from tidepack.model.pods import Pod
from tidepack.model.resources import Resources, summed


class NodePods:
    """The state keeps one until a pod of the node changes, so a scan pays only for the nodes that did change."""

    def __init__(self, pods: Iterable[Pod], successor: Callable[[Pod], Pod] = lambda pod: pod) -> None:
        self.all = tuple(pods)  # nominated pods included
        # Each has the shape of the pod that would replace it, since that is the one which needs room.
        self.movable = tuple(successor(pod) for pod in self.all if pod.movable)
        self.terminating = tuple(pod for pod in self.all if pod.deleted)
        self.any_nominated = any(pod.nominated for pod in self.all)

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the node gains or loses a movable pod, which starts consolidateAfter again.

        A StatefulSet's pod is lost only when it is gone, since its successor cannot ask for the room any sooner.
        """
        awaited = (pod for pod in self.terminating if pod.shape.owner.startswith("StatefulSet/"))
        return digest(sorted(pod.uid for pod in (*self.movable, *awaited)))

    @cached_property
    def requests(self) -> Resources:
        """What the movable pods request in total."""
        return summed(pod.shape.requests for pod in self.movable)

    @cached_property
    def lowest_priority(self) -> float:
        return min((pod.shape.priority for pod in self.movable), default=float("inf"))

    @cached_property
    def disruption_cost(self) -> float:
        """The number of movable pods, weighted by priority and pod-deletion-cost."""
        return sum(map(eviction_cost, self.movable))


def eviction_cost(pod: Pod) -> float:
    """1 for an ordinary pod, and from 0.1 to 10 by its pod-deletion-cost and priority."""
    return min(max(1 + pod.deletion_cost / 2**27 + pod.shape.priority / 2**25, 0.1), 10)
