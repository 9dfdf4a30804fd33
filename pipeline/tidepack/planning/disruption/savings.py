"""Whether a consolidation saves enough to justify evicting its pods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.catalog import is_metal
from tidepack.model.policy import Policy
from tidepack.planning.capacity.coverage import Coverage
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.payback import Payback
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.disruption.restarts import LEAST_PRICE
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.plan import Plan
from tidepack.state.cluster import ClusterState

# A node that a move launched must save as much as this many moves would, since its pods were evicted once already.
_REPEATED_MOVE_FACTOR = 3
# Under `Balanced`, the share of the pool's cost that is saved must be at least this times the share of its pods moved.
_BALANCED_RATIO = 0.5


class PoolTotals(NamedTuple):
    cost: float = 0
    pods: int = 0


def pool_totals(state: ClusterState, without: Collection[str] = ()) -> dict[str, PoolTotals]:
    totals: dict[str, PoolTotals] = {}
    for node in state.state_nodes.values():
        if node.name not in without:
            cost, pods = totals.get(node.pool, PoolTotals())
            totals[node.pool] = PoolTotals(cost + node.price, pods + len(state.node_pods(node).movable))
    return totals


@dataclass(frozen=True)
class SavingRules:
    policy: Policy
    thresholds: Thresholds
    pool_totals: Mapping[str, PoolTotals]
    payback: Payback
    coverage: Coverage | None = None

    def deletion(self, sources: Sequence[Candidate]) -> Proposal:
        """Stands for deleting these nodes, wherever their pods go. No move of them saves more."""
        lost = self.coverage.lost_with([source.name for source in sources]) if self.coverage else 0
        return Proposal(tuple(sources), Plan(lost_cover=lost))

    def saving(self, proposal: Proposal) -> float:
        """The risk of interruptions can speak against a new node, but it never evicts a running one."""
        return proposal.saving(self.policy.node_overhead_price) - proposal.plan.risk

    def score(self, proposal: Proposal) -> float:
        """The saving for each restart."""
        return self.saving(proposal) / (1 + self.restarts(proposal.sources))

    def restarts(self, sources: Sequence[Candidate]) -> float:
        """What restarting their pods costs, in restarts of an ordinary pod."""
        return self.payback.restart_cost(sources) / max(self.thresholds.restart_price, LEAST_PRICE)

    def repays(self, proposal: Proposal) -> bool:
        reservations = [node.target.labels.get(keys.RESERVATION_ID, "") for node in proposal.plan.nodes]
        return self.payback.repays(proposal.sources, self.saving(proposal), proposal.plan.cost, reservations)

    def saves_enough(self, proposal: Proposal) -> bool:
        saving = self.saving(proposal)
        if saving < self._least_saving(proposal.sources):
            return False
        for pool in {source.pool.name for source in proposal.sources if source.pool.consolidation_policy == "Balanced"}:
            totals = self.pool_totals.get(pool, PoolTotals())
            if saving * totals.pods < _BALANCED_RATIO * totals.cost * proposal.disruption_cost:
                return False
        return True

    def budget(self, sources: Sequence[Candidate]) -> float:
        """No replacement of these nodes saves enough if it costs more, with `nodeOverheadPrice` for each new node."""
        return self.saving(self.deletion(sources)) - self._least_saving(sources)

    def acceptable_replacement(self, proposal: Proposal) -> Proposal | None:
        """Returns a copy that saves whichever launch options the cloud picks, or None if the move is not worth it."""
        if not self.saves_enough(proposal) or _moves_onto_metal(proposal):
            return None
        trimmed = self._without_costly_options(proposal)
        return trimmed if self._saves_at_worst(trimmed) and self._has_enough_spot_types(trimmed) else None

    def _least_saving(self, sources: Sequence[Candidate]) -> float:
        return max(sum(map(self._min_saving, sources)), self.thresholds.min_saving_per_hour, 1e-6)

    def _min_saving(self, source: Candidate) -> float:
        claim = source.state_node.claim
        moves = _REPEATED_MOVE_FACTOR if claim and claim.move else 1
        return source.state_node.price * (1 - (1 - self.thresholds.min_saving) ** moves)

    def _without_costly_options(self, proposal: Proposal) -> Proposal:
        """Drops the optional instance types that could together use up more than half of the saving."""
        saving, planned, nodes = self.saving(proposal), proposal.plan, []
        cost = max(planned.cost + planned.credit_cost + planned.risk, LEAST_PRICE)  # reserved nodes have no price
        for node in planned.nodes:
            prices = dict(zip(node.options, node.expected_prices(), strict=True))
            ceiling = prices[node.options[0]] * (1 + saving / 2 / cost)
            optional = tuple(o for o in node.options[node.essential :] if prices[o] <= ceiling)
            nodes.append(replace(node, options=node.options[: node.essential] + optional))
        return Proposal(proposal.sources, replace(proposal.plan, nodes=nodes))

    def _saves_at_worst(self, proposal: Proposal) -> bool:
        options = [node.expected_prices() for node in proposal.plan.nodes]
        return sum(max(prices) - prices[0] for prices in options) < self.saving(proposal)

    def _has_enough_spot_types(self, proposal: Proposal) -> bool:
        """Replacing spot by the single cheapest spot type, again and again, ends on the type most often reclaimed."""
        if all(source.state_node.labels.get(keys.CAPACITY_TYPE) != keys.SPOT for source in proposal.sources):
            return True
        spot_nodes = (node for node in proposal.plan.nodes if node.target.capacity_type == keys.SPOT)
        return all(len(node.options) >= self.policy.min_spot_types for node in spot_nodes)


def _moves_onto_metal(proposal: Proposal) -> bool:
    """Metal is for pods that fit nothing else. Those that run on other types do, even if none can be launched now."""
    if not any(node.offerings.last_resort[node.options[0]] for node in proposal.plan.nodes):
        return False
    return not any(is_metal(source.state_node.labels.get(keys.INSTANCE_TYPE, "")) for source in proposal.sources)
