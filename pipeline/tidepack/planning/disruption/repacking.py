"""Consolidation's search: simulates removals, and ranks them by what they save for each pod that they evict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from tidepack.model.resources import CPU, MEMORY, PODS, is_extended
from tidepack.planning.arrays import Floats, contenders, frontier
from tidepack.planning.disruption.bounds import TrialBounds
from tidepack.planning.disruption.budgets import Allowance
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.disruption.savings import SavingRules
from tidepack.planning.disruption.trials import Trials
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext

# Planning new nodes takes a hundred times longer than looking for room, so a scan does it only for a few nodes.
_SINGLE_NODES = 6
_PAIRED_NODES = 8
_GROUP_SIZES = (4, 16, 64)
# Among the moves with at least this share of the best score, the one that saves most is taken, to need fewer scans.
_NEARLY_AS_GOOD = 0.7


@dataclass
class RepackSearch:
    """The search of one scan."""

    context: SchedulingContext
    allowance: Allowance
    rules: SavingRules
    closed: frozenset[str]  # nodes that take no pod
    scan_number: int
    launch: bool  # False allows only deletions
    trials: Trials  # from earlier scans of the same snapshot; the search adds its own
    kept: dict[str, str] = field(default_factory=dict)  # why each node that no proposal removes must stay

    def __post_init__(self) -> None:
        self._efficient_offerings: dict[tuple[str, tuple[str, ...]], tuple[Floats, Floats]] = {}
        self._bounds = TrialBounds(self.context, self.closed)

    def proposals(self, candidates: Sequence[Candidate]) -> list[Proposal]:
        """The best move, then the other acceptable ones. They are alternatives, as each counts on the same room."""
        rules, deletions, undeletable = self.rules, [], set()
        for candidate in candidates:
            if proposal := self._deletion(candidate):
                deletions.append(proposal)
            else:
                undeletable.add(candidate)
                self.kept[candidate.name] = "its pods fit on no other node, and no replacement saves enough"
        deletions.sort(key=rules.score, reverse=True)
        found = deletions + list(self._multi_node_deletions([proposal.sources[0] for proposal in deletions]))
        if self.launch:
            found += self._replacements(candidates, undeletable)
        if not found:
            return []
        found.sort(key=rules.score, reverse=True)
        for proposal in found:
            for source in proposal.sources:
                self.kept.pop(source.name, None)
        good_score = _NEARLY_AS_GOOD * rules.score(found[0])
        best = max((proposal for proposal in found if rules.score(proposal) >= good_score), key=rules.saving)
        return [self._packed_thoroughly(best), *(proposal for proposal in found if proposal is not best)]

    def _deletion(self, candidate: Candidate) -> Proposal | None:
        """The move that deletes this node alone, if it is possible and saves enough."""
        # A deletion saves the same wherever the pods go, so that is checked without a plan.
        if not self.rules.saves_enough(Proposal((candidate,), Plan())) or not self._may_succeed([candidate]):
            return None
        proposal = self._simulate([candidate], launch=False)
        return None if proposal.plan.refused else proposal

    def _may_succeed(self, sources: Sequence[Candidate], budget: float | None = None) -> bool:
        """Whether the bounds leave a chance. Without a budget for new nodes, the trial is a deletion."""
        known, key = self.trials.may_succeed, (tuple(source.name for source in sources), budget, self.closed)
        if key not in known:
            bounds = self._bounds
            known[key] = bounds.may_delete(sources) if budget is None else bounds.may_replace(sources, budget)
        return known[key]

    def _simulate(self, sources: Sequence[Candidate], *, launch: bool) -> Proposal:
        plans, key = self.trials.plans, (tuple(source.name for source in sources), launch, self.closed)
        if key not in plans:
            plans[key] = simulate_removal(self.context, sources, launch=launch, closed=self.closed).plan
        return Proposal(tuple(sources), plans[key])

    def _packed_thoroughly(self, proposal: Proposal) -> Proposal:
        """Trials are packed quickly. A later move would collect any saving they miss, and evict the same pods again."""
        if not proposal.plan.nodes:
            return proposal
        thorough = simulate_removal(self.context, proposal.sources, launch=True, closed=self.closed, thorough=True)
        if thorough.plan.refused or self.rules.saving(thorough) <= self.rules.saving(proposal):
            return proposal
        return self.rules.acceptable_replacement(thorough) or proposal

    def _multi_node_deletions(self, ranked: Sequence[Candidate]) -> Iterator[Proposal]:
        """A binary search for how many of the first nodes can be deleted together."""
        allowed = self.allowance.take(ranked)
        possible, impossible = 1, len(allowed) + 1
        while impossible - possible > 1:
            count = (possible + impossible) // 2
            proposal = self._simulate(allowed[:count], launch=False)
            if proposal.plan.refused:
                impossible = count
            else:
                possible = count
                yield proposal

    def _replacements(self, candidates: Sequence[Candidate], undeletable: set[Candidate]) -> Iterator[Proposal]:
        for sources in self._sets_to_replace(candidates, undeletable):
            # A single node is always planned, since its status must name a pod that would have no node.
            if len(sources) > 1 and not self._may_succeed(sources, self.rules.budget(sources)):
                continue
            proposal = self._simulate(sources, launch=True)
            if not proposal.plan.refused:
                if acceptable := self.rules.acceptable_replacement(proposal):
                    yield acceptable
            elif len(sources) == 1:
                refusal = proposal.plan.refused[0]
                self.kept[sources[0].name] = f"pod {refusal.pod.key} would have no node. {refusal.reason}"

    def _sets_to_replace(
        self, candidates: Sequence[Candidate], undeletable: set[Candidate]
    ) -> Iterator[list[Candidate]]:
        """Single nodes, pairs and larger groups, from those that waste the most money for each pod."""
        waste = {c: c.state_node.price - self._ideal_price(c) for c in candidates}
        wasteful = [c for c in candidates if waste[c] >= self.rules.thresholds.min_saving * c.state_node.price]
        wasteful.sort(key=lambda c: -waste[c] / (1 + c.disruption_cost))
        # The worst are always tried, and the others in rotation, so that hopeless nodes do not hide the rest.
        singles = [c for c in wasteful if c in undeletable]
        start = self.scan_number * _SINGLE_NODES % max(len(singles), 1)
        rotated = singles[start:] + singles[:start]
        for candidate in dict.fromkeys(singles[: _SINGLE_NODES // 2] + rotated[:_SINGLE_NODES]):
            yield [candidate]
        for pair in combinations(wasteful[:_PAIRED_NODES], 2):
            if len(self.allowance.take(pair)) == 2:
                yield list(pair)
        allowed = self.allowance.take(wasteful)
        for size in sorted({*_GROUP_SIZES, len(allowed)}):
            if 2 < size <= len(allowed):
                yield allowed[:size]

    def _ideal_price(self, candidate: Candidate) -> float:
        """What the node's pods would cost if a fraction of any instance of its pool could be bought."""
        requests = candidate.requests
        resources = (CPU, MEMORY, PODS, *sorted(filter(is_extended, requests)))
        if (key := (candidate.pool.name, resources)) not in self._efficient_offerings:
            offerings = self.context.offerings
            usable = offerings.in_pool(candidate.pool.name) & self.context.available
            room, price = np.maximum(offerings.rooms(resources)[usable], 1e-9), offerings.price[usable]
            likely = contenders(room, price)
            efficient = likely[frontier(room[likely], price[likely])]
            self._efficient_offerings[key] = room[efficient], price[efficient]
        room, price = self._efficient_offerings[key]
        share = (np.array([requests.get(resource, 0) for resource in resources]) / room).max(axis=1, initial=0)
        return float((share * price).min(initial=np.inf)) if len(price) else 0
