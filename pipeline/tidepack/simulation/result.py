"""A run's figures. The field names are public: see docs/simulation.md."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

import msgspec
import numpy as np

from tidepack.reports.billing import Billing, describe_bill
from tidepack.simulation.billing import bill_over_time
from tidepack.simulation.judge import Violation
from tidepack.simulation.run import Simulation
from tidepack.simulation.scenario import Recorded


class _Report(msgspec.Struct, rename="camel"):
    pass


class ViolationReport(_Report):
    at: float
    invariant: str
    subject: str
    message: str


class RecordedReport(_Report):
    mean_cost: float
    final_cost: float
    costs: list[float]
    evictions: int | None
    nodes_launched: int | None


class Result(_Report):
    mean_cost: float
    mean_bound: float
    final_cost: float
    final_bound: float
    evictions: int
    most_restarts_per_owner_hour: float
    single_node_share: float
    pods_created: int
    mean_wait_seconds: float
    p99_wait_seconds: float
    longest_wait_seconds: float
    last_bound_at: float
    pending_at_end: int
    nodes_launched: int
    costs: list[float]
    nodes: list[tuple[str, int, int]]
    violations: list[ViolationReport]
    lower_bounds: list[float]
    total_cost: float
    writes: dict[str, int]
    most_writes_per_minute: dict[str, int]
    faults: dict[str, int]
    recorded: RecordedReport | None
    warnings: list[str]
    billing: Billing | msgspec.UnsetType = msgspec.UNSET  # means, in $/h
    billed_costs: list[float] | msgspec.UnsetType = msgspec.UNSET


def summarize(simulation: Simulation, bounds: Sequence[float], warnings: Iterable[str] = ()) -> Result:
    scenario, origin = simulation.scenario, simulation.clock.start
    start, end = scenario.warm_up_seconds, scenario.seconds
    machines, pods = simulation.cluster.ec2.machines.values(), simulation.history.pods.values()
    lives = [(m, m.instance.launched - origin, end if m.ended is None else m.ended - origin) for m in machines]
    billed_lives = ((m, max(began, m.billed_from - origin), ended) for m, began, ended in lives)
    changes = [change for m, began, ended in billed_lives for change in ((began, m.price), (ended, -m.price))]
    costs = _mean_costs(changes, start, end, len(bounds))
    waits = sorted(pod.wait(end) for pod in pods if start <= pod.created < end)
    refusals = Counter(simulation.judge.refusals.values()).most_common(10)
    result = Result(
        mean_cost=round(fmean(costs), 3),
        mean_bound=round(fmean(bounds), 3),
        final_cost=round(costs[-1], 3),
        final_bound=bounds[-1],
        evictions=sum(pod.evicted is not None for pod in pods),
        most_restarts_per_owner_hour=round(simulation.restarts.most_per_owner_hour(), 2),
        single_node_share=round(simulation.single_node_share.mean(), 4),
        pods_created=len(waits),
        mean_wait_seconds=round(fmean(waits), 1) if waits else 0,
        p99_wait_seconds=round(waits[len(waits) * 99 // 100], 1) if waits else 0,
        longest_wait_seconds=round(max(waits, default=0), 1),
        last_bound_at=round(max((pod.bound or 0 for pod in pods), default=0), 1),
        pending_at_end=sum(pod.bound is None and pod.ended is None for pod in pods),
        nodes_launched=len(lives),
        costs=[round(cost, 3) for cost in costs],
        nodes=[(m.instance.instance_type, round(began), round(ended)) for m, began, ended in lives],
        violations=list(map(_violation, simulation.judge.violations)),
        lower_bounds=list(bounds),
        total_cost=round(fmean(costs) * (end - start) / 3600, 4),
        writes=dict(sorted(simulation.writes.by_kind.items())),
        most_writes_per_minute=simulation.writes.most_patches_per_minute(),
        faults=dict(sorted(simulation.faults.drawn.items())),
        recorded=_recorded(scenario.recorded, start, end, len(bounds)) if scenario.recorded else None,
        warnings=[*warnings, *(f"At the end, {count:,} of the pods had no node. {why}" for why, count in refusals)],
    )
    if billed := bill_over_time(simulation):
        result.billing = describe_bill(billed[0])
        result.billed_costs = [round(cost, 3) for cost in _mean_costs(billed[1], start, end, len(bounds))]
    return result


def figures(result: Result) -> list[tuple[str, str]]:
    """The main figures for people, each with its name."""
    waits = f"{result.mean_wait_seconds} s, {result.p99_wait_seconds} s, {result.longest_wait_seconds} s"
    lines = [
        ("Mean cost", f"${result.mean_cost:,.2f}/h (bound ${result.mean_bound:,.2f}/h)"),
        ("Final cost", f"${result.final_cost:,.2f}/h (bound ${result.final_bound:,.2f}/h)"),
        ("Total cost", f"${result.total_cost:,.2f}"),
        ("Nodes launched", f"{result.nodes_launched:,}"),
        ("Evictions", f"{result.evictions:,}"),
        ("Most restarts of a workload", f"{result.most_restarts_per_owner_hour:g} per replica in an hour"),
        ("Services on a single node", f"{result.single_node_share:.1%}"),
        ("Pods", f"{result.pods_created:,} created, {result.pending_at_end:,} left pending"),
        ("Wait: mean, p99, longest", waits),
        ("API writes", _counts(result.writes)),
        ("Most patches in a minute", _counts(result.most_writes_per_minute)),
        ("Violations", f"{len(result.violations):,}"),
    ]
    if billing := result.billing:
        unused = f"${billing.unused_commitment:,.2f}/h of ${billing.committed_cost:,.2f}/h"
        lines[1:1] = ("Mean billed cost", f"${billing.billed_cost:,.2f}/h"), ("Mean unused commitment", unused)
    if recorded := result.recorded:
        change = f" (tidepack: {result.mean_cost / recorded.mean_cost - 1:+.1%})" if recorded.mean_cost else ""
        lines.append(("Recorded mean cost", f"${recorded.mean_cost:,.2f}/h{change}"))
        counts = {"Recorded nodes launched": recorded.nodes_launched, "Recorded evictions": recorded.evictions}
        lines += [(name, f"{count:,}") for name, count in counts.items() if count is not None]
    if result.faults:
        lines.append(("Faults drawn", f"{sum(result.faults.values()):,}"))
    return lines


def _counts(by_kind: dict[str, int]) -> str:
    return ", ".join(f"{kind} {count:,}" for kind, count in by_kind.items() if count) or "none"


def _violation(violation: Violation) -> ViolationReport:
    return ViolationReport(violation.at, violation.invariant.value, violation.subject, violation.message)


def _recorded(recorded: Recorded, start: float, end: float, steps: int) -> RecordedReport:
    levels = sorted(recorded.costs, key=lambda change: change.at)
    before = [0.0, *(level.hourly_cost for level in levels)]
    changes = [(level.at, level.hourly_cost - last) for level, last in zip(levels, before, strict=False)]
    costs = _mean_costs(changes, start, end, steps)
    rounded = [round(cost, 3) for cost in costs]
    return RecordedReport(round(fmean(costs), 3), rounded[-1], rounded, recorded.evictions, recorded.nodes_launched)


def _mean_costs(changes: list[tuple[float, float]], start: float, end: float, steps: int) -> list[float]:
    """The mean $/h of each step, from the moments at which the cost changes and by how much."""
    moments, amounts = np.array(sorted([(0, 0), *changes, (end, 0)]), float).T
    paid = np.concatenate(([0], np.cumsum(np.cumsum(amounts)[:-1] * np.diff(moments))))
    means = np.diff(np.interp(np.linspace(start, end, steps + 1), moments, paid)) * steps / (end - start)
    return [max(0.0, float(mean)) for mean in means]
