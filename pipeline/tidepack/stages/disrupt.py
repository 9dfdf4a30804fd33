"""One consolidation cycle: find what may go, within the budgets, and start a move."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.model.pools import DRIFTED, EMPTY, UNDERUTILIZED
from tidepack.model.records import Kind, Move, MoveStep, Stage, Ticket, Verdict
from tidepack.planning.consolidation.candidates import Candidate, PodGuards, drift, pods_on, survey
from tidepack.planning.consolidation.moves import Proposal, Scan, simulate
from tidepack.planning.demand import Request
from tidepack.planning.planner import plan
from tidepack.planning.setup import Setup
from tidepack.planning.state import ClusterState
from tidepack.ports import Change, Task
from tidepack.stages import brakes
from tidepack.stages.commit import guards, make_claims, placements
from tidepack.stages.context import Context, log

_DRIFTED_A_MOVE = 10


def disrupt(context: Context) -> str:
    with context.store.lease("disrupt", 2 * context.tuning.task_deadline_seconds) as held:
        if not held:
            return ""
        granted, number = context.store.granted(), context.store.next_number("cycle")
        with context.view.current() as state:
            cycle = _Cycle(context, state, number)
            found = cycle.choose()
            context.apply(cycle.verdicts())
            if found is None:
                return ""
            reason, summary, setup, proposal = found
            if dry := brakes.dry_run(state, context.tuning):
                log.info(f"would {summary}", reason=reason, dry_run=dry)
                return f"would {summary} (dry run: {dry})"
            story = _start(context, str(number), reason, summary, setup, proposal, granted)
    context.later(Task.DISRUPT, delay=0.5)  # the budgets may allow another
    return story


@dataclass
class _Cycle:
    context: Context
    state: ClusterState
    number: int
    kept: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.now, self.tuning = self.context.clock.time(), self.context.tuning
        self._activity: dict[str, Verdict] = {}
        for name, host in self.state.hosts.items():
            if host.claim:
                pods = digest(sorted(pod.uid for pod in pods_on(self.state, host) if pod.movable))
                last: Verdict | None = self.state.records[Kind.VERDICT].get(name)
                self._activity[name] = last if last and last.pods == pods else Verdict(pods, self.now)

    def verdicts(self) -> list[Change]:
        stored = self.state.records[Kind.VERDICT]
        new = {name: replace(verdict, kept=self.kept.get(name, "")) for name, verdict in self._activity.items()}
        return [Change(Kind.VERDICT, n, stored.get(n), new.get(n)) for n in stored | new if stored.get(n) != new.get(n)]

    def choose(self) -> tuple[str, str, Setup, Proposal] | None:
        state = self.state
        candidates, self.kept = survey(state)
        if brakes.paused(state).disruption or not state.catalog.id:
            self.kept |= dict.fromkeys((c.name for c in candidates), "disruption is paused")
            return None
        waiting = [
            pod
            for stage in (Stage.WINDOW, Stage.BATCH)
            for held in state.held_by[stage].values()
            for uid in held
            if (pod := state.pods.get(uid)) and pod.pending
        ]
        pods = waiting + [pod for candidate in candidates for pod in candidate.pods]
        setup = self.context.planner.prepare(state.snapshot(self.now), pods)
        # Pending pods come first: the room that they would take is theirs.
        wanted = frozenset(plan(setup, Request(waiting, launch=False)).existing) if waiting else frozenset()
        self.kept |= dict.fromkeys(wanted, "pending pods need its room")
        outdated, empty, loaded = self._sort([c for c in candidates if c.name not in wanted])
        # Moved pods go only where they can start at once, and where they will not soon be moved again.
        closed = wanted.union(c.name for c in outdated)
        closed |= {name for name, host in state.hosts.items() if host.claim and not host.claim.initialized}
        if chosen := self._scan(setup, EMPTY, empty, closed).within_allowance(empty):
            proposal = simulate(setup, chosen, launch=False)
            return EMPTY, str(proposal), setup, proposal
        chosen = self._scan(setup, DRIFTED, list(outdated), closed).within_allowance(list(outdated))[:_DRIFTED_A_MOVE]
        for sources in [chosen] * (len(chosen) > 1) + [[c] for c in self._in_turn(list(outdated), DRIFTED)]:
            proposal = simulate(setup, sources, launch=not brakes.paused(state).launches, closed=closed, thorough=True)
            if not proposal.plan.refused:
                return DRIFTED, f"{proposal}, as {outdated[sources[0]]}", setup, proposal
            self.kept[sources[0].name] = (
                f"{outdated[sources[0]]}, but its pods have nowhere to go. {proposal.plan.refused[0].reason}"
            )
        scan = self._scan(setup, UNDERUTILIZED, loaded, closed)
        proposals = scan.proposals([c for c in loaded if scan.allowance[c.pool.name] > 0])
        self.kept |= scan.kept
        best = next((p for p in proposals if not (p.plan.nodes and brakes.paused(state).launches)), None)
        return (UNDERUTILIZED, str(best), setup, best) if best else None

    def _in_turn(self, candidates: list[Candidate], reason: str) -> list[Candidate]:
        allowed = [c for c in candidates if self._allowance(reason)[c.pool.name] > 0]
        start = self.number * _DRIFTED_A_MOVE % max(len(allowed), 1)
        return (allowed[start:] + allowed[:start])[:_DRIFTED_A_MOVE]

    def _sort(self, candidates: Sequence[Candidate]) -> tuple[dict[Candidate, str], list[Candidate], list[Candidate]]:
        """Into drifted or expired (oldest first, with why), empty and loaded. The rest are kept."""
        state, pod_guards = self.state, PodGuards(self.state.budgets.values(), self.now)
        outdated, empty, loaded = {}, list[Candidate](), list[Candidate]()
        for candidate in sorted(candidates, key=lambda c: c.host.claim.created if c.host.claim else 0):
            claim, pool = candidate.host.claim, candidate.pool
            assert claim is not None
            why = drift(claim, pool, state.node_classes.get(pool.node_class), state.resolved.get(pool.node_class))
            if pool.expire_after is not None and self.now > claim.created + pool.expire_after:
                why = why or "it has expired"
            blocker = pod_guards.blocker(pods_on(state, candidate.host))
            if why and (not blocker or claim.termination_grace is not None):
                outdated[candidate] = why
            elif blocker := blocker or self._too_soon(candidate, claim.initialized):
                self.kept[candidate.name] = blocker
            else:
                (loaded if candidate.pods else empty).append(candidate)
        return outdated, sorted(empty, key=lambda c: -c.host.price), loaded

    def _too_soon(self, candidate: Candidate, initialized: float) -> str:
        pool = candidate.pool
        if pool.consolidate_after is None:
            return "its pool has consolidateAfter: Never"
        if candidate.pods and pool.consolidation_policy == "WhenEmpty":
            return "it is not empty, and its pool has consolidationPolicy: WhenEmpty"
        if self.now < self._activity[candidate.name].changed + pool.consolidate_after:
            return "its pods have changed within consolidateAfter"
        if candidate.pods and self.now < initialized + self.tuning.min_node_age_seconds:
            return "it is younger than minNodeAgeSeconds"
        return ""

    def _allowance(self, reason: str) -> dict[str, int]:
        started = [host for host in self.state.hosts.values() if host.claim and host.claim.initialized]
        sizes = Counter(host.pool for host in started)
        down = Counter(host.pool for host in started if host.leaving or not (host.node and host.node.ready))
        return {
            name: pool.allowance(reason, sizes[name], self.now) - down[name] for name, pool in self.state.pools.items()
        }

    def _scan(self, setup: Setup, reason: str, candidates: Sequence[Candidate], closed: frozenset[str]) -> Scan:
        allowance, totals = self._allowance(reason), dict[str, tuple[float, float]]()
        for candidate in candidates:
            if allowance[candidate.pool.name] < 1:
                self.kept[candidate.name] = f"its pool's budget allows no more {reason} nodes to go now"
        for host in self.state.hosts.values() if reason == UNDERUTILIZED else ():
            cost, pods = totals.get(host.pool, (0, 0))
            totals[host.pool] = cost + host.price, pods + sum(pod.movable for pod in pods_on(self.state, host))
        return Scan(
            setup, allowance, self.tuning.min_saving, self.tuning.min_saving_per_hour, closed, self.number, totals
        )


def _start(
    context: Context, name: str, reason: str, summary: str, setup: Setup, proposal: Proposal, granted: dict[str, int]
) -> str:
    """The move, its replacements and its slots are committed together, with the budgets that it takes."""
    now, planned = context.clock.time(), proposal.plan
    claims = make_claims(context, planned, f"Move {name} ({summary})", move=name)
    sources = tuple(source.name for source in proposal.sources)
    replacements = tuple(claim.name for claim in claims)
    deadline = now + context.tuning.move_timeout_seconds
    uids = tuple(pod.uid for pod in proposal.pods)
    destinations = (*planned.existing, *replacements)
    move = Move(
        name, reason, summary, sources, replacements, destinations, uids, MoveStep.CHECKING, deadline, proposal.saving()
    )
    changes = [Change(Kind.MOVE, name, None, move), *(Change(Kind.PLANNED, c.name, None, c) for c in claims)]
    for host, pod in placements(planned):
        dropped = planned.relaxed.get(pod.uid, ())
        slot = Ticket(
            Stage.PLACED, host, now, seen=now, dropped=dropped, slot=pod.shape, volume_claims=pod.volume_claims
        )
        changes.append(Change(Kind.TICKET, pod.uid, None, slot))
    taken = [f"room:{source}" for source in sources] + [f"budget:{source.pool.name}" for source in proposal.sources]
    if conflict := context.store.commit(
        context.view.epoch, changes, guards(setup, planned, context.view.position, granted, taken)
    ):
        log.info("move conflicted", over=conflict)
        return ""
    context.queue.send(Task.MOVE, name)
    log.info(summary, move=name, reason=reason, claims=sources)
    return f"move {name} ({reason}): {summary}"
