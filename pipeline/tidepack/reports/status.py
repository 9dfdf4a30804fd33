"""The report of `tidepack status`."""

from collections import Counter

from msgspec import UNSET, UnsetType, field

from tidepack.manifests.common import format_time
from tidepack.model.assignments import AssignmentPhase
from tidepack.model.resources import NODES, PRICE, Quantity, format_resources
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.bill_shares import offering_of
from tidepack.planning.capacity.targets import pool_problem
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.billing import Billing, billing
from tidepack.reports.buffers import BufferReport, buffer_reports
from tidepack.reports.capacity_reservations import ReservationUse, reservation_use
from tidepack.reports.explain import why_kept
from tidepack.reports.status_target import (
    ExcessStatus,
    SteeringStatus,
    SurplusNode,
    TargetStatus,
    excess_status,
    steering_status,
)
from tidepack.stages.provisioning.karpenter import rival_pools
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.status.commitments import commitment_warnings
from tidepack.stages.status.price_warnings import price_warning
from tidepack.stages.status.refresh import pool_usage
from tidepack.stages.status.target import target_nodes
from tidepack.state.cluster import ClusterState
from tidepack.state.overlay_warnings import overlay_warnings


class Paused(Report):
    launches: bool
    disruption: bool


class PoolStatus(Report):
    name: str
    nodes: int
    replicas: int | None  # of a static pool
    hourly_cost: float
    used: dict[str, Quantity]
    limits: dict[str, Quantity]
    problem: str | None
    price_warning: str | None


class WindowStatus(Report):
    pool: str
    pods: int
    age_seconds: float


class MoveStatus(Report):
    id: str
    reason: str
    step: str
    summary: str


class OfferingStatus(Report):
    instance_type: str
    zone: str
    capacity_type: str
    pool: str
    cause: str
    seconds_left: int


class LaunchBackoff(Report):
    scope: str
    failures: int
    cause: str
    seconds_left: int


class StatusReport(Report, kw_only=True):
    format: int
    dry_run: str | None
    karpenter_pools: list[str]
    paused: Paused
    hourly_cost: float
    billing: Billing | UnsetType = UNSET
    price_notices: list[str] | UnsetType = UNSET  # on Commitments and NodeOverlays
    target: TargetStatus
    excess: ExcessStatus | None
    steering: SteeringStatus
    pools: list[PoolStatus]
    windows: list[WindowStatus]
    pods: dict[str, int]  # by the phase of their assignment
    node_claims: dict[str, int] = field(name="claims")  # by phase
    moves: list[MoveStatus]
    buffers: list[BufferReport]
    unavailable_offerings: list[OfferingStatus] = field(name="shunned")
    capacity_reservations: list[ReservationUse] = []
    launch_backoffs: list[LaunchBackoff]
    blocked_nodes: dict[str, str]
    stalled_workloads: dict[str, str]
    invalid_objects: dict[str, str]
    mirror_current: bool
    # The command asks the broker for these two.
    queues: dict[str, int] = {}
    workers: list[str] = []


def status_report(settings: PipelineSettings, state: ClusterState, now: float, *, mirror_current: bool) -> StatusReport:
    paused = state.pause
    blocked = state.timers(TimedCondition.BLOCKED)
    return StatusReport(
        format=FORMAT,
        dry_run="dryRun is set" if settings.dry_run else None,
        karpenter_pools=[pool.name for pool in rival_pools(state, settings, now)],
        paused=Paused(paused.launches, paused.disruption),
        hourly_cost=round(sum(node.list_price for node in state.state_nodes.values() if node.claim), 6),
        billing=_billing(state, now),
        price_notices=[*commitment_warnings(state, now), *overlay_warnings(state)] or UNSET,
        target=_target(state),
        excess=excess_status(state),
        steering=steering_status(state),
        pools=_pools(state),
        windows=_windows(state, now),
        pods={
            phase.value: sum(map(len, state.assignments_by[phase].values()))
            for phase in AssignmentPhase
            if phase is not AssignmentPhase.BOUND
        },
        node_claims=dict(Counter("Draining" if c.leaving else c.phase.value for c in state.claims.values())),
        moves=[MoveStatus(move.id, move.reason, move.step.value, move.summary) for move in state.commands.values()],
        buffers=buffer_reports(state),
        unavailable_offerings=[
            OfferingStatus(o.instance_type, o.zone, o.capacity_type, o.pool, o.cause, round(o.until - now))
            for _, o in sorted(state.unavailable_offerings.items())
            if o.until > now
        ],
        capacity_reservations=reservation_use(state, now),
        launch_backoffs=[
            LaunchBackoff(breaker.scope, breaker.failures, breaker.cause, max(round(breaker.until - now), 0))
            for _, breaker in sorted(state.breakers.items())
        ],
        blocked_nodes={name: timer.detail for name, timer in blocked.items() if name in state.claims},
        stalled_workloads={key: awaited.problem for key, awaited in state.awaited_workloads.items() if awaited.problem},
        invalid_objects=_invalid_objects(state),
        mirror_current=mirror_current,
    )


def _billing(state: ClusterState, now: float) -> Billing | UnsetType:
    if not state.commitments_at(now):
        return UNSET
    nodes = state.state_nodes.values()
    return billing(state, (offering_of(n) for n in nodes if n.claim), now, (n for n in nodes if not n.claim))


def _target(state: ClusterState) -> TargetStatus:
    staying, surplus = target_nodes(state)
    listed = [
        SurplusNode(
            claim=node.name,
            node=node.node.name if node.node else None,
            hourly_price=node.list_price,
            pods=len(state.node_pods(node).movable),
            since=format_time(state.node_targets[node.name].since),
            waits_for=why_kept(state, state.claims[node.name]).removeprefix("it is not: "),
        )
        for node in surplus
    ]
    return TargetStatus(len(staying), round(sum(node.list_price for node in staying), 6), listed)


def _pools(state: ClusterState) -> list[PoolStatus]:
    usage, snapshot = pool_usage(state), state.snapshot()
    scaling = {name: f"it {timer.detail}" for name, timer in state.timers(TimedCondition.SCALING_BLOCKED).items()}
    return [
        PoolStatus(
            name=pool.name,
            nodes=usage[pool.name][NODES],
            replicas=pool.static.replicas if pool.static else None,
            hourly_cost=usage[pool.name][PRICE] / 1e6,  # limits count millionths of a dollar
            used=format_resources(usage[pool.name]),
            limits=format_resources(pool.stated_limits),
            problem=pool_problem(pool, snapshot) or scaling.get(pool.name),
            price_warning=price_warning(state.price_status, pool) or None,
        )
        for pool in state.pools_in_order()
    ]


def _windows(state: ClusterState, now: float) -> list[WindowStatus]:
    windows = []
    for pool, assignments in state.assignments_by[AssignmentPhase.WINDOW].items():
        opened = min(assignment.since for assignment in assignments.values())
        windows.append(WindowStatus(pool, len(assignments), round(now - opened, 1)))
    return windows


def _invalid_objects(state: ClusterState) -> dict[str, str]:
    undecodable = {
        f"{kind}/{key}": f"its record cannot be decoded: {why}" for (kind, key), why in state.unreadable.items()
    }
    return dict(state.problems) | undecodable
