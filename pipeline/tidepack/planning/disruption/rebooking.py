"""Keeps the part of a move that still holds: finds new room for the pods that lost theirs, or lets their nodes stay.

The state must hold the move's reservations and replacement NodeClaims.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tidepack.model.commitments import Commitment
from tidepack.model.disruption import DisruptionCommand
from tidepack.model.nodepools import DRIFTED, UNDERUTILIZED
from tidepack.model.pods import Pod, PodSelector, PodShape
from tidepack.planning.capacity.coverage import Coverage
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.payback import Payback
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.disruption.restarts import RestartCosts
from tidepack.planning.disruption.savings import SavingRules, pool_totals
from tidepack.planning.disruption.scan import pending_pods
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.disruption.zones import keep_zones
from tidepack.planning.plan import Plan
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.planning.scheduling.rules import SelectorIndex
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import kept_for_gangs
from tidepack.state.node_pods import NodePods
from tidepack.state.nodes import lookups

_TRIES = 4  # each lets the nodes stay whose pods found no room, which can displace further pods


class Rebooked(NamedTuple):
    staying: Mapping[str, str]  # the nodes that no longer go, and why
    released: Collection[str]  # the UIDs of their pods
    plan: Plan  # the room of the pods that were placed again
    scheduling: SchedulingContext | None  # None if there were no such pods
    forgone: float  # the part of the move's saving, in $/h, that came from the nodes that stay


@dataclass
class Rebooking:
    state: ClusterState
    planner: Planner
    thresholds: Thresholds
    command: DisruptionCommand
    now: float

    def without(
        self, staying: Mapping[str, str], lost: Collection[str], changed: Iterable[PodShape] = ()
    ) -> Rebooked | None:
        """The move without the nodes in `staying`, and with new room for the pods in `lost`, if that is worth it.

        `changed` are the shapes of the pods that have come to a node or left one since the move was planned.
        """
        state, command, staying, changed = self.state, self.command, dict(staying), list(changed)
        moving = set(command.pods)
        known = {name: source for name in command.sources if (source := self._source(name, moving))}
        staying |= {name: "it is gone" for name in command.sources if name not in known}
        for _ in range(_TRIES):
            going = [source for name, source in known.items() if name not in staying]
            if not going or ((staying or self._commitments) and not self._still_saves(going)):
                return None
            released = [pod for name, source in known.items() if name in staying for pod in source.pods]
            displaced = _displaced(going, lost, [*changed, *(pod.shape for pod in released)], state)
            uids = {pod.uid for pod in released}
            with state.without_assignments((displaced | uids) & state.assignments.keys()):
                planned, context = self._place(going, displaced) if displaced else (Plan(), None)
            if not planned.refused:
                return Rebooked(staying, uids, planned, context, self._forgone(staying))
            refused = {refusal.pod.uid for refusal in planned.refused}
            for source in going:
                if pod := next((pod for pod in source.pods if pod.uid in refused), None):
                    staying[source.name] = f"no other node has room for pod {pod.key} any more"
        return None

    @cached_property
    def _commitments(self) -> Sequence[Commitment]:
        """With any, the saving is checked in every case, as other plans may have used them up since the scan."""
        return self.state.snapshot(self.now).commitments

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self._commitments, self.state.state_nodes.values(), self.state.types)

    def _forgone(self, staying: Collection[str]) -> float:
        if not (nodes := [node for name in staying if (node := self.state.state_nodes.get(name))]):
            return 0
        none_stays = self._coverage.without(self.command.sources)
        covered = none_stays.without((), staying=staying).covered - none_stays.covered
        return sum(node.price + node.credit_cost() for node in nodes) - covered

    def _source(self, name: str, moving: Collection[str]) -> Candidate | None:
        node = self.state.state_nodes.get(name)
        if node is None or node.pool not in self.state.pools:
            return None
        pods = NodePods(pod for pod in self.state.node_pods(node).movable if pod.uid in moving)
        return Candidate(node, self.state.pools[node.pool], pods.movable, pods.disruption_cost, pods.requests)

    def _place(self, going: Sequence[Candidate], displaced: Collection[str]) -> tuple[Plan, SchedulingContext]:
        state = self.state
        sources = [replace(source, pods=[pod for pod in source.pods if pod.uid in displaced]) for source in going]
        pending = pending_pods(state)
        context = self.planner.prepare(state.snapshot(self.now), [*pending, *(p for s in going for p in s.pods)])
        forced, closed = self.command.reason == DRIFTED, self._closed(context, pending)
        proposal = simulate_removal(context, sources, launch=False, closed=closed, forced=forced)
        keep_zones(context, proposal)
        return proposal.plan, context

    def _closed(self, context: SchedulingContext, pending: Sequence[Pod]) -> frozenset[str]:
        """As in a scan: the nodes that pending pods need, that are starting, or that a pod would soon leave again."""
        state, command = self.state, self.command
        closed = set(plan(context, PlanRequest(pending, launch=False)).existing if pending else ())
        closed.update(command.sources, kept_for_gangs(state))
        for name, node in state.state_nodes.items():
            if node.claim is None or name in command.destinations:
                continue
            target = state.node_targets.get(name)
            unwanted = (target and target.surplus) or not state.node_pods(node).movable
            must_go = drift_cause(state, node.claim, self.now)
            if not node.claim.initialized or must_go or (unwanted and command.reason == UNDERUTILIZED):
                closed.add(name)
        return frozenset(closed)

    def _still_saves(self, going: Sequence[Candidate]) -> bool:
        """The replacements were sized for all of the move's nodes, and cost the same with fewer."""
        state, command, policy = self.state, self.command, self.planner.policy
        if command.reason != UNDERUTILIZED:
            return True
        # While the replacements boot, the scans forget since when these nodes have been surplus.
        launched = any(name in state.stored_claims for name in command.replacements)
        restarts = RestartCosts(state, self.thresholds, self.now)
        payback = Payback(restarts, None if launched else state.node_targets, self.now)
        rules = SavingRules(policy, self.thresholds, pool_totals(state, command.replacements), payback)
        price = sum(state.state_nodes[name].price + policy.node_overhead_price for name in command.replacements)
        price += sum(state.state_nodes[name].credit_cost() for name in command.replacements)
        before = self._coverage.without(command.replacements, staying=command.sources)
        after = self._coverage.without([source.name for source in going], staying=command.sources)
        proposal = Proposal(tuple(going), _Bought(price=price, lost_cover=before.covered - after.covered))
        return rules.saves_enough(proposal) and rules.repays(proposal)


