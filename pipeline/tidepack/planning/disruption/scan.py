"""One look at a live cluster: what may go within the budgets, and which move comes first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodepools import DRIFTED, EMPTY, UNDERUTILIZED
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import AssignmentPhase, DisruptionStatus, Kind, PauseState
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.probes import probes
from tidepack.planning.disruption.budgets import Budgets
from tidepack.planning.disruption.candidates import Candidate, PodGuards, pods_on, survey
from tidepack.planning.disruption.drift import drift
from tidepack.planning.disruption.proposal import Proposal, simulate, within
from tidepack.planning.disruption.repacking import RepackSearch
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.disruption.zones import keep_zones
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.breakers import classes_without_zone
from tidepack.state.cluster import ClusterState

_DRIFTED_A_MOVE = 10


class Decision(NamedTuple):
    reason: str
    summary: str
    context: SchedulingContext
    proposal: Proposal


@dataclass
class DisruptionScan:
    state: ClusterState
    planner: Planner
    thresholds: Thresholds
    paused: PauseState
    now: float
    number: int
    rival: Callable[[PodShape], str] | None = None  # the Karpenter pool that would buy a node for such a pod

    def __post_init__(self) -> None:
        self._kept: dict[str, str] = {}
        self._activity: dict[str, DisruptionStatus] = {}
        for name, state_node in self.state.state_nodes.items():
            if state_node.claim:
                pods = digest(sorted(pod.uid for pod in pods_on(self.state, state_node) if pod.movable))
                last: DisruptionStatus | None = self.state.records[Kind.DISRUPTION_STATUS].get(name)
                self._activity[name] = last if last and last.pods == pods else DisruptionStatus(pods, self.now)
        self._probing = False
        patience = self.thresholds.repair_after_seconds
        failed = [
            name
            for name, seen in self.state.timers(TimedCondition.NOT_READY).items()
            if self.now > seen.since + patience
        ]
        failed_drifted = {name for name in failed if self._drift(self.state.claims.get(name))}
        self._budgets = Budgets(self.state, self.thresholds, self.now, failed_drifted)

    def verdicts(self) -> dict[str, DisruptionStatus]:
        """For every claim, once `choose` has run."""
        return {name: replace(verdict, kept=self._kept.get(name, "")) for name, verdict in self._activity.items()}

    def choose(self) -> Decision | None:
        state = self.state
        candidates, self._kept = survey(state)
        if self.paused.disruption or not state.catalog.id:
            why = "disruption is paused" if self.paused.disruption else "the catalog has not been read yet"
            self._kept |= dict.fromkeys((c.name for c in candidates), why)
            return None
        waiting = self._waiting()
        # Where nodes did not start in any zone, a drifted node is worth another try, and a saving is not.
        stuck = classes_without_zone(state.breakers.values(), state.resolved)
        self._probing = any(c.pool.node_class in stuck and self._drift(c.state_node.claim) for c in candidates)
        snapshot = state.snapshot(self.now, probing=self._probing)
        context = self.planner.prepare(snapshot, waiting + [pod for c in candidates for pod in c.pods])
        # Pending pods come first: the room that they would take is theirs.
        wanted = frozenset(plan(context, PlanRequest(waiting, launch=False)).existing) if waiting else frozenset()
        self._kept |= dict.fromkeys(wanted, "pending pods need its room")
        outdated, empty, loaded = self._sort([c for c in candidates if c.name not in wanted])
        # Moved pods go only where they can start at once, and where they will not soon be moved again.
        closed = wanted.union(c.name for c in outdated)
        closed |= {
            name
            for name, state_node in state.state_nodes.items()
            if state_node.claim and not state_node.claim.initialized
        }
        # Filling a node that will go for being empty would evict pods to save nothing.
        idle = {c.name for c in candidates if not c.pods and c.pool.consolidate_after is not None}
        decision = (
            self._remove_empty(context, empty)
            or self._renew(context, outdated, closed)
            or self._consolidate(context, loaded, closed | idle)
        )
        if decision:
            self.planner.trials.clear()  # carrying the decision out changes its plan in place
            keep_zones(context, decision.proposal)
        return decision

    def _waiting(self) -> list[Pod]:
        held = (
            assignments
            for stage in (AssignmentPhase.WINDOW, AssignmentPhase.BATCH)
            for assignments in self.state.assignments_by[stage].values()
        )
        return [pod for assignments in held for uid in assignments if (pod := self.state.pods.get(uid)) and pod.pending]

    def _remove_empty(self, context: SchedulingContext, empty: Sequence[Candidate]) -> Decision | None:
        allowed, allowance = self._budgeted(EMPTY, empty)
        if not allowed:
            return None
        proposal = simulate(context, within(allowance, allowed), launch=False)
        return Decision(EMPTY, str(proposal), context, proposal)

    def _renew(
        self, context: SchedulingContext, outdated: dict[Candidate, str], closed: frozenset[str]
    ) -> Decision | None:
        allowed, allowance = self._budgeted(DRIFTED, list(outdated))
        # One pool and one cause to a move, so that its Events are true and a stall stays in that pool.
        causes = {c: (c.pool.name, outdated[c]) for c in allowed}
        together = within(allowance, [c for c in allowed if causes[c] == causes[allowed[0]]])[:_DRIFTED_A_MOVE]
        start = self.number * _DRIFTED_A_MOVE % len(allowed) if len(allowed) > _DRIFTED_A_MOVE else 0
        # Each in its turn too, so that nodes which cannot be replaced do not hold the others up.
        singles = [[c] for c in (allowed[start:] + allowed[:start])[:_DRIFTED_A_MOVE]]
        for sources in [together] * (len(together) > 1) + singles:
            proposal = simulate(context, sources, launch=not self.paused.launches, closed=closed, thorough=True)
            why = outdated[sources[0]]
            if proposal.plan.refused:
                problem = f"its pods have nowhere to go. {proposal.plan.refused[0].reason}"
            elif self._exceeds_breakers(proposal):
                problem = "its pods need several nodes, and launches go one at a time since a node did not start"
            else:
                return Decision(DRIFTED, f"{proposal}, as {why}", context, proposal)
            if len(sources) == 1:
                self._kept[sources[0].name] = f"{why}, but {problem}"
        return None

    def _consolidate(
        self, context: SchedulingContext, loaded: Sequence[Candidate], closed: frozenset[str]
    ) -> Decision | None:
        # The scheduler has the last word on where evicted pods land. Until it has spoken, a second move in the pool
        # would count on the same room and the same PDBs, and would often evict those pods again.
        state_nodes, moves = self.state.state_nodes, (move for move in self.state.commands.values() if move.pods)
        busy = {
            state_nodes[name].pool for move in moves for name in move.sources + move.destinations if name in state_nodes
        }
        self._kept |= {c.name: "another move in its pool must finish first" for c in loaded if c.pool.name in busy}
        closed |= {name for name, state_node in state_nodes.items() if state_node.pool and state_node.pool in busy}
        allowed, allowance = self._budgeted(UNDERUTILIZED, [c for c in loaded if c.pool.name not in busy])
        totals: dict[str, tuple[float, float]] = {}
        for state_node in state_nodes.values():
            cost, pods = totals.get(state_node.pool, (0, 0))
            totals[state_node.pool] = (
                cost + state_node.price,
                pods + sum(pod.movable for pod in pods_on(self.state, state_node)),
            )
        launch = not (self.paused.launches or self._probing)
        trials = self.planner.trials.valid_for(
            (self.state.revision, context.snapshot.unavailable_offerings, context.offerings)
        )
        scan = RepackSearch(context, allowance, self.thresholds, closed, self.number, totals, launch, trials)
        proposals = [proposal for proposal in scan.proposals(allowed) if not self._exceeds_breakers(proposal)]
        self._kept |= scan.kept
        return Decision(UNDERUTILIZED, str(proposals[0]), context, proposals[0]) if proposals else None

    def _exceeds_breakers(self, proposal: Proposal) -> bool:
        return bool(probes(self.state.breakers.values(), proposal.plan)[1])

    def _drift(self, claim: NodeClaim | None) -> str:
        state = self.state
        if claim is None or (pool := state.pools.get(claim.pool)) is None:
            return ""
        expired = pool.expire_after is not None and self.now > claim.created + pool.expire_after
        why = drift(claim, pool, state.node_classes.get(pool.node_class), state.resolved.get(pool.node_class))
        return why or ("it has expired" if expired else "")

    def _safeguard(self, candidate: Candidate) -> str:
        """What keeps the node whatever its pool allows, even under terminationGracePeriod."""
        backoff = self.state.node_backoffs.get(candidate.name)
        if backoff and self.now < backoff.until:
            return backoff.reason
        for pod in candidate.pods if self.rival or self.state.awaited_workloads else ():
            if (awaited := self.state.awaited_workloads.get(pod.shape.workload)) and awaited.problem:
                return awaited.problem
            if self.rival and (pool := self.rival(pod.shape)):
                return f"Karpenter's pool {pool} would buy a node for the replacement of pod {pod.key}"
        return ""

    def _sort(self, candidates: Sequence[Candidate]) -> tuple[dict[Candidate, str], list[Candidate], list[Candidate]]:
        """Into drifted or expired (oldest first, with why), empty (dearest first) and loaded. The rest are kept."""
        state, guards = self.state, PodGuards(self.state.budgets.values(), self.now)
        outdated, empty, loaded = dict[Candidate, str](), list[Candidate](), list[Candidate]()
        renewing = self._budgets.total(DRIFTED)
        for candidate in sorted(candidates, key=lambda c: c.state_node.claim.created if c.state_node.claim else 0):
            claim, pool = candidate.state_node.claim, candidate.pool
            assert claim is not None
            if safeguard := self._safeguard(candidate):
                self._kept[candidate.name] = safeguard
                continue
            # If a wrong input makes every new node drift at once, this is what slows the loop down.
            just_replaced = claim.move and self.now < claim.initialized + self.thresholds.min_node_age_seconds
            why = "" if just_replaced else self._drift(claim)
            blocker = guards.blocker(pods_on(state, candidate.state_node))
            kept = blocker or self._too_soon(candidate, claim.initialized)
            if not kept and not candidate.pods:
                empty.append(candidate)
            # A budget that forbids renewal, perhaps for days, must not stop consolidation too.
            if why and renewing[pool.name] and (not blocker or claim.termination_grace is not None):
                outdated[candidate] = why
            elif kept:
                self._kept[candidate.name] = kept
            elif candidate.pods:
                loaded.append(candidate)
        return outdated, sorted(empty, key=lambda c: -c.state_node.price), loaded

    def _too_soon(self, candidate: Candidate, initialized: float) -> str:
        pool = candidate.pool
        if pool.consolidate_after is None:
            return "its pool has consolidateAfter: Never"
        if candidate.pods and pool.consolidation_policy == "WhenEmpty":
            return "it is not empty, and its pool has consolidationPolicy: WhenEmpty"
        if self.now < self._activity[candidate.name].changed + pool.consolidate_after:
            return "its pods have changed within consolidateAfter"
        if candidate.pods and self.now < initialized + self.thresholds.min_node_age_seconds:
            return "it is younger than minNodeAgeSeconds"
        return ""

    def _budgeted(self, reason: str, candidates: Sequence[Candidate]) -> tuple[list[Candidate], dict[str, int]]:
        """Those whose pool may lose another node now, and how many each pool may lose."""
        allowance = self._budgets.allowance(reason)
        pools = dict.fromkeys(candidate.pool.name for candidate in candidates)
        objections = {pool: self._budgets.objection(reason, pool, allowance) for pool in pools}
        self._kept |= {c.name: objections[c.pool.name] for c in candidates if objections[c.pool.name]}
        return [c for c in candidates if not objections[c.pool.name]], allowance
