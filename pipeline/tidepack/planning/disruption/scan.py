"""One scan of a running cluster: finds the nodes that may be disrupted, and chooses the next move."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.disruption import DisruptionStatus, NodeTarget, PauseState
from tidepack.model.pods import Pod, PodShape
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.disruption.budgets import Budgets
from tidepack.planning.disruption.candidates import Candidate, find_candidates, shifted_nodes
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.excess import excess_by_cause
from tidepack.planning.disruption.method import Decision, ScanContext
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.disruption.registry import METHODS, run_methods
from tidepack.planning.disruption.target import next_targets
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.disruption.zones import keep_zones
from tidepack.planning.headroom.chunks import served_chunks
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.breakers import classes_without_zone
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import kept_for_gangs


class Review(NamedTuple):
    sources: Collection[str]  # the nodes that may still go
    needed: frozenset[str]  # the nodes whose room pending pods need
    scheduling: SchedulingContext


@dataclasses.dataclass
class DisruptionScan:
    state: ClusterState
    planner: Planner
    thresholds: Thresholds
    paused: PauseState
    now: float
    number: int  # rises with each scan
    karpenter_pool_for: Callable[[PodShape], str] | None = (
        None  # names the Karpenter pool that would launch a node for such a pod
    )

    def __post_init__(self) -> None:
        self._kept: dict[str, str] = {}  # why each node stays
        self._statuses: dict[str, DisruptionStatus] = {}
        self._ranks: dict[str, int] = {}
        self.excess: dict[str, float] = {}  # $/h by cause, once `choose` has run
        for name, state_node in self.state.state_nodes.items():
            if state_node.claim:
                pods = self.state.node_pods(state_node).fingerprint
                last: DisruptionStatus | None = self.state.disruption_statuses.get(name)
                self._statuses[name] = last if last and last.pods == pods else DisruptionStatus(pods, self.now)

    def statuses(self) -> dict[str, DisruptionStatus]:
        """The new status of every NodeClaim. Call `choose` first."""
        return {name: replace(status, kept=self._kept.get(name, "")) for name, status in self._statuses.items()}

    def targets(self) -> dict[str, NodeTarget]:
        """The new records of the target layout. Call `choose` first."""
        state = self.state
        stored = {name: found for name, found in state.node_targets.items() if name in state.claims}
        return {} if self.paused.disruption else next_targets(stored, self._ranks, self.now)

    def choose(self) -> Decision | None:
        """Returns the best move of the first method that has one."""
        state = self.state
        candidates, self._kept = find_candidates(state, self.planner.policy.min_priority)
        if self.paused.disruption or not state.catalog.id:
            why = "disruption is paused" if self.paused.disruption else "the catalog has not been read yet"
            self._kept |= dict.fromkeys((candidate.name for candidate in candidates), why)
            return None
        pending = pending_pods(state)
        scan = self._scan_context(candidates, pending)
        # Pending pods come before savings, so the nodes that have room for them stay and take no other pods.
        needed = _needed_by(pending, scan)
        self._kept |= dict.fromkeys(needed, "pending pods need its room")
        # Evicted pods go only where they can start at once.
        starting = {name for name, claim in state.claims.items() if not claim.initialized} | kept_for_gangs(state)
        eligible = self._without_safeguarded([c for c in candidates if c.name not in needed])
        eligible.sort(key=lambda c: c.state_node.claim.created if c.state_node.claim else 0)
        decision = next(run_methods(scan, eligible, closed=needed | starting | set(shifted_nodes(state))), None)
        self._ranks = scan.layout.ranks()
        self.excess = excess_by_cause(state, scan.scheduling, {c.name for c in scan.layout.surplus}, scan.layout.pinned)
        if decision:
            # The decision's plan may be a cached one, and is changed in place from here on.
            decision = decision._replace(proposal=_with_own_plan(decision.proposal))
            keep_zones(scan.scheduling, decision.proposal)
        return decision

    def review(self, decision: Decision, sources: Collection[str]) -> Review | None:
        """Which of these nodes of an earlier decision may still go. None if the move as a whole may not start."""
        state, proposal = self.state, decision.proposal
        if self.paused.disruption or (proposal.plan.nodes and self.paused.launches):
            return None
        candidates, pending = find_candidates(state, self.planner.policy.min_priority)[0], pending_pods(state)
        scan = self._scan_context(candidates, pending)
        stale_nodes = proposal.plan.nodes and scan.scheduling.offerings is not decision.context.offerings
        if stale_nodes or scan.exceeds_breakers(proposal):
            return None
        needed, planned = _needed_by(pending, scan), {pod.uid for pod in proposal.pods}
        current = {c.name: c for c in candidates if c.name in sources and c.name not in needed}
        unchanged = [c for name in sources if (c := current.get(name)) and all(p.uid in planned for p in c.pods)]
        method = next(method for method in METHODS if method.reason == decision.reason)(scan)
        eligible = [c for c in self._without_safeguarded(unchanged) if method.applies_to(c) and not method.blocker(c)]
        allowed, allowance = method.within_budgets(eligible)
        return Review({candidate.name for candidate in allowance.take(allowed)}, needed, scan.scheduling)

    def _scan_context(self, candidates: Sequence[Candidate], pending: list[Pod]) -> ScanContext:
        state, now = self.state, self.now
        # Where nodes did not start in any zone, replacing a drifted node is worth another try. A saving is not.
        stuck = classes_without_zone(state.breakers.values(), state.resolved)
        probing = any(c.pool.node_class in stuck and drift_cause(state, c.state_node.claim, now) for c in candidates)
        pods = pending + [pod for candidate in candidates for pod in candidate.pods]
        pods += served_chunks(state, self.planner.policy)
        failed_drifted = {
            name
            for name, timer in state.timers(TimedCondition.NOT_READY).items()
            if now > timer.since + self.thresholds.repair_after_seconds
            and drift_cause(state, state.claims.get(name), now)
        }
        return ScanContext(
            state,
            self.planner.prepare(state.snapshot(now, probing=probing), pods),
            self.thresholds,
            Budgets(state, self.thresholds, now, failed_drifted),
            self.planner.trials,
            now,
            number=self.number,
            launches_paused=self.paused.launches,
            probing=probing,
            idle=frozenset(c.name for c in candidates if not c.pods and c.pool.consolidate_after is not None),
            pods_changed={name: status.changed for name, status in self._statuses.items()},
            kept=self._kept,
            targets=state.node_targets,
        )

    def _without_safeguarded(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        eligible = []
        for candidate in candidates:
            if safeguard := self._safeguard(candidate):
                self._kept[candidate.name] = safeguard
            else:
                eligible.append(candidate)
        return eligible

    def _safeguard(self, candidate: Candidate) -> str:
        """Why no method may disrupt the node, even under terminationGracePeriod, or "" if nothing forbids it."""
        backoff = self.state.node_backoffs.get(candidate.name)
        if backoff and self.now < backoff.until:
            return backoff.reason
        if not (self.karpenter_pool_for or self.state.awaited_workloads):
            return ""
        for pod in candidate.pods:
            if (awaited := self.state.awaited_workloads.get(pod.shape.workload)) and awaited.problem:
                return awaited.problem
            if self.karpenter_pool_for and (pool := self.karpenter_pool_for(pod.shape)):
                return f"Karpenter's pool {pool} would buy a node for the replacement of pod {pod.key}"
        return ""


def pending_pods(state: ClusterState) -> list[Pod]:
    """The pods that wait in a batching window or a batch."""
    phases = AssignmentPhase.WINDOW, AssignmentPhase.BATCH
    uids = (uid for phase in phases for assignments in state.assignments_by[phase].values() for uid in assignments)
    return [pod for uid in uids if (pod := state.pods.get(uid)) and pod.pending]


def _needed_by(pending: Sequence[Pod], scan: ScanContext) -> frozenset[str]:
    return frozenset(plan(scan.scheduling, PlanRequest(pending, launch=False)).existing if pending else ())


def _with_own_plan(proposal: Proposal) -> Proposal:
    planned = copy(proposal.plan)
    planned.nodes = [dataclasses.replace(node, pods=list(node.pods)) for node in planned.nodes]
    planned.existing = {name: list(pods) for name, pods in planned.existing.items()}
    return Proposal(proposal.sources, planned)