@dataclass
class _Bought(Plan):
    """Stands for new nodes that are NodeClaims already."""

    price: float = 0

    @property
    def cost(self) -> float:
        return self.price


def _displaced(
    going: Sequence[Candidate], lost: Collection[str], changed: Sequence[PodShape], state: ClusterState
) -> set[str]:
    """The pods in `lost`, and those whose place may depend on where these or the `changed` ones are."""
    pods = [pod for source in going for pod in source.pods]
    shapes = {pod.shape.id: pod.shape for pod in pods}
    rules = [(selector, shape.id) for shape in shapes.values() for selector in _selectors(shape)]
    index = SelectorIndex.of(rules, lambda rule: lookups(rule[0]))
    waiting = {shape.id: shape for shape in (*changed, *(pod.shape for pod in pods if pod.uid in lost))}
    seen, affected = set(waiting), set[str]()
    while waiting:
        _, moved = waiting.popitem()
        found = {own for selector, own in index.candidates(moved) if selector.selects(moved, state.namespaces)}
        for term in moved.anti_affinity:
            found.update(own for own, shape in shapes.items() if term.selector.selects(shape, state.namespaces))
        affected |= found
        waiting |= {own: shapes[own] for own in found - seen}
        seen |= found
    displaced = {pod.uid for pod in pods if pod.uid in lost or pod.shape.id in affected}
    # Pods that share a volume may have to stay together.
    mounted = {(pod.node, claim) for pod in pods if pod.uid in displaced for claim in pod.volume_claims}
    sharing = {pod.uid for pod in pods if any((pod.node, claim) in mounted for claim in pod.volume_claims)}
    return displaced if sharing <= displaced else _displaced(going, displaced | sharing, changed, state)


def _selectors(shape: PodShape) -> Iterator[PodSelector]:
    yield from (spread.selector for spread in shape.spreads)
    yield from (term.selector for term in (*shape.affinity, *shape.anti_affinity))
