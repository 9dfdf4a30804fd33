"""Consolidation's search: simulates removals, and ranks them by what they save for each restart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from tidepack.planning.disruption.bounds import TrialBounds
from tidepack.planning.disruption.budgets import Allowance
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.paid import PAID_FOR
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.disruption.savings import SavingRules
from tidepack.planning.disruption.target import TargetLayout
from tidepack.planning.disruption.trials import SearchWidth, Trials
from tidepack.planning.scheduling.context import SchedulingContext

_JOINT_TRIES = 4
# Among the moves with at least this share of the best score, the one that saves most is taken, to need fewer scans.
_NEARLY_AS_GOOD = 0.7
_NOT_REPAID = "its saving would not yet repay its restarts (restartPrice)"


@dataclass
class RepackSearch:
    """The search of one scan."""

    context: SchedulingContext
    layout: TargetLayout
    allowance: Allowance
    rules: SavingRules
    closed: frozenset[str]  # nodes that take no pod
    scan_number: int
    trials: Trials  # from earlier scans of the same snapshot; the search adds its own
    kept: dict[str, str] = field(default_factory=dict)  # why each node that no proposal removes must stay
    width: SearchWidth = field(default_factory=SearchWidth)

    def __post_init__(self) -> None:
        self._surplus = {candidate.name for candidate in self.layout.surplus}
        # The scheduler is steered away from surplus nodes, and a pod that went there would have to move twice.
        self.closed |= self._surplus
        self._bounds = TrialBounds(self.context, self.closed)

    def proposals(self, candidates: Sequence[Candidate], replaceable: Sequence[Candidate]) -> list[Proposal]:
        """The best move, then the other acceptable ones. They are alternatives, as each counts on the same room."""
        rules, names = self.rules, {candidate.name for candidate in candidates}
        self.kept |= dict.fromkeys(names, "the target layout needs its room, and no replacement saves enough")
        self.kept |= dict.fromkeys(names.intersection(self.layout.paid_for), PAID_FOR)
        found = [
            *self._deletions([c for c in self.layout.surplus if c.name in names]),
            *self._replacements(replaceable),
        ]
        if not found:
            return []
        found.sort(key=rules.score, reverse=True)
        for proposal in found:
            for source in proposal.sources:
                self.kept.pop(source.name, None)
        good_score = _NEARLY_AS_GOOD * rules.score(found[0])
        best = max((proposal for proposal in found if rules.score(proposal) >= good_score), key=rules.saving)
        if not best.plan.nodes:
            best = max((proposal for proposal in found if not proposal.plan.nodes), key=rules.saving)
        return [self._packed_thoroughly(best), *(proposal for proposal in found if proposal is not best)]

    def _deletions(self, surplus: Sequence[Candidate]) -> Iterator[Proposal]:
        """The first surplus nodes that are due, each on its own, and then as many as may go together."""
        due = []
        for candidate in surplus:
            alone = self.rules.deletion([candidate])
            if not self.rules.saves_enough(alone):
                self.kept[candidate.name] = "deleting it would save too little for its pods"
            elif not self.rules.repays(alone):
                self.kept[candidate.name] = _NOT_REPAID
            else:
                self.kept[candidate.name] = "better moves come first"
                due.append(candidate)
        for candidate in due[: self.width.deletions]:
            if not (proposal := self._simulate([candidate], launch=False)).plan.refused:
                yield from self._unless_credits_cost_more(proposal)
        together = self._within_restart_cap(self.allowance.take(due))
        for _ in range(_JOINT_TRIES):
            if len(together) < 2:
                return
            proposal = self._simulate(together, launch=False)
            if not (refused := {refusal.pod.uid for refusal in proposal.plan.refused}):
                yield from self._unless_credits_cost_more(proposal)
                return
            stranded = [source for source in together if any(pod.uid in refused for pod in source.pods)]
            together = [source for source in together if source not in stranded[len(stranded) // 2 :]]

    def _unless_credits_cost_more(self, deletion: Proposal) -> Iterator[Proposal]:
        if not deletion.plan.added_credits or (self.rules.saves_enough(deletion) and self.rules.repays(deletion)):
            yield deletion
        elif len(deletion.sources) == 1:
            self.kept[deletion.sources[0].name] = "its pods would cost too much in CPU credits on burstable nodes"

    def _within_restart_cap(self, sources: list[Candidate]) -> list[Candidate]:
        while sources and self.rules.payback.restarts.over_cap(sources):
            sources = sources[: len(sources) // 2]
        return sources

    def _simulate(self, sources: Sequence[Candidate], *, launch: bool) -> Proposal:
        plans, closed, thorough = self.trials.plans, self.closed, launch and self.width.thorough
        if (key := (tuple(source.name for source in sources), launch, closed, thorough)) not in plans:
            plans[key] = simulate_removal(self.context, sources, launch=launch, closed=closed, thorough=thorough).plan
        return Proposal(tuple(sources), plans[key])

    def _packed_thoroughly(self, proposal: Proposal) -> Proposal:
        """Trials are packed quickly. A later move would collect any saving they miss, and evict the same pods again."""
        if not proposal.plan.nodes or self.width.thorough:
            return proposal
        thorough = simulate_removal(self.context, proposal.sources, launch=True, closed=self.closed, thorough=True)
        if thorough.plan.refused or self.rules.saving(thorough) <= self.rules.saving(proposal):
            return proposal
        return (not _lighter_pool(thorough) and self.rules.acceptable_replacement(thorough)) or proposal

    def _replacements(self, candidates: Sequence[Candidate]) -> Iterator[Proposal]:
        problems: dict[str, str] = {}  # by pool, why the first of its nodes that was tried cannot be replaced
        untried = {c.name: c.pool.name for c in candidates if c.name in self.layout.waste}
        for sources in self._sets_to_replace(candidates):
            # A single node is always planned, since its status must name a pod that would have no node.
            if (len(sources) > 1 or not self.width.explaining) and not self._may_succeed(sources):
                continue
            proposal, problem = self._simulate(sources, launch=True), ""
            if proposal.plan.refused:
                refusal = proposal.plan.refused[0]
                problem = f"pod {refusal.pod.key} would have no node. {refusal.reason}"
            elif pool := _lighter_pool(proposal):
                problem = f"its pool is at its limit or has no capacity, and pool {pool} has a lower weight"
            elif acceptable := self.rules.acceptable_replacement(proposal):
                if self.rules.repays(acceptable):
                    yield acceptable
                else:
                    problem = _NOT_REPAID
            if len(sources) == 1:
                del untried[sources[0].name]
                if problem:
                    self.kept[sources[0].name] = problem
                    problems.setdefault(sources[0].pool.name, problem)
        for name, pool in untried.items():
            if pool in problems and name not in self._surplus and self.kept[name] != _NOT_REPAID:
                self.kept[name] = f"it waits for its turn. Another node of its pool was tried, and {problems[pool]}"

    def _may_succeed(self, sources: Sequence[Candidate]) -> bool:
        """Whether the bounds leave a replacement of these nodes a chance."""
        if self.rules.payback.restarts.over_cap(sources):
            return False
        budget = self.rules.budget(sources)
        known, key = self.trials.may_succeed, (tuple(source.name for source in sources), budget, self.closed)
        if key not in known:
            known[key] = self._bounds.may_replace(sources, budget)
        return known[key]

    def _sets_to_replace(self, candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
        """Single nodes, pairs and larger groups, from those that waste the most money for each restart."""
        waste, wasteful = self.layout.waste, []
        for candidate in candidates:
            if candidate.name not in waste:
                continue
            if self.rules.payback.repays([candidate], waste[candidate.name]):
                wasteful.append(candidate)
            elif candidate.name not in self._surplus:
                self.kept[candidate.name] = _NOT_REPAID
        wasteful.sort(key=lambda c: -waste[c.name] / (1 + self.rules.restarts([c])))
        # The worst are always tried, and the others in rotation, so that hopeless nodes do not hide the rest.
        singles = [c for c in wasteful if c.name not in self._surplus]
        start = self.scan_number * self.width.singles % max(len(singles), 1)
        rotated = singles[start:] + singles[:start]
        for candidate in dict.fromkeys(singles[: self.width.singles // 2] + rotated[: self.width.singles]):
            yield [candidate]
        for pair in combinations(wasteful[: self.width.paired], 2):
            if len(self.allowance.take(pair)) == 2:
                yield list(pair)
        allowed = self.allowance.take(wasteful)
        for size in sorted({*self.width.groups, len(allowed)}):
            if 2 < size <= len(allowed):
                yield allowed[:size]


def _lighter_pool(proposal: Proposal) -> str:
    """A pool in which the move would launch a node for pods of a pool that the operator prefers, or "" if none."""
    weight = {pod.uid: source.pool.weight for source in proposal.sources for pod in source.pods}
    for node in proposal.plan.nodes:
        if any(weight[pod.uid] > node.target.pool.weight for pod in node.pods):
            return node.target.pool.name
    return ""
