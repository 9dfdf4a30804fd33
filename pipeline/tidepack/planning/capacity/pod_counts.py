"""How many of some pods could end up on a node, if kube-scheduler were to fill it with them."""

from collections.abc import Callable, Mapping

import numpy as np

from tidepack.model.resources import PODS, Resources, add
from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.scheduling.pod_classes import PodClass

Room = Callable[[str], Floats]  # by resource, what each node has free


def most_pods(pods: Mapping[PodClass, int], room: Room, allowed: Callable[[PodClass], Bits]) -> Ints:
    """For each node, a number that it cannot exceed."""
    alike: dict[bytes, dict[PodClass, int]] = {}
    for pod_class, count in pods.items():
        caps = (cap.cap for cap in pod_class.rules.node_caps if cap.counts_itself)
        alike.setdefault(allowed(pod_class).tobytes(), {})[pod_class] = min([count, *caps])
    most = sum(allowed(next(iter(group))) * _smallest_first(group, room) for group in alike.values())
    return np.minimum(most, _smallest_first(pods, room))


def _smallest_first(pods: Mapping[PodClass, int], room: Room) -> Ints:
    counts = list(pods.values())
    most: Ints = np.full(len(room(PODS)), sum(counts))
    for resource in {resource for pod_class in pods for resource in pod_class.shape.requests}:
        sizes = np.repeat([float(pod_class.shape.requests.get(resource, 0)) for pod_class in pods], counts)
        most = np.minimum(most, np.searchsorted(np.sort(sizes).cumsum(), room(resource).clip(min=0), side="right"))
    return most


def average_pods(pods: Mapping[PodClass, int], room: Room) -> Ints:
    """For each node, how many it holds of a pod of their mean size."""
    total: Resources = {}
    for pod_class, count in pods.items():
        add(total, pod_class.shape.requests, count)
    # A node without a device still takes the pods that need none.
    common = (resource for resource in total if all(resource in pod_class.shape.requests for pod_class in pods))
    shares = [np.ones(len(room(PODS))), *(room(resource).clip(min=0) / total[resource] for resource in common)]
    average: Ints = np.ceil(np.min(shares, axis=0) * sum(pods.values())).astype(np.int64)
    return average
