"""The interface of a disruption method: candidates go in, and decisions come out."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from tidepack.model.disruption import NodeTarget
from tidepack.model.nodepools import STATIC
from tidepack.planning.capacity.probes import probes
from tidepack.planning.disruption.budgets import Allowance, Budgets
from tidepack.planning.disruption.candidates import Candidate, PodGuards
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.disruption.restarts import RestartCosts
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.planning.disruption.target import TargetLayout
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.disruption.trials import SearchWidth, TrialCache, Trials
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import gang_blocker
from tidepack.state.unlisted import savings_blocker


class Decision(NamedTuple):
    """A move to start. The pipeline stores it as a DisruptionCommand, and an audit lists it."""

    reason: str
    summary: str
    context: SchedulingContext
    proposal: Proposal


@dataclass
class ScanContext:
    """What all methods share during one scan."""

    state: ClusterState
    scheduling: SchedulingContext
    thresholds: Thresholds
    budgets: Budgets
    trials: TrialCache
    now: float
    number: int = 0  # rises with each scan, so that a method can rotate through more nodes than one scan can try
    width: SearchWidth = field(default_factory=SearchWidth)
    launches_paused: bool = False
    probing: bool = False  # `scheduling` includes zones whose last nodes did not start, for drift to try again
    idle: frozenset[str] = frozenset()  # empty nodes that will be removed once consolidateAfter has passed
    pods_changed: Mapping[str, float] = field(default_factory=dict)  # when each node last gained or lost a pod
    kept: dict[str, str] = field(default_factory=dict)  # why each node stays; the methods add to it
    targets: Mapping[str, NodeTarget] | None = None  # from earlier scans; None takes every layout to last for ever
    layout: TargetLayout = field(default_factory=TargetLayout)  # `run_methods` sets it

    @cached_property
    def restarts(self) -> RestartCosts:
        return RestartCosts(self.state, self.thresholds, self.now)

    @cached_property
    def known_trials(self) -> Trials:
        scheduling = self.scheduling
        return self.trials.valid_for(
            (
                self.state.revision,
                self.state.supply_marks,
                scheduling.snapshot.unavailable_offerings,
                scheduling.snapshot.commitments,
                scheduling.snapshot.capacity_reservations,
                scheduling.offerings,
            )
        )

    @cached_property
    def _guards(self) -> PodGuards:
        return PodGuards(self.state.budgets.values(), self.now, SurgeRules(self.state, self.scheduling.policy))

    def pod_blocker(self, candidate: Candidate) -> str:
        """Why one of the node's pods may not be evicted, or "" if all may."""
        if gang := gang_blocker(self.state, candidate.state_node):
            return gang
        return self._guards.blocker_on_node(self.state.node_pods(candidate.state_node))

    def policy_blocker(self, candidate: Candidate) -> str:
        """Why the node may not be removed now to save money, or "" if it may."""
        pool, claim = candidate.pool, candidate.state_node.claim
        assert claim is not None
        if pool.static:
            return STATIC
        if pool.consolidate_after is None:
            return "its pool has consolidateAfter: Never"
        if candidate.pods and pool.consolidation_policy == "WhenEmpty":
            return "it is not empty, and its pool has consolidationPolicy: WhenEmpty"
        if self.now < self.pods_changed[candidate.name] + pool.consolidate_after:
            return "its pods have changed within consolidateAfter"
        if candidate.pods and self.now < claim.initialized + self.thresholds.min_node_age_seconds:
            return "it is younger than minNodeAgeSeconds"
        return savings_blocker(self.state)

    def exceeds_breakers(self, proposal: Proposal) -> bool:
        """Whether it launches several nodes where a tripped breaker allows only one at a time."""
        _, surplus = probes(self.state.breakers.values(), proposal.plan)
        return bool(surplus)


class Method(ABC):
    """One way to choose nodes to disrupt. Each scan makes a new instance."""

    reason: ClassVar[str]  # as named in the `reasons` of a NodePool's budgets
    # The nodes of a mandatory method must go whatever that saves. They receive no pods from other moves, and the
    # method is offered them even if an earlier one has taken them too.
    mandatory: ClassVar[bool] = False

    def __init__(self, scan: ScanContext) -> None:
        self.scan = scan

    @abstractmethod
    def applies_to(self, candidate: Candidate) -> bool:
        """Whether this method would like to remove the node."""

    def blocker(self, candidate: Candidate) -> str:
        """Why this method may not remove a node that it applies to, or "" if it may."""
        return self.scan.pod_blocker(candidate) or self.scan.policy_blocker(candidate)

    @abstractmethod
    def decisions(self, candidates: Sequence[Candidate], closed: frozenset[str]) -> Iterator[Decision]:
        """Yields alternative moves for the candidates that it took, best first. No pod may go to a `closed` node."""

    def within_budgets(self, candidates: Sequence[Candidate]) -> tuple[list[Candidate], Allowance]:
        """Returns the candidates whose pool may lose a node now, and how many may go. Records why the rest stay."""
        allowance = self.scan.budgets.allowance(self.reason)
        blockers = self.scan.budgets.blockers(self.reason, candidates, allowance)
        self.scan.kept |= blockers
        return [candidate for candidate in candidates if candidate.name not in blockers], allowance

    def decision(self, proposal: Proposal, cause: str = "") -> Decision:
        summary = f"{proposal}, as {cause}" if cause else str(proposal)
        return Decision(self.reason, summary, self.scan.scheduling, proposal)
