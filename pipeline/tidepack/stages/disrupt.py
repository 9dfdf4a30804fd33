"""One consolidation cycle: find what may go, within the budgets, and start a move."""

from tidepack.model.records import Kind, Move, MoveStep, Stage, Ticket
from tidepack.planning.consolidation.cycle import Cycle, Decision
from tidepack.planning.consolidation.moves import Thresholds
from tidepack.ports import Change, Task
from tidepack.stages import brakes
from tidepack.stages.commit import guards, make_claims, placements
from tidepack.stages.context import Context, log


def disrupt(context: Context) -> str:
    tuning = context.tuning
    thresholds = Thresholds(tuning.min_saving, tuning.min_saving_per_hour, tuning.min_node_age_seconds)
    with context.store.lease("disrupt", 2 * tuning.task_deadline_seconds) as held:
        if not held:
            return ""
        granted, number = context.store.granted(), context.store.next_number("cycle")
        with context.view.current() as state:
            cycle = Cycle(state, context.planner, thresholds, brakes.paused(state), context.clock.time(), number)
            decision = cycle.choose()
            old, new = state.records[Kind.VERDICT], cycle.verdicts()
            changed = (name for name in old | new if old.get(name) != new.get(name))
            context.apply([Change(Kind.VERDICT, name, old.get(name), new.get(name)) for name in changed])
            if decision is None:
                return ""
            if dry := brakes.dry_run(state, tuning):
                log.info(f"would {decision.summary}", reason=decision.reason, dry_run=dry)
                return f"would {decision.summary} (dry run: {dry})"
            story = _start(context, str(number), decision, granted)
    context.later(Task.DISRUPT, delay=0.5)  # the budgets may allow another
    return story


def _start(context: Context, name: str, decision: Decision, granted: dict[str, int]) -> str:
    """The move, its replacements and its slots are committed together, with the budgets that it takes."""
    reason, summary, setup, proposal = decision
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
