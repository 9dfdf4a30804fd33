"""The dollars that each blocker holds back: its change is made on a copy of the cluster, which then runs to rest."""

from collections.abc import Collection

import numpy as np

from tidepack.model.resources import CPU, MEMORY, PODS, is_extended
from tidepack.planning.disruption.lasting_surplus import PODS_A_SCAN
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.reports.auditing.blockers import Blocker, holding_nodes, restricting_moves
from tidepack.reports.auditing.prices import billed
from tidepack.reports.auditing.projection import OutOfTime, Projection
from tidepack.reports.base import Report
from tidepack.state.nodes import StateNode

_MAX_TRIALS = 20  # of the blockers that hold nodes; the others keep their estimate
_FIRST_TRIALS = 5  # so many of them come before the settings, which have no estimate to fall back on
_SMALL_GAP = 0.02  # of the cost at rest; the audit's own figures are no closer than that to a real cluster's


class BlockerReport(Report):
    cause: str
    change: str
    hourly_saving: float
    estimated: bool  # the change was not tried, and the saving is what its nodes waste, or what a full repack adds
    together_with: list[str]  # the causes that must be lifted too, as they hold the same nodes or moves
    nodes: list[str]


def held_back(rest: Projection, repacked_cost: float, out_of_time: OutOfTime) -> list[BlockerReport]:
    """The costliest first."""
    state, held = rest.state, holding_nodes(rest)
    on_node: dict[str, list[Blocker]] = {}
    for blocker, names in held.items():
        for name in names:
            on_node.setdefault(name, []).append(blocker)
    context = rest.planner.prepare(state.snapshot(), state.pods.values())
    waste = {name: _waste(rest, context, state.state_nodes[name]) for name in on_node}
    estimates = {blocker: sum(waste[name] for name in names) for blocker, names in held.items()}
    if state.commitments:  # no more can be saved than if those nodes were gone
        cost = rest.cost
        estimates = {b: min(waste, cost - rest.cost_after(set(held[b]))) for b, waste in estimates.items()}
    ranked = sorted(held, key=lambda blocker: -estimates[blocker])
    trials, reports = _Trials(rest, out_of_time), []
    gap, settings = _small_gap(rest, repacked_cost, held), list(restricting_moves(rest))
    for blocker in (*ranked[:_FIRST_TRIALS], *settings, *ranked[_FIRST_TRIALS:]):
        names = held.get(blocker, [])
        # If other blockers hold each of its nodes too, it frees nothing alone. It then counts on top of the fewest.
        others = [other for other in min((on_node[name] for name in names), key=len, default=[]) if other != blocker]
        if gap is not None and blocker.pacing:
            # The gap is what they hold back together. Any one of them may hold none of it.
            saving, estimates[blocker], others = None, gap, [other for other in settings if other != blocker]
        else:
            saving = None if blocker in ranked[_MAX_TRIALS:] else trials.saving(blocker, others)
        if saving or names or estimates.get(blocker):
            reports.append(
                BlockerReport(
                    cause=blocker.cause,
                    change=blocker.change,
                    hourly_saving=round(estimates[blocker], 6) if saving is None else saving,
                    estimated=saving is None,
                    together_with=[other.cause for other in others],
                    nodes=[name for name in names if name not in rest.launched],
                )
            )
    return sorted(reports, key=lambda report: -report.hourly_saving)


def _small_gap(rest: Projection, repacked_cost: float, held: Collection[Blocker]) -> float | None:
    """What the thresholds and `Balanced` hold back, where a trial is not worth its time. Otherwise None.

    Without them, a large cluster makes a long run of tiny moves, which takes far longer than all the others did.
    The full repack ignores them too, so it shows about where that would end, unless a policy or budget holds nodes.
    """
    if not rest.at_rest or len(rest.state.pods) <= PODS_A_SCAN or any(blocker.pacing for blocker in held):
        return None
    gap = max(round(rest.cost - repacked_cost, 6), 0)
    return gap if gap <= _SMALL_GAP * rest.cost else None


def lifted(rest: Projection, blockers: Collection[Blocker], out_of_time: OutOfTime) -> Projection:
    """A copy that has run on without those blockers."""
    trial = rest.copy()
    for blocker in blockers:
        assert blocker.lift is not None
        blocker.lift(trial)
    trial.run(out_of_time)
    return trial


class _Trials:
    def __init__(self, rest: Projection, out_of_time: OutOfTime) -> None:
        self._rest, self._out_of_time = rest, out_of_time
        self._costs: dict[frozenset[Blocker], float | None] = {frozenset(): rest.cost}

    def saving(self, blocker: Blocker, others: list[Blocker]) -> float | None:
        """None if it could not be tried to the end."""
        if not self._rest.at_rest or not all(each.lift for each in (blocker, *others)):
            return None
        before, after = self._cost_without(others), self._cost_without([*others, blocker])
        return None if before is None or after is None else max(round(before - after, 6), 0)

    def _cost_without(self, blockers: list[Blocker]) -> float | None:
        if (key := frozenset(blockers)) not in self._costs and not self._out_of_time():
            trial = lifted(self._rest, blockers, self._out_of_time)
            self._costs[key] = trial.cost if trial.at_rest else None
        return self._costs.get(key)


def _waste(rest: Projection, context: SchedulingContext, node: StateNode) -> float:
    """The node's price, less what its pods would cost as a share of the offering that suits them best."""
    requests, offerings = rest.state.node_pods(node).requests, context.offerings
    index = context.pool_index
    usable = index.rows[index.position[node.pool]] if node.pool in index.position else np.flatnonzero(context.available)
    share = np.zeros(len(usable))
    for resource in (CPU, MEMORY, PODS, *filter(is_extended, requests)):
        share = np.maximum(share, requests.get(resource, 0) / np.maximum(offerings.room(resource)[usable], 1e-9))
    return max(billed(rest.state, node) - float((share * offerings.price[usable]).min(initial=np.inf)), 0)
