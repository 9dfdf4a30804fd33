"""Consolidation: deletes nodes whose pods fit elsewhere, and replaces nodes by cheaper ones."""

from collections.abc import Iterator, Sequence

from tidepack.model.nodepools import UNDERUTILIZED
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.method import Decision, Method
from tidepack.planning.disruption.repacking import RepackSearch
from tidepack.planning.disruption.savings import PoolTotals, SavingRules


class Consolidation(Method):
    reason = UNDERUTILIZED

    def applies_to(self, candidate: Candidate) -> bool:
        return True

    def decisions(self, candidates: Sequence[Candidate], closed: frozenset[str]) -> Iterator[Decision]:
        scan, scheduling = self.scan, self.scan.scheduling
        # The scheduler decides where evicted pods land. Until it has, a second move in the pool would count on the
        # same room and the same PDBs, and would often evict those pods again.
        busy = self._pools_with_a_move()
        scan.kept |= {c.name: "another move in its pool must finish first" for c in candidates if c.pool.name in busy}
        allowed, allowance = self.within_budgets([c for c in candidates if c.pool.name not in busy])
        if not allowed:
            return
        closed |= {name for name, node in scan.state.state_nodes.items() if node.pool and node.pool in busy}
        search = RepackSearch(
            scheduling,
            allowance,
            SavingRules(scheduling.policy, scan.thresholds, {} if scan.audit else self._pool_totals()),
            # Filling a node that is about to be removed for being empty would evict pods and save nothing.
            closed=closed | scan.idle,
            scan_number=scan.number,
            launch=not (scan.launches_paused or scan.probing),
            trials=scan.trials.valid_for(
                (scan.state.revision, scheduling.snapshot.unavailable_offerings, scheduling.offerings)
            ),
        )
        proposals = search.proposals(allowed)
        scan.kept |= search.kept
        for proposal in proposals:
            if not scan.exceeds_breakers(proposal):
                yield self.decision(proposal)

    def _pools_with_a_move(self) -> set[str]:
        nodes, moves = self.scan.state.state_nodes, self.scan.state.commands.values()
        involved = (name for move in moves if move.pods for name in move.sources + move.destinations)
        return {nodes[name].pool for name in involved if name in nodes}

    def _pool_totals(self) -> dict[str, PoolTotals]:
        state, totals = self.scan.state, dict[str, PoolTotals]()
        for node in state.state_nodes.values():
            cost, pods = totals.get(node.pool, PoolTotals())
            totals[node.pool] = PoolTotals(cost + node.price, pods + len(state.node_pods(node).movable))
        return totals
