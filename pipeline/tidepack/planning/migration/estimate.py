"""A rough figure for how long a migration takes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from tidepack.model.pods import Pod, PodDisruptionBudget
from tidepack.model.requirements import anchors
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.scheduling.rules import SelectorIndex
from tidepack.state.cluster import ClusterState

BOOT_SECONDS = 60  # from a launch until a node takes pods
_START_SECONDS = 15  # from an eviction until the successor is Ready
_MOVE_SECONDS = 10  # for a move's checks, and the notice to other controllers


def drain_seconds(
    state: ClusterState, sources: Sequence[Candidate], at_once: int, evictions_per_minute: int, *, back: bool
) -> float:
    """The slowest workload sets the time of each move. On the way back, a move also waits for nodes to boot."""
    budgets = SelectorIndex(state.budgets.values(), lambda budget: anchors(budget.selector))
    seconds = 0.0
    for start in range(0, len(sources), at_once):
        pods = [pod for source in sources[start : start + at_once] for pod in source.pods]
        evicting = max(_rounds(state, budgets, pods) * _START_SECONDS, 60 * len(pods) / evictions_per_minute)
        seconds += _MOVE_SECONDS + evicting + (BOOT_SECONDS if back and pods else 0)
    return seconds


def _rounds(state: ClusterState, budgets: SelectorIndex[PodDisruptionBudget], pods: Iterable[Pod]) -> int:
    waiting = Counter[tuple[str, int]]()  # by what paces the pods, and how many it lets go at once
    for pod in pods:
        if budget := next((found for found in budgets.candidates(pod.shape) if found.covers(pod.shape)), None):
            waiting[f"{budget.namespace}/{budget.name}", budget.allowed] += 1
        else:
            waiting[pod.shape.workload, len(state.pods_of.get(pod.shape.workload, ())) // 4] += 1
    return max((math.ceil(count / max(allowed, 1)) for (_, allowed), count in waiting.items()), default=0)
