"""What it costs to restart a node's pods, and how often each workload has been restarted lately."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from tidepack.model import labels as keys
from tidepack.model.buffers import BUFFER_BATCH
from tidepack.model.disruption import Restart
from tidepack.model.pods import Pod
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.pod_summary import summary_of
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.state.cluster import ClusterState
from tidepack.state.node_pods import eviction_cost

_HOUR = 3600
LEAST_PRICE = 1e-9  # with a price of zero, nodes still rank by their pods
_UNSETTLED_FACTOR = 3  # for a pod that is still starting, or has just moved
_JUST_MOVED_SECONDS = 600
_REPLACEMENT_SECONDS = 30  # a pod that appears so soon after an eviction of its workload is taken for the replacement
_REFILL_SECONDS = 60  # a buffer's refill that comes so soon after a pod is taken to be caused by it
_CLOCK_SLACK = 2  # creation times are whole seconds, and a restart is recorded after its evictions


def recent(restarts: Iterable[Restart], now: float) -> tuple[Restart, ...]:
    return tuple(restart for restart in restarts if now < restart.time + _HOUR)


class RestartCosts:
    """In dollars, for one scan."""

    def __init__(self, state: ClusterState, thresholds: Thresholds, now: float) -> None:
        self._state, self._thresholds, self._now = state, thresholds, now
        self.price = thresholds.restart_price
        self._costs: dict[str, float] = {}

    def of(self, candidate: Candidate) -> float:
        if candidate.name not in self._costs:
            on_node, pods, steady = self._state.node_pods(candidate.state_node), candidate.pods, 0.0
            if pods is on_node.movable and self._now > (known := summary_of(on_node)).newest + _JUST_MOVED_SECONDS:
                pods, steady = known.others, max(self.price, LEAST_PRICE) * known.steady
            self._costs[candidate.name] = steady + sum(map(self._pod_cost, pods)) + self._lost_work(candidate, pods)
        return self._costs[candidate.name]

    def _pod_cost(self, pod: Pod) -> float:
        price = self.price if pod.restart_price is None else pod.restart_price
        unsettled = not pod.ready or self._has_just_moved(pod)
        return max(price, LEAST_PRICE) * eviction_cost(pod) * (_UNSETTLED_FACTOR if unsettled else 1)

    def _has_just_moved(self, pod: Pod) -> bool:
        return self._now <= pod.created + _JUST_MOVED_SECONDS and self._is_replacement(pod)

    def _is_replacement(self, pod: Pod) -> bool:
        restarts = recent(self._state.restarts.get(pod.shape.workload, ()), self._now)
        return any(-_CLOCK_SLACK <= pod.created - restart.time <= _REPLACEMENT_SECONDS for restart in restarts)

    def _lost_work(self, candidate: Candidate, pods: Sequence[Pod]) -> float:
        """A pod that runs to completion starts again from nothing, so its share of the node is paid for twice."""
        node = candidate.state_node
        started = (pod for pod in pods if pod.finite and pod.scheduled and pod.restart_price is None)
        hours = sum(node.share_of(pod.shape.requests) * max(self._now - pod.scheduled, 0) / _HOUR for pod in started)
        return node.price * hours

    def blocker(self, candidate: Candidate) -> str:
        """Why the node's pods may not be restarted now to save money, or "" if they may."""
        if self.of(candidate) == math.inf:
            pod = max(candidate.pods, key=self._pod_cost)
            return f"the {keys.RESTART_PRICE} of pod {pod.key} is not a number of dollars such as 0.05"
        if self._used and (workload := self.over_cap([candidate])):
            return f"{workload} has been restarted as often as maxRestartsPerHour allows"
        if self._was_bought_back(candidate):
            return "a move's pods took its room for a CapacityBuffer within the hour, and that room was bought again"
        return ""

    def _was_bought_back(self, candidate: Candidate) -> bool:
        """kube-scheduler prefers a buffer's empty node to the one that a move planned, and would do so again."""
        claim = candidate.state_node.claim
        if claim is None or claim.batch != BUFFER_BATCH:
            return False
        pods = self._state.node_pods(candidate.state_node).movable
        if not pods or not all(map(self._is_replacement, pods)):
            return False
        return any(0 <= refill - pod.created <= _REFILL_SECONDS for refill in self._refills for pod in pods)

    @cached_property
    def _refills(self) -> set[float]:
        return {claim.created for claim in self._state.claims.values() if claim.batch == BUFFER_BATCH}

    def over_cap(self, sources: Sequence[Candidate]) -> str:
        """A workload that would pass maxRestartsPerHour if these nodes went, or "" if none would."""
        moving = Counter(pod.shape.workload for source in sources for pod in source.pods)
        for workload in sorted(moving.keys() & self._used.keys()):
            share = moving[workload] / max(len(self._state.pods_of.get(workload, ())), 1)
            if self._used[workload] + share > self._thresholds.max_restarts_per_hour + 1e-9:
                return workload
        return ""

    @cached_property
    def _used(self) -> dict[str, float]:
        """How many times over each workload was restarted within the hour, or is about to be by a move."""
        state = self._state
        used = {key: sum(restart.share for restart in recent(own, self._now)) for key, own in state.restarts.items()}
        for pod in (state.pods.get(uid) for command in state.commands.values() for uid in command.pods):
            if pod and pod.movable and (key := pod.shape.workload) in state.pods_of:
                used[key] = used.get(key, 0) + 1 / len(state.pods_of[key])
        return used
