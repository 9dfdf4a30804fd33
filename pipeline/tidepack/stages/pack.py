"""Packs one batch and commits the plan. `relax` is the same step, on a batch's leftovers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.claims import Claim
from tidepack.model.pods import Pod
from tidepack.model.records import Batch, Event, Kind, Stage, Ticket
from tidepack.planning.demand import Request
from tidepack.planning.plan import Plan
from tidepack.planning.planner import plan as plan_pods
from tidepack.planning.report import over_bound
from tidepack.planning.state import ClusterState
from tidepack.ports import Change, OutageError, Task
from tidepack.stages import brakes
from tidepack.stages.announce import queue_events
from tidepack.stages.batch import BACKOFF, CRASHED
from tidepack.stages.commit import guards, make_claims, placements
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.settle import wake_held
from tidepack.stages.tickets import circumstances, configuration, dispatch, new_batch

EXCLUSIVE = "exclusive"  # while a worker holds this lease, the store refuses the other workers' plans
_OPTIMISTIC_TRIES = 3
_FATAL_STARTS = 2  # one death may be chance
_SPLIT = 16
# Seconds that a crashing pod is set aside. The first time is short, since two outages look just like two crashes.
_SUSPECT_SECONDS, _POISON_SECONDS = 10, 300
_QUIET_ABOVE = 50  # in a larger batch, only one pod of each shape gets an Event for being planned


def pack(context: Context, batch_id: str) -> str:
    with context.lease(f"batch:{batch_id}") as held:
        with context.view.current() as state:
            found = state.batches.get(batch_id)
        if not held or found is None:
            return ""
        batch = replace(found, starts=found.starts + 1)
        if not context.apply([Change(Kind.BATCH, batch_id, found, batch)])[0]:
            return ""
        if found.starts >= _FATAL_STARTS:
            return _split(context, batch)
        try:
            story = _try(context, batch)
        except OutageError:
            raise
        except Exception:
            log.exception("planning failed", batch=batch_id)
            return _split(context, batch)
        if story:
            return story
        context.apply([Change(Kind.BATCH, batch_id, batch, replace(found, conflicts=found.conflicts + 1))])
    # To the back of the queue: by its next turn, the plan that it lost to is in the snapshot.
    context.queue.send(Task.RELAX if batch.relaxing else Task.PACK, batch_id, delay=0.02 * min(batch.conflicts, 10))
    return f"batch {batch_id}: met another plan, and will be packed again"


def _try(context: Context, batch: Batch) -> str:
    if batch.conflicts < _OPTIMISTIC_TRIES:
        return _plan_and_commit(context, batch)
    with context.lease(EXCLUSIVE) as alone:
        return _plan_and_commit(context, batch) if alone else ""


@dataclass
class _Outcome:
    """The new tickets of a batch's pods."""

    context: Context
    state: ClusterState
    batch: Batch
    tickets: Mapping[str, Ticket]
    silent: bool = False
    changes: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    refused: int = 0

    def __post_init__(self) -> None:
        self.now = self.context.clock.time()
        self.configuration, self.circumstances = configuration(self.state), circumstances(self.state, self.now)

    def launches(self, uid: str) -> int:
        ticket = self.tickets[uid]
        return ticket.launches if ticket.setup == self.configuration else 0

    def refuse(self, pod: Pod, reason: str, wait: float = 0, holder: str = "") -> None:
        ticket = self.tickets[pod.uid]
        self.refused += 1
        if ticket.slot:  # its successor will try for itself
            self.changes.append(Change(Kind.TICKET, pod.uid, ticket, None))
            return
        retry = self.now + (wait or min(max((self.now - ticket.seen) / 2, 15), 300))
        self._set(pod, Stage.REFUSED, holder or self.circumstances, self.launches(pod.uid), reason=reason, retry=retry)
        if reason != ticket.reason:
            self._tell(pod, "NoNode", reason, warning=True)

    def place(self, plan: Plan, claims: Iterable[Claim]) -> None:
        bought, told = {claim.name: claim for claim in claims}, set[str]()
        for host, pod in placements(plan):
            dropped = plan.relaxed.get(pod.uid, ())
            self._set(
                pod, Stage.PLACED, host, self.launches(pod.uid) + (host in bought), dropped=dropped, reason="", retry=0
            )
            where = f"a new {bought[host].options[0]}, claim {host}" if host in bought else host
            if dropped:
                self._tell(
                    pod, "Relaxed", f"Batch {self.batch.id} planned it on {where}, without: {'; '.join(dropped)}."
                )
            elif self.batch.pods <= _QUIET_ABOVE or (pod.shape.owner and pod.shape.id not in told):
                self._tell(pod, "Planned", f"Batch {self.batch.id} planned it on {where}.")
                told.add(pod.shape.id)

    def _set(self, pod: Pod, stage: Stage, holder: str, launches: int, **fields: object) -> None:
        old = self.tickets[pod.uid]
        new = replace(
            old, stage=stage, holder=holder, since=self.now, launches=launches, setup=self.configuration, **fields
        )
        self.changes.append(Change(Kind.TICKET, pod.uid, old, new))

    def _tell(self, pod: Pod, reason: str, message: str, *, warning: bool = False) -> None:
        if not self.silent and not pod.node:
            self.events.append(Event(Kind.POD, pod.name, reason, message, pod.shape.namespace, pod.uid, warning))


