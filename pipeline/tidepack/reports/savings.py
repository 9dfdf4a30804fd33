"""The report of `tidepack savings`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import UNSET, UnsetType, field

from tidepack.manifests.common import format_time
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.commitment_usage import NO_USAGE
from tidepack.model.history import HOUR, RESOLUTIONS, BillPeriod, PoolUsage, by_pool
from tidepack.planning.capacity.bill_shares import BillShare
from tidepack.ports.history import History
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.billing import Billing, describe_bill
from tidepack.stages.history.baseline import ANNOTATION, Baseline, read_baseline
from tidepack.state.cluster import ClusterState

# OpenCost finds a node's price by these labels, and its spot price by the instance in the provider id.
_OPENCOST_LABELS = keys.INSTANCE_TYPE, keys.REGION, keys.OS, keys.CAPACITY_TYPE
_PROVIDER_ID = re.compile(r"aws:///[^/]+/[^/]+")
_STALE_SECONDS = 120


class Comparison(Report):
    """It covers only the part of the time that came after the baseline was taken."""

    source: str = field(name="from")
    time: float
    hourly_cost: float  # as it was taken
    nodes: int
    scaled_cost: float  # dollars, at the load since
    cost: float  # what tidepack's nodes cost in the same time
    saved: float


class Bill(Report, kw_only=True):
    cost: float  # dollars
    mean_hourly_cost: float
    bound: float  # dollars
    node_hours: float
    restarts: int
    restarts_by_reason: dict[str, int]
    baseline_cost: float | None
    saved: float | None


class PoolBill(Bill):
    name: str
    baseline: Comparison | None


class SavingsReport(Report):
    format: int
    since: float  # the time that the figures cover, which can be less than was asked for
    until: float
    total: Bill
    pools: list[PoolBill]
    warnings: list[str]
    billing: Billing | UnsetType = UNSET  # in dollars, for all pools together


def savings_report(
    history: History, baselines: Mapping[str, str], since: float, until: float, now: float
) -> SavingsReport:
    """`baselines` has the text of each pool's annotation."""
    periods, warnings = _periods(history, since), list[str]()
    first, last = (periods[0].start, periods[-1].end) if periods else (until, until)
    start = min(max(since, first), until)
    end = max(min(until, last), start)
    if periods and since < first:
        warnings.append(f"the bill goes back only to {format_time(first)}, when tidepack or its Redis began to keep it")
    if periods and min(until, now) > last + _STALE_SECONDS:
        warnings.append(f"the bill ends at {format_time(last)}; check that beat and a disrupt worker are running")
    usage, pools = by_pool(period.within(start, end) for period in periods), []
    for name, used in sorted(usage.items()):
        comparison = None
        try:
            if baselines.get(name):
                comparison = _compare(read_baseline(baselines[name]), name, periods, start, end)
        except InputError as error:
            warnings.append(f"NodePool {name}: its annotation {ANNOTATION} is not used: {error}")
        bill = _bill(used, end - start, [comparison] if comparison else [])
        pools.append(PoolBill(name, comparison, **{key: getattr(bill, key) for key in bill.__struct_fields__}))
    total = _bill(sum(usage.values(), PoolUsage()), end - start, [pool.baseline for pool in pools if pool.baseline])
    parts = (period.commitments.scaled(share) for period in periods if (share := period.share(start, end)))
    if not (committed := sum(parts, NO_USAGE)).committed:
        return SavingsReport(FORMAT, start, end, total, pools, warnings)
    if total.saved is not None:
        warnings.append("the saving is at list prices; as far as it left commitments unused, the bill did not fall")
    return SavingsReport(FORMAT, start, end, total, pools, warnings, describe_bill(BillShare.of(total.cost, committed)))


def _periods(history: History, since: float) -> list[BillPeriod]:
    """Those of the finest resolution that has dropped nothing since then."""
    for resolution in RESOLUTIONS:
        periods = history.periods(resolution)
        if periods and (periods[0].start <= since or periods[0].start <= _beginning(history)):
            return periods
    return periods


def _beginning(history: History) -> float:
    return next((period.start for period in history.periods(RESOLUTIONS[-1])), 0)


def _compare(
    baseline: Baseline, pool: str, periods: Sequence[BillPeriod], start: float, end: float
) -> Comparison | None:
    used = by_pool(period.within(max(start, baseline.time), end) for period in periods).get(pool)
    if used is None:
        return None
    scaled, cost = round(baseline.cost_of(used), 6), round(used.cost, 6)
    source, time, hourly = baseline.source, baseline.time, baseline.hourly_cost
    return Comparison(source, time, hourly, baseline.nodes, scaled, cost, round(scaled - cost, 6))


def _bill(used: PoolUsage, seconds: float, compared: Sequence[Comparison]) -> Bill:
    return Bill(
        cost=round(used.cost, 6),
        mean_hourly_cost=round(used.cost * HOUR / seconds, 6) if seconds else 0,
        bound=round(used.bound, 6),
        node_hours=round(used.node_hours, 4),
        restarts=sum(used.restarts.values()),
        restarts_by_reason=dict(sorted(used.restarts.items())),
        baseline_cost=round(sum(c.scaled_cost for c in compared), 6) if compared else None,
        saved=round(sum(c.saved for c in compared), 6) if compared else None,
    )


def opencost_warnings(state: ClusterState) -> Iterator[str]:
    """What OpenCost needs to price a node, and does not find on one of ours."""
    lacking = defaultdict[str, list[str]](list)
    for name, node in sorted(state.nodes.items()):
        if (claim := state.claim_of(node)) and claim.initialized:
            for key in _OPENCOST_LABELS:
                if not node.labels.get(key):
                    lacking[f"the label {key}"].append(name)
            if not _PROVIDER_ID.fullmatch(node.provider_id):
                lacking["a provider id of the form aws:///ZONE/INSTANCE"].append(name)
    for what, names in lacking.items():
        nodes = f"{counted(len(names), 'node')}, such as {names[0]}"
        yield f"OpenCost needs {what} to price a node, and it is missing on {nodes}"
