"""One look at a live cluster: what may go within the budgets, and which move comes first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.model.pods import Pod
from tidepack.model.pools import DRIFTED, EMPTY, UNDERUTILIZED
from tidepack.model.records import Brakes, Kind, Stage, Verdict
from tidepack.planning.consolidation.candidates import Candidate, PodGuards, drift, pods_on, survey
from tidepack.planning.consolidation.moves import Proposal, Scan, Thresholds, simulate, within
from tidepack.planning.consolidation.zones import keep_zones
from tidepack.planning.demand import Request
from tidepack.planning.planner import Planner, plan
from tidepack.planning.setup import Setup
from tidepack.planning.state import ClusterState

_DRIFTED_A_MOVE = 10


class Decision(NamedTuple):
    reason: str
    summary: str
    setup: Setup
    proposal: Proposal


@dataclass
class Cycle:
    state: ClusterState
    planner: Planner
    thresholds: Thresholds
    paused: Brakes
    now: float
    number: int

    def __post_init__(self) -> None:
        self._kept: dict[str, str] = {}
        self._activity: dict[str, Verdict] = {}
        for name, host in self.state.hosts.items():
            if host.claim:
                pods = digest(sorted(pod.uid for pod in pods_on(self.state, host) if pod.movable))
                last: Verdict | None = self.state.records[Kind.VERDICT].get(name)
                self._activity[name] = last if last and last.pods == pods else Verdict(pods, self.now)
        started = [host for host in self.state.hosts.values() if host.claim and host.claim.initialized]
        self._sizes = Counter(host.pool for host in started)
        self._down = Counter(host.pool for host in started if host.leaving or not (host.node and host.node.ready))

    def verdicts(self) -> dict[str, Verdict]:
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
        setup = self.planner.prepare(state.snapshot(self.now), waiting + [pod for c in candidates for pod in c.pods])
        # Pending pods come first: the room that they would take is theirs.
        wanted = frozenset(plan(setup, Request(waiting, launch=False)).existing) if waiting else frozenset()
        self._kept |= dict.fromkeys(wanted, "pending pods need its room")
        outdated, empty, loaded = self._sort([c for c in candidates if c.name not in wanted])
        # Moved pods go only where they can start at once, and where they will not soon be moved again.
        closed = wanted.union(c.name for c in outdated)
        closed |= {name for name, host in state.hosts.items() if host.claim and not host.claim.initialized}
        # Filling a node that will go for being empty would evict pods to save nothing.
        idle = {c.name for c in candidates if not c.pods and c.pool.consolidate_after is not None}
        decision = (
            self._remove_empty(setup, empty)
            or self._renew(setup, outdated, closed)
            or self._consolidate(setup, loaded, closed | idle)
        )
        if decision:
            keep_zones(setup, decision.proposal)
        return decision

    def _waiting(self) -> list[Pod]:
        held = (tickets for stage in (Stage.WINDOW, Stage.BATCH) for tickets in self.state.held_by[stage].values())
        return [pod for tickets in held for uid in tickets if (pod := self.state.pods.get(uid)) and pod.pending]

    def _remove_empty(self, setup: Setup, empty: Sequence[Candidate]) -> Decision | None:
        allowed, allowance = self._budgeted(EMPTY, empty)
        if not allowed:
            return None
        proposal = simulate(setup, within(allowance, allowed), launch=False)
        return Decision(EMPTY, str(proposal), setup, proposal)

    def _renew(self, setup: Setup, outdated: dict[Candidate, str], closed: frozenset[str]) -> Decision | None:
        allowed, allowance = self._budgeted(DRIFTED, list(outdated))
        # One pool and one cause to a move, so that its Events are true and a stall stays in that pool.
        causes = {c: (c.pool.name, outdated[c]) for c in allowed}
        together = within(allowance, [c for c in allowed if causes[c] == causes[allowed[0]]])[:_DRIFTED_A_MOVE]
        start = self.number * _DRIFTED_A_MOVE % len(allowed) if len(allowed) > _DRIFTED_A_MOVE else 0
        # Each in its turn too, so that nodes which cannot be replaced do not hold the others up.
        singles = [[c] for c in (allowed[start:] + allowed[:start])[:_DRIFTED_A_MOVE]]
        for sources in [together] * (len(together) > 1) + singles:
            proposal = simulate(setup, sources, launch=not self.paused.launches, closed=closed, thorough=True)
            why = outdated[sources[0]]
            if not proposal.plan.refused:
                return Decision(DRIFTED, f"{proposal}, as {why}", setup, proposal)
            if len(sources) == 1:
                self._kept[sources[0].name] = (
                    f"{why}, but its pods have nowhere to go. {proposal.plan.refused[0].reason}"
                )
        return None

    def _consolidate(self, setup: Setup, loaded: Sequence[Candidate], closed: frozenset[str]) -> Decision | None:
        # The scheduler has the last word on where evicted pods land. Until it has spoken, a second move in the pool
        # would count on the same room and the same PDBs, and would often evict those pods again.
        hosts, moves = self.state.hosts, (move for move in self.state.moves.values() if move.pods)
        busy = {hosts[name].pool for move in moves for name in move.sources + move.destinations if name in hosts}
        self._kept |= {c.name: "another move in its pool must finish first" for c in loaded if c.pool.name in busy}
        closed |= {name for name, host in hosts.items() if host.pool and host.pool in busy}
        allowed, allowance = self._budgeted(UNDERUTILIZED, [c for c in loaded if c.pool.name not in busy])
        totals: dict[str, tuple[float, float]] = {}
        for host in hosts.values():
            cost, pods = totals.get(host.pool, (0, 0))
            totals[host.pool] = cost + host.price, pods + sum(pod.movable for pod in pods_on(self.state, host))
        scan = Scan(setup, allowance, self.thresholds, closed, self.number, totals, launch=not self.paused.launches)
        proposals = scan.proposals(allowed)
        self._kept |= scan.kept
        return Decision(UNDERUTILIZED, str(proposals[0]), setup, proposals[0]) if proposals else None

    def _sort(self, candidates: Sequence[Candidate]) -> tuple[dict[Candidate, str], list[Candidate], list[Candidate]]:
        """Into drifted or expired (oldest first, with why), empty (dearest first) and loaded. The rest are kept."""
        state, guards = self.state, PodGuards(self.state.budgets.values(), self.now)
        outdated, empty, loaded = dict[Candidate, str](), list[Candidate](), list[Candidate]()
        renewing = self._budgets(DRIFTED)
        for candidate in sorted(candidates, key=lambda c: c.host.claim.created if c.host.claim else 0):
            claim, pool = candidate.host.claim, candidate.pool
            assert claim is not None
            why = drift(claim, pool, state.node_classes.get(pool.node_class), state.resolved.get(pool.node_class))
            if pool.expire_after is not None and self.now > claim.created + pool.expire_after:
                why = why or "it has expired"
            blocker = guards.blocker(pods_on(state, candidate.host))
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
        return outdated, sorted(empty, key=lambda c: -c.host.price), loaded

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

    def _budgets(self, reason: str) -> dict[str, int]:
        return {name: pool.allowance(reason, self._sizes[name], self.now) for name, pool in self.state.pools.items()}

    def _budgeted(self, reason: str, candidates: Sequence[Candidate]) -> tuple[list[Candidate], dict[str, int]]:
        """Those whose pool may lose another node now, and how many each pool may lose."""
        allowance = {name: nodes - self._down[name] for name, nodes in self._budgets(reason).items()}
        for candidate in candidates:
            if allowance[candidate.pool.name] < 1:
                self._kept[candidate.name] = f"its pool's budget allows no more {reason} nodes to go now"
        return [c for c in candidates if allowance[c.pool.name] > 0], allowance
