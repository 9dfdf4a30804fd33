"""`tidepack plan`."""

import time
from collections import defaultdict
from statistics import fmean

from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import read_objects
from tidepack.manifests.foreign.inventory import read_any_inventory
from tidepack.model.base import InputError, counted
from tidepack.model.records import ONLY, Kind
from tidepack.planning.gangs import plan_with_gangs
from tidepack.planning.headroom.chunks import hidden_from_pods, served_chunks
from tidepack.planning.plan import over_bound
from tidepack.planning.planner import Planner
from tidepack.reports.caveats import caveats
from tidepack.reports.costly_rules import costly_rules
from tidepack.reports.gangs import gang_warnings
from tidepack.reports.plan import PlannedNode, PlanReport, add_billing, describe_plan
from tidepack.reports.static_pools import StaticNodes
from tidepack.state.cluster import ClusterState
from tidepack_workers.cli.billing_output import bill_line, print_commitments
from tidepack_workers.cli.output import HOURS_PER_MONTH, money, print_json, print_table, say, warn
from tidepack_workers.settings import load_settings

SAMPLE_NOTE = (
    "Prices are from the built-in sample catalog (130 types, us-east-1, on demand, July 2026). "
    "For your own, pass --catalog with the output of `tidepack catalog`."
)
_MAX_LINES = 30  # of each kind of message on a terminal; the JSON has them all


def run(files: list[str], catalog_file: str | None, as_json: bool, max_replicas: bool = False) -> int:
    if not files:
        raise InputError("name the manifests with -f FILE, -f FOLDER or -f -")
    settings = load_settings()
    catalog, inventory = read_catalog(catalog_file), read_any_inventory(read_objects(files), max_replicas=max_replicas)
    started, now = time.perf_counter(), time.time()
    state = ClusterState([*inventory, (Kind.CATALOG, ONLY, catalog)])
    pods = [pod for same in state.pending.values() for pod in same.values()]
    pods += hidden_from_pods(served_chunks(state, settings))
    planner = Planner(settings)
    static = StaticNodes(state, planner)
    context = planner.prepare(state.snapshot(now), pods)
    result = plan_with_gangs(context, state, pods)
    seconds = time.perf_counter() - started

    costly = list(costly_rules(context, result))
    static.add_to(result)
    report = describe_plan(result)
    add_billing(report, result, state, now)
    warnings = [] if catalog_file else [SAMPLE_NOTE]
    warnings += [*costly, *static.warnings, *caveats(state, now), *inventory.warnings]
    warnings += gang_warnings(state)
    if growing := inventory.room_to_grow:
        pods_added, workloads = counted(sum(growing.values()), "pod"), counted(len(growing), "workload")
        warnings.append(f"Autoscalers may add {pods_added} to {workloads}; --max-replicas plans those too.")
    if gated := sum(pod.gated for pod in state.pods.values()):
        warnings.append(f"Scheduling gates hold back {counted(gated, 'pod')}, which got no node.")
    report.warnings = list(dict.fromkeys(warnings + report.warnings))
    report.plan_seconds, report.sample_catalog = round(seconds, 4), not catalog_file
    report.incomplete = inventory.incomplete
    if as_json:
        print_json(report)
    else:
        _print(report)
    warn(first_lines(report.warnings))
    return 1 if result.refused else 0


def print_nodes(nodes: list[PlannedNode]) -> None:
    """One row for each pool, instance type and capacity type, the costliest first."""
    groups: dict[tuple[str, str, str], list[PlannedNode]] = defaultdict(list)
    for node in nodes:
        groups[node.node_pool, node.instance_type, node.capacity_type].append(node)
    rows = []
    for key, group in sorted(groups.items(), key=lambda item: -sum(node.hourly_price for node in item[1])):
        cost, pods = sum(node.hourly_price for node in group), sum(len(node.pods) for node in group)
        utilization = (f"{fmean(node.utilization[resource] for node in group):.0%}" for resource in ("cpu", "memory"))
        rows.append((*key, len(group), pods, *utilization, f"{cost:,.3f}", f"{cost * HOURS_PER_MONTH:,.0f}"))
    print_table(("pool", "type", "capacity", "nodes ", "pods ", "cpu ", "memory ", "$/h ", "$/month "), rows)


def _print(report: PlanReport[PlannedNode]) -> None:
    print_nodes(report.nodes)
    if report.billing:
        print_commitments(report.billing)
    on_new = sum(len(node.pods) for node in report.nodes)
    on_existing = sum(len(node.pods) for node in report.existing)
    cost, bound = report.hourly_cost, report.lower_bound
    summary = f"{counted(on_new, 'pod')} on {counted(len(report.nodes), 'new node')}: {money(cost)}"
    by_list_price = not (report.billing and report.billing.commitments)  # or its bound is not what the plan aims at
    say(summary + (f", {over_bound(cost, bound)} of ${bound:,.2f}/h." if on_new and by_list_price else "."), "bold")
    if report.billing:
        say(f"Billed: {bill_line(report.billing)}.", "bold")
        if report.billing.commitments:
            say(f"The new nodes add {money(report.billing.uncovered_cost)} to what is committed.")
        if report.billed_bound:
            say(f"No plan for their pods adds less than {money(report.billed_bound)}.")
    if report.hourly_credit_cost:
        say(f"Burstable nodes add {money(report.hourly_credit_cost)} in CPU credits if their pods use their requests.")
    if report.incomplete:
        say(f"The total is incomplete: it lacks the pods of {first_names(report.incomplete)}.", "bold")
    if on_existing:
        say(f"{counted(on_existing, 'pod')} on {counted(len(report.existing), 'existing node')}.")
    _print_grouped("Relaxed", [(entry.pod, "dropped " + "; ".join(entry.dropped)) for entry in report.relaxed])
    _print_grouped("Unschedulable", [(entry.pod, entry.reason) for entry in report.unschedulable])


def _print_grouped(title: str, entries: list[tuple[str, str]]) -> None:
    by_text: dict[str, list[str]] = defaultdict(list)
    for pod, text in entries:
        by_text[text].append(pod)
    if entries:
        say()
        say(f"{title}: {counted(len(entries), 'pod')}", "bold")
    lines = [
        f"{pods[0]}{f' and {len(pods) - 1:,} more' if len(pods) > 1 else ''}: {text}" for text, pods in by_text.items()
    ]
    for line in first_lines(lines):
        say(f"  {line}")


def first_names(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def first_lines(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_LINES:
        return lines
    return [*lines[:_MAX_LINES], f"… and {len(lines) - _MAX_LINES:,} more; -o json lists them all."]
