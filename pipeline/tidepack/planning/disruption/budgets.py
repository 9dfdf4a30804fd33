"""How many nodes may be disrupted now: each pool's budgets, and the cap on removals across all pools."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from tidepack.model.nodepools import DRIFTED, EMPTY, UNDERUTILIZED
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.removal_cap import RemovalCap
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.state.cluster import ClusterState

_MAX_MOVED_PODS = 2000  # a move takes no further node once it has this many pods


class Allowance(NamedTuple):
    """How many more nodes may be disrupted for one reason."""

    by_pool: Mapping[str, int]
    total: float = math.inf
    weight: Callable[[str], float] = lambda name: 1  # how much of the total a node takes

    def take(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Returns as many of the candidates as one move may remove, preferring the first."""
        taken, chosen, pods, left = Counter[str](), list[Candidate](), 0, self.total
        for candidate in candidates:
            if left <= 0 or pods >= _MAX_MOVED_PODS:
                break
            pool = candidate.pool.name
            if taken[pool] < self.by_pool.get(pool, 0) and (weight := self.weight(candidate.name)) <= left:
                taken[pool] += 1
                pods, left = pods + len(candidate.pods), left - weight
                chosen.append(candidate)
        return chosen


class Budgets:
    """The budgets of a running cluster. Nodes that are leaving or NotReady count against them."""

    def __init__(
        self, state: ClusterState, thresholds: Thresholds, now: float, failed_drifted: Collection[str]
    ) -> None:
        """`failed_drifted` are drifted nodes that have long been NotReady. They do not count against the budget for
        drift, because the new configuration cannot have broken them and may be the fix."""
        self._state, self._now = state, now
        initialized = [node for node in state.state_nodes.values() if node.claim and node.claim.initialized]
        self._pool_sizes = Counter(node.pool for node in initialized)
        # These two map the name of a NodeClaim to its pool.
        self._leaving = {node.name: node.pool for node in initialized if node.leaving}
        self._not_ready = {node.name: node.pool for node in initialized if not (node.node and node.node.ready)}
        self._failed_drifted = failed_drifted
        # A node that is gone counts against the budget until the replacements of its pods are Ready.
        for workload in state.awaited_workloads.values():
            self._leaving |= workload.nodes
        self._cap = RemovalCap(state, thresholds.max_removed_share, thresholds.removal_window_seconds, now)

    def limits(self, reason: str) -> dict[str, int]:
        """How many nodes each pool's budgets allow to be disrupted at once, including those that already are."""
        pools = self._state.pools
        return {name: pool.allowance(reason, self._pool_sizes[name], self._now) for name, pool in pools.items()}

    def allowance(self, reason: str) -> Allowance:
        exempt = self._failed_drifted if reason == DRIFTED else ()
        not_ready = {name: pool for name, pool in self._not_ready.items() if name not in exempt}
        disrupted = Counter((not_ready | self._leaving).values())
        by_pool = {pool: limit - disrupted[pool] for pool, limit in self.limits(reason).items()}
        cluster_size = self._pool_sizes.total()
        if reason == EMPTY:  # the cap on removals counts only nodes with pods
            return Allowance(by_pool, cluster_size)
        moving = [name for move in self._state.commands.values() if move.pods for name in move.sources]
        total = min(self._cap.remaining(moving), cluster_size)
        return Allowance(by_pool, total, self._cap.load) if reason == UNDERUTILIZED else Allowance(by_pool, total)

    def blockers(self, reason: str, candidates: Collection[Candidate], allowance: Allowance) -> dict[str, str]:
        """Why each node that may not be disrupted now must wait."""
        pools = {candidate.pool.name for candidate in candidates}
        exhausted = {pool: self._why_exhausted(reason, pool) for pool in pools if allowance.by_pool[pool] <= 0}
        return {
            c.name: exhausted.get(c.pool.name, self._cap.reason)
            for c in candidates
            if c.pool.name in exhausted or (allowance.total < 1 and allowance.weight(c.name) > allowance.total)
        }

    def _why_exhausted(self, reason: str, pool: str) -> str:
        exhausted = f"its pool's budget allows no more {reason} nodes to go now"
        for workload in self._state.awaited_workloads.values():
            if workload.problem and pool in workload.nodes.values():
                return f"{exhausted}: {workload.problem}"
        if not_ready := list(self._not_ready.values()).count(pool):
            return f"{exhausted}: NotReady nodes count against it, and the pool has {not_ready}"
        return exhausted
