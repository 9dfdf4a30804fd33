"""Consolidation: deletes nodes whose pods fit elsewhere, and replaces nodes by cheaper ones."""

from collections.abc import Iterator, Sequence

from tidepack.model.nodepools import UNDERUTILIZED
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.method import Decision, Method
from tidepack.planning.disruption.payback import Payback
from tidepack.planning.disruption.repacking import RepackSearch
from tidepack.planning.disruption.savings import SavingRules, pool_totals
from tidepack.planning.disruption.target import next_targets


class Consolidation(Method):
    reason = UNDERUTILIZED

    def applies_to(self, candidate: Candidate) -> bool:
        return True

    def blocker(self, candidate: Candidate) -> str:
        return super().blocker(candidate) or self.scan.restarts.blocker(candidate)

    def decisions(self, candidates: Sequence[Candidate], closed: frozenset[str]) -> Iterator[Decision]:
        scan, scheduling = self.scan, self.scan.scheduling
        # The scheduler decides where evicted pods land. Only the taints keep them off the nodes that go next.
        busy = self._pools_with_a_move()
        steered = {c.name for c in scan.layout.surplus if scan.thresholds.soft_taints}
        waiting = {c.name for c in candidates if c.pool.name in busy and c.name not in steered}
        scan.kept |= dict.fromkeys(waiting, "another move in its pool must finish first")
        allowed, allowance = self.within_budgets([c for c in candidates if c.name not in waiting])
        if not allowed:
            return
        targets = None if scan.targets is None else next_targets(scan.targets, scan.layout.ranks(), scan.now)
        ends = {found.id: found.ends for found in scheduling.snapshot.capacity_reservations if found.ends}
        payback = Payback(scan.restarts, targets, scan.now, ends)
        search = RepackSearch(
            scheduling,
            scan.layout,
            allowance,
            SavingRules(
                scheduling.policy, scan.thresholds, pool_totals(scan.state), payback, scheduling.ledger.coverage
            ),
            # Filling a node that is about to be removed for being empty would evict pods and save nothing.
            closed=closed | scan.idle,
            scan_number=scan.number,
            trials=scan.known_trials,
            width=scan.width,
        )
        launches = not (scan.launches_paused or scan.probing)
        proposals = search.proposals(allowed, [c for c in allowed if launches and c.pool.name not in busy])
        scan.kept |= search.kept
        for proposal in proposals:
            if not scan.exceeds_breakers(proposal):
                yield self.decision(proposal)

    def _pools_with_a_move(self) -> set[str]:
        nodes, moves = self.scan.state.state_nodes, self.scan.state.commands.values()
        involved = (name for move in moves if move.pods for name in move.sources + move.destinations)
        return {nodes[name].pool for name in involved if name in nodes}
