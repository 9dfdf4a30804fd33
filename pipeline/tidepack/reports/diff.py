"""The report of `tidepack diff`: what applying pools and node classes would do to a running cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import UNSET, UnsetType

from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.nodepools import DRIFTED
from tidepack.planning.capacity.limits import limits
from tidepack.planning.capacity.targets import pool_problem
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.auditing.prices import cluster_cost, price_warnings
from tidepack.reports.auditing.projection import OutOfTime
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.billing import Billing
from tidepack.reports.buffers import shortfalls
from tidepack.reports.caveats import caveats
from tidepack.reports.diffing.edits import Culprit, Edit, apply, culprits, edits_to, hidden_edits
from tidepack.reports.diffing.pacing import Timetable
from tidepack.reports.diffing.rollout import Rollout
from tidepack.reports.diffing.running import Objects, RunningCluster
from tidepack.reports.static_pools import check_modes, size_warnings
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState

REPLACED, STAYS, NOT_SIMULATED = "Replaced", "Stays", "NotSimulated"


class ChangedField(Report):
    field: str
    before: str | None
    after: str | None
    nodes_drifted: int


class ChangedObject(Report):
    kind: str
    name: str
    new: bool
    fields: list[ChangedField]


class DriftField(Report):
    kind: str
    name: str
    field: str


class DriftedNode(Report):
    node_claim: str
    node: str
    node_pool: str
    instance_type: str
    cause: str  # in the pipeline's words
    fields: list[DriftField]  # each would drift it on its own
    already_drifted: bool
    certain: bool  # false if it drifts only by a guess of what a selector finds
    outcome: str
    blocker: str  # why it stays
    pods_restarted: list[str]


class StrandedPod(Report):
    pod: str
    node: str
    reason: str


class Outlook(Report):
    """Where the pipeline's moves end."""

    hourly_cost: float
    nodes: int
    evictions: int
    cut_short: bool
    billing: Billing | UnsetType = UNSET


class Duration(Report):
    seconds: int
    moves: int
    boot_seconds: int
    limited_by: list[str]


class DiffReport(Report):
    format: int
    changed: bool
    objects: list[ChangedObject]
    nodes: int
    current_cost: float
    drifted: list[DriftedNode] = []
    no_longer_drifted: list[str] = []
    pods_restarted: int = 0  # by the replacement of the drifted nodes
    nowhere_to_go: list[StrandedPod] = []
    duration: Duration | None = None
    with_change: Outlook | None = None
    without_change: Outlook | None = None
    hourly_change: float = 0
    unknowns: list[str] = []
    warnings: list[str] = []


def diff(
    cluster: RunningCluster, proposal: Objects, settings: PipelineSettings, now: float, timer: Callable[[], OutOfTime]
) -> DiffReport:
    """`timer` starts the time that one simulation may take."""
    today, edits = cluster.state, list(edits_to(cluster, proposal))
    cost = round(cluster_cost(today, today.state_nodes.values(), now=now), 6)
    report = DiffReport(FORMAT, bool(edits), [], len(today.state_nodes), cost, warnings=list(cluster.warnings))
    if not edits:
        return report
    _check_catalog(today)
    report.warnings += hidden_edits(cluster, edits)
    state = ClusterState(today.records(), live=True)
    for edit in edits:
        for guess in dict.fromkeys(apply(state, today, edit.kind, edit.document).values()):
            report.unknowns.append(f"Only AWS knows what the selectors of {edit.kind} {edit.name} find; {guess}.")

    check_modes(today, state)
    before, after = (_drifted(found, now) for found in (today, state))
    blamed = culprits(cluster, edits, after.keys() - before.keys(), now)
    report.objects = [_describe_edit(edit, blamed) for edit in edits]
    report.no_longer_drifted = sorted(before.keys() - after.keys())

    thresholds = Thresholds(*(getattr(settings, name) for name in Thresholds._fields))
    rollout, baseline = (Rollout.starting_from(found, Planner(settings), thresholds, now) for found in (state, today))
    rollout.run(timer())
    baseline.run(timer())
    report.with_change, report.without_change = _outlook(rollout), _outlook(baseline)
    report.hourly_change = round(rollout.cost - baseline.cost, 6)

    gone = {departure.node: departure for departure in rollout.departures if departure.node in after}
    for name, cause in after.items():
        restarted = sorted(pod.key for pod in gone[name].pods) if name in gone else None
        report.drifted.append(_describe_node(state, rollout, name, cause, name in before, blamed[name], restarted))
    report.pods_restarted = sum(len(node.pods_restarted) for node in report.drifted)
    if gone:
        pace = Timetable(state, settings, cluster.start_seconds, now).pace(list(gone.values()))
        report.duration = Duration(round(pace.seconds), pace.moves, round(pace.boot_seconds), pace.limits)
    report.nowhere_to_go = list(_stranded(rollout, report, timer()))
    report.unknowns += _unknowns(report)
    report.warnings += [*_warnings(state, rollout, edits, report), *price_warnings(state), *caveats(state, now)]
    return report


