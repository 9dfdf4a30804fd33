"""One disruption scan: finds the nodes that may go within the budgets, and starts a command."""

from collections.abc import Mapping
from functools import partial

from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.nodepools import DRIFTED
from tidepack.model.records import Kind
from tidepack.planning.capacity.probes import probes
from tidepack.planning.disruption.method import Decision
from tidepack.planning.disruption.restarts import recent
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.disruption.drift_loops import loop_backoffs
from tidepack.stages.disruption.steer import may_need_steering
from tidepack.stages.provisioning.commit import guards, make_claims, placements
from tidepack.stages.provisioning.karpenter import rival_for, rival_pools
from tidepack.stages.tasks import Task
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState


def scan(context: Context) -> str:
    settings = context.settings
    thresholds = Thresholds(*(getattr(settings, name) for name in Thresholds._fields))
    with context.lease(Task.DISRUPT) as held:
        if not held:
            return ""
        granted, number = context.store.granted(), context.store.next_number("cycle")
        with context.view.current() as state:
            now = context.clock.time()
            rivals = rival_pools(state, settings, now)
            karpenter_pool_for = partial(rival_for, rivals) if rivals and not settings.dry_run else None
            current = DisruptionScan(state, context.planner, thresholds, state.pause, now, number, karpenter_pool_for)
            decision = current.choose()
            targets = current.targets()
            restarts = {key: own for key, past in state.restarts.items() if (own := recent(past, now))}
            context.apply(
                [
                    *_changes(Kind.DISRUPTION_STATUS, state.disruption_statuses, current.statuses()),
                    *_changes(Kind.NODE_TARGET, state.node_targets, targets),
                    *_changes(Kind.RESTARTS, state.restarts, restarts),
                ]
            )
            if may_need_steering(state, settings, targets):
                context.queue.send(Task.STEER)
            if decision is None:
                return ""
            if settings.dry_run:
                log.info(f"would {decision.summary}", reason=decision.reason, dry_run=True)
                return f"would {decision.summary} (dry run: dryRun is set)"
            summary = _start(context, state, str(number), decision, granted)
    context.send_later(Task.DISRUPT, delay=0.5)  # the budgets may allow another
    return summary


def _changes(kind: Kind, old: Mapping[str, object], new: Mapping[str, object]) -> list[Change]:
    return [Change(kind, key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]


def _start(context: Context, state: ClusterState, name: str, decision: Decision, granted: dict[str, int]) -> str:
    """The command, its replacements and its reservations are committed together, with the budgets that it takes."""
    reason, summary, scheduling, proposal = decision
    now, planned = context.clock.time(), proposal.plan
    claims = make_claims(context, planned, f"Move {name} ({summary})", move=name)
    sources = tuple(source.name for source in proposal.sources)
    replacements = tuple(claim.name for claim in claims)
    deadline = now + context.settings.move_timeout_seconds
    uids = tuple(pod.uid for pod in proposal.pods)
    destinations = (*planned.existing, *replacements)
    move = DisruptionCommand(
        name,
        reason,
        summary,
        sources,
        replacements,
        destinations,
        uids,
        CommandStep.CHECKING,
        deadline,
        proposal.saving(),
    )
    changes = [
        Change(Kind.DISRUPTION_COMMAND, name, None, move),
        *(Change(Kind.PLANNED, c.name, None, c) for c in claims),
    ]
    for state_node, pod in placements(planned):
        reservation = transitions.reserve(pod, now, state_node, planned.relaxed.get(pod.uid, ()))
        changes.append(Change(Kind.ASSIGNMENT, pod.uid, None, reservation))
    if reason == DRIFTED:
        changes += loop_backoffs(state, move, claims, context.settings.min_node_age_seconds, now)
    taken = [f"room:{source}" for source in sources] + [f"budget:{source.pool.name}" for source in proposal.sources]
    taken += [f"breaker:{key}" for key in probes(state.breakers.values(), planned)[0]]
    result = context.commit(changes, guards(scheduling, planned, context.view.position, granted, taken))
    if not result.committed:
        log.info("move conflicted", over=result.conflict)
        return ""
    context.queue.send(Task.MOVE, name)
    log.info(summary, move=name, reason=reason, claims=sources)
    return f"move {name} ({reason}): {summary}"
