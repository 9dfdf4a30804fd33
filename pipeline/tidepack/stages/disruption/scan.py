"""One disruption scan: finds the nodes that may go within the budgets, and starts a command."""

from collections.abc import Mapping
from functools import partial

from tidepack.model.records import ONLY, Kind
from tidepack.planning.disruption.excess import excess_record
from tidepack.planning.disruption.lasting_surplus import lasting_surplus
from tidepack.planning.disruption.restarts import recent
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.trials import Rest
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.disruption.narrowing import thresholds_of
from tidepack.stages.disruption.start import MoveStart
from tidepack.stages.disruption.steer import may_need_steering
from tidepack.stages.provisioning.karpenter import rival_for, rival_pools
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_REST_A_NODE = 0.01  # seconds, so that only a cluster of over 1,000 nodes skips any of the default scans


def scan(context: Context) -> str:
    settings = context.settings
    with context.lease(Task.DISRUPT) as held:
        if not held:
            return ""
        granted = context.store.granted()
        with context.view.current() as state:
            if _is_resting(context, state):
                if may_need_steering(state, settings, state.node_targets):
                    context.queue.send(Task.STEER)
                return ""
            number = context.store.next_number("cycle")
            current = _scan_of(context, number, state)
            decision = current.choose()
            targets = current.targets()
            restarts = {key: own for key, past in state.restarts.items() if (own := recent(past, current.now))}
            context.apply(
                [
                    *_changes(Kind.DISRUPTION_STATUS, state.disruption_statuses, current.statuses()),
                    *_changes(Kind.NODE_TARGET, state.node_targets, targets),
                    *_changes(Kind.RESTARTS, state.restarts, restarts),
                    *_changes(Kind.EXCESS, {ONLY: state.excess}, {ONLY: excess_record(state, current.excess)}),
                ]
            )
            trials = context.planner.trials
            done = (decision is None or settings.dry_run) and lasting_surplus(trials).is_complete
            trials.rest = Rest(_inputs(state), current.now + _REST_A_NODE * len(state.claims)) if done else None
            if may_need_steering(state, settings, targets):
                context.queue.send(Task.STEER)
            if decision is None:
                return ""
            if settings.dry_run:
                log.info(f"would {decision.summary}", reason=decision.reason, dry_run=True)
                return f"would {decision.summary} (dry run: dryRun is set)"
            start = MoveStart(context, str(number), decision)
            summary = start.commit(state, granted)
        summary = summary or start.retry(partial(_scan_of, context, number))
    context.send_later(Task.DISRUPT, delay=0.5)  # the budgets may allow another
    return summary


def _inputs(state: ClusterState) -> object:
    """All that a scan reads, but for the time and for what the scans write themselves."""
    return state.revision, state.supply_marks, state.pause, dict(state.budgets), dict(state.deployments)


def _is_resting(context: Context, state: ClusterState) -> bool:
    rest, now = context.planner.trials.rest, context.clock.time()
    # A small cluster is scanned whenever it is asked, also between two periodic scans.
    large = _REST_A_NODE * len(state.claims) > context.settings.disruption_seconds
    return large and rest is not None and now < rest.until and rest.inputs == _inputs(state)


def _scan_of(context: Context, number: int, state: ClusterState) -> DisruptionScan:
    now = context.clock.time()
    rivals = rival_pools(state, context.settings, now)
    karpenter_pool_for = partial(rival_for, rivals) if rivals and not context.settings.dry_run else None
    return DisruptionScan(state, context.planner, thresholds_of(context), state.pause, now, number, karpenter_pool_for)


def _changes(kind: Kind, old: Mapping[str, object], new: Mapping[str, object]) -> list[Change]:
    return [Change(kind, key, old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)]