def _check_catalog(state: ClusterState) -> None:
    """With another region's catalog, no node could be launched and every pod would seem stranded."""
    zones = {subnet.zone for resolved in state.resolved.values() for subnet in resolved.subnets}
    if zones and not any(zone in zones for kind in state.catalog.types for zone in kind.zones):
        raise InputError(
            f"the catalog has no type in {min(zones)}; pass --catalog with the output of `tidepack catalog`"
        )


def _drifted(state: ClusterState, now: float) -> dict[str, str]:
    """A NodeClaim that is not launched yet has no image or subnet to compare."""
    launched = (claim for _, claim in sorted(state.claims.items()) if not claim.unlaunched)
    return {claim.name: cause for claim in launched if (cause := drift_cause(state, claim, now))}


def _describe_edit(edit: Edit, blamed: Mapping[str, Sequence[Culprit]]) -> ChangedObject:
    own = [culprit.field for found in blamed.values() for culprit in found if culprit.edit is edit]
    fields = [ChangedField(c.field, c.shown(c.before), c.shown(c.after), own.count(c.field)) for c in edit.fields]
    return ChangedObject(edit.kind, edit.name, edit.is_new, fields)


def _describe_node(
    state: ClusterState,
    rollout: Rollout,
    name: str,
    cause: str,
    already: bool,
    blamed: Sequence[Culprit],
    restarted: list[str] | None,
) -> DriftedNode:
    claim = state.claims[name]
    outcome = REPLACED if restarted is not None else STAYS if rollout.at_rest else NOT_SIMULATED
    return DriftedNode(
        node_claim=name,
        node=claim.node,
        node_pool=claim.pool,
        instance_type=claim.labels.get(keys.INSTANCE_TYPE, claim.instance_type),
        cause=cause,
        fields=[DriftField(culprit.edit.kind, culprit.edit.name, culprit.field) for culprit in blamed],
        already_drifted=already,
        certain=not blamed or any(culprit.certain for culprit in blamed),
        outcome=outcome,
        blocker=_blocker(rollout, name) if outcome == STAYS else "",
        pods_restarted=restarted or [],
    )


def _blocker(rollout: Rollout, name: str) -> str:
    state = rollout.state
    pool, kept = state.pools[state.claims[name].pool], rollout.kept.get(name, "")
    if not pool.allowance(DRIFTED, len(state.claims), rollout.now):  # the scan then left it to consolidation
        return f"its pool's budgets never allow a {DRIFTED} node to go"
    return kept.removeprefix(f"{drift_cause(state, state.claims[name], rollout.now)}, but ")


def _outlook(rollout: Rollout) -> Outlook:
    nodes = len(rollout.state.state_nodes)
    return Outlook(round(rollout.cost, 6), nodes, rollout.evictions, not rollout.at_rest, rollout.billing())


def _stranded(rollout: Rollout, report: DiffReport, out_of_time: OutOfTime) -> Iterator[StrandedPod]:
    for node in (node for node in report.drifted if node.outcome != REPLACED):
        if out_of_time():
            report.warnings.append("Time ran out, so more pods may have nowhere to go; see --max-seconds.")
            return
        for refusal in sorted(rollout.refusals(node.node_claim), key=lambda refusal: refusal.pod.key):
            yield StrandedPod(refusal.pod.key, node.node, refusal.reason)


def _unknowns(report: DiffReport) -> Iterator[str]:
    if report.drifted:
        yield "Whether EC2 has the capacity, and whether the new nodes boot and join. Both are assumed."
    if report.pods_restarted:
        yield "Where kube-scheduler puts each new pod. One that lands on another drifted node restarts again."
    if report.duration:
        yield "How long pods and instances take to stop, and images to be pulled. That comes on top of the time."
    yield "How the load and the PDBs will change, and whether tidepack is paused. The settings are this command's."


def _warnings(state: ClusterState, rollout: Rollout, edits: Sequence[Edit], report: DiffReport) -> Iterator[str]:
    if any(outlook and outlook.cut_short for outlook in (report.with_change, report.without_change)):
        yield "The simulation was cut short, so the restarts, the time and the bill are partial; see --max-seconds."
    yield from shortfalls(rollout.state, rollout.planner)
    snapshot = state.snapshot()
    for name, pool in sorted(state.pools.items()):
        if problem := pool_problem(pool, snapshot):
            yield f"Pool {name} would launch nothing: {problem}."
    limited = {edit.name for edit in edits if any(change.path[0] == "limits" for change in edit.fields)}
    for limit in limits(rollout.planner.prepare(rollout.state.snapshot(), ())):
        if limit.pool in limited and not limit.left and not state.pools[limit.pool].static:
            yield f"Pool {limit.pool} could not grow, or replace a node that it loses: {limit}."
    yield from size_warnings(state, rollout.state)
    if pending := sum(map(len, state.pending.values())):
        yield f"No figure includes {counted(pending, 'pending pod')}."
