"""Emptiness: deletes nodes that have run no workload pod for their pool's consolidateAfter."""

from collections.abc import Iterator, Sequence

from tidepack.model.nodepools import EMPTY
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.method import Decision, Method
from tidepack.planning.disruption.proposal import simulate_removal


class Emptiness(Method):
    reason = EMPTY

    def applies_to(self, candidate: Candidate) -> bool:
        return not candidate.pods

    def decisions(self, candidates: Sequence[Candidate], closed: frozenset[str]) -> Iterator[Decision]:
        costliest_first = sorted(candidates, key=lambda candidate: -candidate.state_node.price)
        allowed, allowance = self.within_budgets(costliest_first)
        if allowed:
            yield self.decision(simulate_removal(self.scan.scheduling, allowance.take(allowed), launch=False))
