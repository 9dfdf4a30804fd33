"""The most pods of one owner that a plan may leave on a node."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from tidepack.model.pods import Pod, PodShape
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.nodes import NAMESPACE_KEY, OWNER_KEY


def owner_caps(context: SchedulingContext, pods: Sequence[Pod], removed: Collection[str]) -> dict[str, int]:
    """By workload, for those that `maxOwnerSharePerNode` or `keepReplicasApart` restricts in this plan."""
    share, apart = context.policy.max_owner_share_per_node, bool(removed) and context.policy.keep_replicas_apart
    if share == 1 and not apart:
        return {}
    owned = [pod for pod in pods if pod.shape.owner]
    pending, caps = Counter(pod.shape.workload for pod in owned if not pod.node), {}
    for workload, pod in {pod.shape.workload: pod for pod in owned}.items():
        spreads = list(_pods_by_node(context, pod.shape))
        limits = []
        if share < 1:
            limits.append(max(1, math.floor(share * (pending[workload] + _total(spreads)) + 1e-9)))
        if apart and not pod.finite and _could_gather(spreads, removed):
            limits.append(_total(spreads) - 1)
        if limits:
            caps[workload] = min(limits)
    return caps


def _pods_by_node(context: SchedulingContext, owned: PodShape) -> Iterator[Mapping[str, int]]:
    """For each shape of that pod's owner, how many pods run or are planned on each node."""
    for pod_index in context.snapshot.pod_indexes:
        ways = [(OWNER_KEY, owned.owner)], [(NAMESPACE_KEY, owned.namespace)]
        for shape in pod_index.shapes_with(pod_index.narrowest(ways)):
            if shape.namespace == owned.namespace and shape.owner == owned.owner:
                yield pod_index.living[shape.id]


def _total(spreads: Sequence[Mapping[str, int]]) -> int:
    return sum(sum(by_node.values()) for by_node in spreads)


def _could_gather(spreads: Sequence[Mapping[str, int]], removed: Collection[str]) -> bool:
    """Whether the pods are on several nodes, of which at most one stays."""
    going, staying = set[str](), set[str]()
    for node in (node for by_node in spreads for node in by_node):
        (going if node in removed else staying).add(node)
        if len(staying) > 1:
            return False
    return len(going) + len(staying) > 1