def _plan_and_commit(context: Context, batch: Batch) -> str:
    """Returns the story, or nothing after a conflict."""
    granted, tuning = context.store.granted(), context.tuning
    with context.view.current() as state:
        tickets = state.held_by[Stage.BATCH].get(batch.id, {})
        dry = brakes.dry_run(state, tuning)
        outcome = _Outcome(context, state, batch, tickets, silent=bool(dry))
        pods, started = _pods_to_plan(outcome, dry=bool(dry)), context.clock.time()
        stopped = brakes.paused(state).launches
        levels = {uid: ticket.level for uid, ticket in tickets.items() if ticket.level}
        avoid = {uid: ticket.avoid for uid, ticket in tickets.items() if ticket.avoid}
        setup = context.planner.prepare(state.snapshot(started), pods)
        plan = plan_pods(setup, Request(pods, levels, avoid, launch=not stopped), relax=bool(dry))
        context.metrics.observe(Metric.PLAN_SECONDS, context.clock.time() - started)
        outcome.now = context.clock.time()
        story = _story(batch, plan, dry)
        if dry:
            types = {node.name: f"a new {node.types[0]} in {node.site.zone}" for node in plan.nodes}
            for host, pod in placements(plan):
                outcome.refuse(pod, f"Dry run, as {dry}. It would go on {types.get(host, host)}.")
            plan = Plan(refused=plan.refused, solver_failed=plan.solver_failed)
        claims = make_claims(context, plan, f"Batch {batch.id}", batch=batch.id)
        outcome.place(plan, claims)
        relaxing = {}
        for pod, reason, can_relax in plan.refused:
            if stopped:
                outcome.refuse(
                    pod, "Launches are paused, and no node has room for it; `tidepack resume` ends the pause."
                )
            elif can_relax:
                relaxing[pod.uid] = tickets[pod.uid], replace(tickets[pod.uid], level=tickets[pod.uid].level + 1)
            else:
                outcome.refuse(pod, reason)
        follow_up, relax_changes = new_batch(context, relaxing, "relax", batch.pool) if relaxing else (None, [])
        announcements = queue_events(batch.id, outcome.events)
        changes = [Change(Kind.BATCH, batch.id, batch, None), *outcome.changes, *relax_changes, *announcements]
        changes += [Change(Kind.PLANNED, claim.name, None, claim) for claim in claims]
        conflict = context.store.commit(
            context.view.epoch, changes, guards(setup, plan, context.view.position, granted)
        )
        context.metrics.count(Metric.COMMITS, conflict.partition(":")[0] or "committed")
        if conflict:
            log.info("plan conflicted", batch=batch.id, over=conflict)
            return ""
        for token in dict.fromkeys(claim.attempt.token for claim in claims):
            context.queue.send(Task.LAUNCH, token)
        wake_held(context, state, set(plan.existing))
    if follow_up:
        dispatch(context, follow_up)
    for announcement in announcements:
        context.queue.send(Task.ANNOUNCE, announcement.key, delay=0.5)  # launches go first
    context.metrics.count(Metric.RELAXATIONS, by=len(relaxing))
    context.metrics.count(Metric.PLANNED_COST, by=plan.cost)
    context.metrics.count(Metric.PLANNED_BOUND, by=plan.lower_bound)
    context.metrics.count(Metric.SOLVER_FAILURES, by=plan.solver_failed)
    log.info(story, batch=batch.id, claims=[claim.name for claim in claims[:20]])
    return story


