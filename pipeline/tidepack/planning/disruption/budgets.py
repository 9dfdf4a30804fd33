"""How many nodes may be disrupted now: each pool's budgets, and the cap on removals across all pools."""

from collections import Counter
from collections.abc import Collection

from tidepack.model.nodepools import DRIFTED, EMPTY
from tidepack.planning.disruption.proposal import ALL_POOLS
from tidepack.planning.disruption.removal_cap import RemovalCap
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.state.cluster import ClusterState


class Budgets:
    def __init__(
        self, state: ClusterState, thresholds: Thresholds, now: float, failed_drifted: Collection[str]
    ) -> None:
        """`failed_drifted` are drifted nodes that have long been NotReady. The change may be their cure, and cannot
        have been their cause, so they do not hold up the replacement of the others."""
        self._state, self._now = state, now
        started = [
            state_node for state_node in state.state_nodes.values() if state_node.claim and state_node.claim.initialized
        ]
        self._sizes = Counter(state_node.pool for state_node in started)
        self._leaving = {state_node.name: state_node.pool for state_node in started if state_node.leaving}
        self._not_ready = {
            state_node.name: state_node.pool
            for state_node in started
            if not (state_node.node and state_node.node.ready)
        }
        self._failed_drifted = failed_drifted
        # A node that is gone keeps its share until its pods' replacements are Ready.
        for workload in state.awaited_workloads.values():
            self._leaving |= workload.nodes
        self._cap = RemovalCap(state, thresholds.max_removed_share, thresholds.removal_window_seconds, now)

    def total(self, reason: str) -> dict[str, int]:
        """By pool, whatever is taken already."""
        pools = self._state.pools
        return {name: pool.allowance(reason, self._sizes[name], self._now) for name, pool in pools.items()}

    def allowance(self, reason: str) -> dict[str, int]:
        exempt = self._failed_drifted if reason == DRIFTED else ()
        taken = Counter(({n: pool for n, pool in self._not_ready.items() if n not in exempt} | self._leaving).values())
        allowance = {name: nodes - taken[name] for name, nodes in self.total(reason).items()}
        promised = [name for move in self._state.commands.values() if move.pods for name in move.sources]
        room = self._sizes.total() if reason == EMPTY else min(self._cap.room(promised), self._sizes.total())
        return allowance | {ALL_POOLS: int(room)}

    def objection(self, reason: str, pool: str, allowance: dict[str, int]) -> str:
        if allowance[pool] > 0:
            return "" if allowance[ALL_POOLS] > 0 else self._cap.reason
        late = (w.problem for w in self._state.awaited_workloads.values() if w.problem and pool in w.nodes.values())
        cause = next(late, "")
        if not cause and (down := sum(own == pool for own in self._not_ready.values())):
            cause = f"NotReady nodes count against it, and the pool has {down}"
        return f"its pool's budget allows no more {reason} nodes to go now{f': {cause}' if cause else ''}"
