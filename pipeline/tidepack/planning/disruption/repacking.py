"""Simulates removals on one shared set-up, and picks the move that saves most for the pods it disturbs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.resources import CPU, MEMORY, PODS, is_extended, summed
from tidepack.planning.arrays import Floats, contenders, frontier
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.proposal import Proposal, simulate, within
from tidepack.planning.disruption.thresholds import Thresholds as Thresholds
from tidepack.planning.disruption.trials import Trials
from tidepack.planning.scheduling.context import SchedulingContext

# Packing costs a hundred times more than looking for room, so only the most promising nodes get it in one cycle.
_REPLACEMENTS, _PAIRED = 6, 8
_SECOND_MOVE = 3  # a node that a move launched must save as much as so many moves: its pods have moved once already
_NEARLY_AS_GOOD = 0.7  # of the best saving a pod; among such moves the largest is taken, to finish in fewer cycles


@dataclass
class RepackSearch:
    """One cycle's search."""

    context: SchedulingContext
    allowance: Mapping[str, int]  # nodes, by pool
    thresholds: Thresholds
    closed: frozenset[str] = frozenset()
    cycle: int = 0  # rotates the nodes that get a closer look, so that hopeless ones do not hide the rest
    pool_totals: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # cost and disruption, for `Balanced`
    launch: bool = True
    trials: Trials = field(default_factory=dict)  # from earlier scans of the same snapshot
    kept: dict[str, str] = field(default_factory=dict)
    scanned: int = 0

    def __post_init__(self) -> None:
        self._rates: dict[tuple[str, tuple[str, ...]], tuple[Floats, Floats]] = {}

    def proposals(self, candidates: Sequence[Candidate]) -> list[Proposal]:
        """The move to make, then the other worthwhile ones. They are alternatives: each assumes today's room."""
        deletions, staying = [], set()
        for candidate in candidates:
            self.scanned += 1
            proposal = self._try([candidate], launch=False)
            if not proposal.plan.refused and self._worthwhile(proposal):
                deletions.append(proposal)
            else:
                staying.add(candidate)
                self.kept[candidate.name] = "its pods fit on no other node, and no replacement saves enough"
        deletions.sort(key=lambda proposal: -self._merit(proposal))
        found = deletions + list(self._joint_deletions([proposal.sources[0] for proposal in deletions]))
        found += filter(self._worthwhile, self._repacks(candidates, staying) if self.launch else ())
        found.sort(key=lambda proposal: -self._merit(proposal))
        if not found:
            return []
        for source in (source for proposal in found for source in proposal.sources):
            self.kept.pop(source.name, None)
        good = [proposal for proposal in found if self._merit(proposal) >= _NEARLY_AS_GOOD * self._merit(found[0])]
        best = max(good, key=self._saving)
        return [self._polished(best), *(proposal for proposal in found if proposal is not best)]

    def _try(self, sources: Sequence[Candidate], *, launch: bool) -> Proposal:
        key = tuple(source.name for source in sources), launch, self.closed
        if key not in self.trials:
            self.trials[key] = simulate(self.context, sources, launch=launch, closed=self.closed).plan
        return Proposal(tuple(sources), self.trials[key])

    def _polished(self, proposal: Proposal) -> Proposal:
        """What a quick packing leaves unsaved, a later move would collect by evicting the same pods again."""
        if not proposal.plan.nodes:
            return proposal
        again = simulate(self.context, proposal.sources, launch=True, closed=self.closed, thorough=True)
        better = not again.plan.refused and self._saving(again) > self._saving(proposal)
        return again if better and self._worthwhile(again) else proposal

    def _joint_deletions(self, ranked: Sequence[Candidate]) -> Iterator[Proposal]:
        allowed = within(self.allowance, ranked)
        low, high = 1, len(allowed) + 1
        while high - low > 1:
            middle = (low + high) // 2
            proposal = self._try(allowed[:middle], launch=False)
            low, high = (low, middle) if proposal.plan.refused else (middle, high)
            if not proposal.plan.refused:
                yield proposal

    def _repacks(self, candidates: Sequence[Candidate], staying: set[Candidate]) -> Iterator[Proposal]:
        waste = {c: c.state_node.price - self._ideal_price(c) for c in candidates}
        wasteful = [c for c in candidates if waste[c] >= self.thresholds.min_saving * c.state_node.price]
        wasteful.sort(key=lambda c: -waste[c] / (1 + c.disruption))
        singles = [c for c in wasteful if c in staying]
        start = self.cycle * _REPLACEMENTS % max(len(singles), 1)
        sets = [
            [c]
            for c in dict.fromkeys(singles[: _REPLACEMENTS // 2] + (singles[start:] + singles[:start])[:_REPLACEMENTS])
        ]
        sets += [pair for two in combinations(wasteful[:_PAIRED], 2) if len(pair := within(self.allowance, two)) == 2]
        allowed = within(self.allowance, wasteful)
        sets += [allowed[:size] for size in sorted({4, 16, 64, len(allowed)}) if 2 < size <= len(allowed)]
        for sources in sets:
            if not (proposal := self._try(sources, launch=True)).plan.refused:
                yield proposal
            elif len(sources) == 1:
                pod, reason, _ = proposal.plan.refused[0]
                self.kept[sources[0].name] = f"pod {pod.key} would have no node. {reason}"

    def _ideal_price(self, candidate: Candidate) -> float:
        """What its pods would cost as a fraction of the best type of its pool: a quick guess at the gain."""
        load = summed(pod.shape.requests for pod in candidate.pods)
        resources = (CPU, MEMORY, PODS, *sorted(filter(is_extended, load)))
        if (key := (candidate.pool.name, resources)) not in self._rates:
            offerings = self.context.offerings
            usable = offerings.in_pool(candidate.pool.name) & self.context.available
            room, price = np.maximum(offerings.rooms(resources)[usable], 1e-9), offerings.price[usable]
            room, price = room[likely := contenders(room, price)], price[likely]
            self._rates[key] = room[kept := frontier(room, price)], price[kept]
        room, price = self._rates[key]
        share = (np.array([load.get(resource, 0) for resource in resources]) / room).max(axis=1, initial=0)
        return float((share * price).min(initial=np.inf)) if len(price) else 0

    def _saving(self, proposal: Proposal) -> float:
        return proposal.saving(self.context.policy.node_overhead_price)

    def _merit(self, proposal: Proposal) -> float:
        return self._saving(proposal) / (1 + sum(source.disruption for source in proposal.sources))

    def _least_saving(self, source: Candidate) -> float:
        moves = _SECOND_MOVE if source.state_node.claim and source.state_node.claim.move else 1
        return source.state_node.price * (1 - (1 - self.thresholds.min_saving) ** moves)

    def _worthwhile(self, proposal: Proposal) -> bool:
        saving, nodes = self._saving(proposal), proposal.plan.nodes
        if saving < max(sum(map(self._least_saving, proposal.sources)), self.thresholds.min_saving_per_hour, 1e-6):
            return False
        for pool in {source.pool.name for source in proposal.sources if source.pool.consolidation_policy == "Balanced"}:
            cost, disruption = self.pool_totals.get(pool, (0, 0))
            if saving * disruption < 0.5 * cost * sum(source.disruption for source in proposal.sources):
                return False
        # Whichever options the cloud picks, the move must still save.
        for node in nodes:
            ceiling = node.price * (1 + saving / 2 / proposal.plan.cost)
            spare = tuple(o for o in node.options[node.essential :] if node.offerings.price[o] <= ceiling)
            node.options = node.options[: node.essential] + spare
        dearest = sum(node.offerings.price[list(node.options)].max() for node in nodes)
        if dearest - proposal.plan.cost >= saving:
            return False
        # Chasing the one cheapest spot type ends on the one that is reclaimed most.
        from_spot = any(source.state_node.labels.get(keys.CAPACITY_TYPE) == keys.SPOT for source in proposal.sources)
        spot = (node for node in nodes if from_spot and node.target.capacity_type == keys.SPOT)
        return all(len(node.options) >= self.context.policy.min_spot_types for node in spot)