def _waiting(outcome: _Outcome) -> list[Pod]:
    """The batch's pods that still need room. The others go back to the batcher, which confirms or drops them."""
    pods = []
    for uid, ticket in outcome.tickets.items():
        if ticket.slot:
            pods.append(Pod(uid, uid, ticket.slot, node="(leaving)", volume_claims=ticket.volume_claims))
        elif (pod := outcome.state.pods.get(uid)) and pod.pending:
            pods.append(pod)
        else:
            outcome.changes.append(Change(Kind.TICKET, uid, ticket, replace(ticket, stage=Stage.REFUSED, holder="")))
    return pods


def _pods_to_plan(outcome: _Outcome, *, dry: bool) -> list[Pod]:
    """Those that may be served. The others are refused here."""
    state, tuning, pods = outcome.state, outcome.context.tuning, []
    rivals: dict[str, str] = {}
    for pod in _waiting(outcome):
        if pod.shape.id not in rivals:
            rivals[pod.shape.id] = "" if dry else brakes.contested(state, tuning, pod.shape)
        if rival := rivals[pod.shape.id]:
            outcome.refuse(pod, f"Karpenter's pool {rival} can serve it, and two autoscalers would both buy it a node.")
        elif (wasted := outcome.launches(pod.uid)) >= tuning.max_launches_per_pod and not outcome.tickets[
            pod.uid
        ].retry:
            wait = min(60 * 2 ** min(wasted - tuning.max_launches_per_pod, 6), 3600)
            reason = f"It landed on none of the {wasted} nodes launched for it, so the next waits {wait // 60} min."
            outcome.refuse(
                pod, f"{reason} A change to a pool or node class ends the wait.", wait, BACKOFF + outcome.configuration
            )
        else:
            pods.append(pod)
    return pods


def _story(batch: Batch, plan: Plan, dry: str) -> str:
    parts = [counted(len(plan.nodes), "node")]
    if plan.nodes:
        parts += [f"${plan.cost:,.2f}/h", over_bound(plan.cost, plan.lower_bound)]
    relaxing = sum(refusal.can_relax for refusal in plan.refused)
    others = {
        "on existing nodes": sum(map(len, plan.existing.values())),
        "relaxed": len(plan.relaxed),
        "to relax": relaxing,
        "refused": len(plan.refused) - relaxing,
    }
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    return f"batch {batch.id}: {counted(batch.pods, 'pod')} → {', '.join(parts)}{f' (dry run: {dry})' if dry else ''}"


def _split(context: Context, batch: Batch) -> str:
    """A batch that kills its worker is cut by shape until the culprit stands alone; then that is refused."""
    with context.view.current() as state:
        tickets = dict(state.held_by[Stage.BATCH].get(batch.id, {}))
        shapes: dict[str, list[str]] = {}
        outcome, pieces = _Outcome(context, state, batch, tickets), list[Batch]()
        pods = _waiting(outcome)
        for pod in pods:
            shapes.setdefault(pod.shape.id, []).append(pod.uid)
        if len(shapes) == 1:
            for pod in pods:
                wait = _POISON_SECONDS if tickets[pod.uid].reason == CRASHED else _SUSPECT_SECONDS
                outcome.refuse(pod, CRASHED, wait, BACKOFF + outcome.configuration)
        else:
            for number in range(min(_SPLIT, len(shapes))):
                own = {
                    uid: (tickets[uid], tickets[uid]) for uids in list(shapes.values())[number::_SPLIT] for uid in uids
                }
                piece, changes = new_batch(context, own, "split", batch.pool, starts=_FATAL_STARTS - 1)
                pieces.append(piece)
                outcome.changes += changes
    changes = [Change(Kind.BATCH, batch.id, batch, None), *outcome.changes, *queue_events(batch.id, outcome.events)]
    if context.store.commit(context.view.epoch, changes):
        return ""
    for piece in pieces:
        dispatch(context, piece)
    log.error("batch crashed its workers", batch=batch.id, pieces=len(pieces), refused=outcome.refused)
    return f"batch {batch.id} crashed its workers: {f'split in {len(pieces)}' if pieces else 'its pods are set aside'}"
