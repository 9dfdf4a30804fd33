"""`tidepack audit`."""

import gc
import time
from collections import defaultdict
from collections.abc import Iterator

from tidepack.manifests.common import Document
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import read_objects
from tidepack.manifests.foreign.inventory import read_any_inventory
from tidepack.model.base import counted
from tidepack.model.records import ONLY, Kind
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.audit import AuditReport, audit
from tidepack.reports.auditing.held_back import BlockerReport
from tidepack.reports.caveats import caveats
from tidepack.reports.plan import PlannedNode
from tidepack.state.cluster import ClusterState
from tidepack_workers.cli.billing_output import bill_line, print_commitments
from tidepack_workers.cli.output import HOURS_PER_MONTH, money, print_json, print_table, say, warn
from tidepack_workers.cli.pages import check_writable, write_page
from tidepack_workers.cli.plan import SAMPLE_NOTE, first_lines, first_names, print_nodes
from tidepack_workers.settings import Settings, load_settings

_MAX_BLOCKERS = 20  # on a terminal; the JSON has them all


def run(files: list[str], catalog_file: str | None, as_json: bool, max_seconds: float, html_file: str | None) -> None:
    if html_file:
        check_writable(html_file)
    gc.disable()  # reading frees little, so collecting garbage would only cost time
    settings, catalog = load_settings(), read_catalog(catalog_file)
    warnings = [] if catalog_file else [SAMPLE_NOTE]
    objects = read_objects(files) if files else _from_cluster(settings, warnings)
    inventory = read_any_inventory(objects, lenient=True)
    started = time.perf_counter()
    state = ClusterState([*inventory, (Kind.CATALOG, ONLY, catalog)])
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    gc.enable()  # each simulated move leaves its plans behind
    thresholds = Thresholds(*(getattr(settings, name) for name in Thresholds._fields))
    report = audit(
        state, Planner(settings), time.time(), thresholds, lambda: time.perf_counter() > started + max_seconds
    )
    report.scan_seconds = round(time.perf_counter() - started, 3)
    if not state.nodes:
        warnings.append("There are no Nodes to audit.")
    report.warnings = list(dict.fromkeys(warnings + report.warnings + caveats(state, time.time()) + inventory.warnings))
    if html_file:
        from tidepack.reports.audit_page import render_page

        write_page(html_file, render_page(report, time.time(), HOURS_PER_MONTH, sample_prices=not catalog_file))
    if as_json:
        print_json(report)
    else:
        _print(report)
    warn(first_lines([warning for warning in report.warnings if as_json or warning not in report.target.warnings]))


def _from_cluster(settings: Settings, warnings: list[str]) -> Iterator[tuple[str, Document]]:
    """Makes only list calls. If Karpenter and tidepack have a pool or class of the same name, tidepack's wins."""
    from tidepack_workers import wiring  # an audit of files need not load a client
    from tidepack_workers.cli.listing import foreign_pools, own_objects

    client = wiring.kube_client(settings)
    yield from foreign_pools(client)
    yield from own_objects(client, warnings, node_claims=False)


def _print(report: AuditReport) -> None:
    _print_costs(report)
    say()
    if report.billing:
        print_commitments(report.billing.current)
    _print_blockers(report.blockers)
    moves = ((move.summary, first_names(move.remove), f"{move.hourly_saving:,.2f}") for move in report.moves)
    print_table(("first moves, each on its own", "nodes", "saves $/h "), moves)
    if report.target.nodes:
        say("The full repack, which ignores consolidation policies, budgets and thresholds:", "bold")
    print_nodes([node for node in report.target.nodes if isinstance(node, PlannedNode)])
    blocked = defaultdict(list)
    for entry in report.blocked:
        blocked[entry.reason].append(entry.node)
    print_table(("stays", "because"), ((first_names(nodes), reason) for reason, nodes in blocked.items()))
    for warning in report.target.warnings:
        say(f"warning: {warning}")


def _print_costs(report: AuditReport) -> None:
    def figure(cost: float, nodes: int) -> str:
        change = cost / report.current_cost - 1 if report.current_cost else 0
        compared = f", {abs(change):.0%} {'less' if change < 0 else 'more'}" if change else ""
        return f"{money(cost)} on {counted(nodes, 'node')}{compared}"

    reachable = report.reachable
    way = f"after {counted(reachable.moves, 'move')} and {counted(reachable.evictions, 'eviction')}"
    if reachable.cut_short:
        way += " (cut short: it may go lower)"
    say(f"Now:                  {figure(report.current_cost, report.nodes)}")
    say(f"With these settings:  {figure(report.reachable_cost, reachable.nodes)}, {way}", "bold")
    say(f"Full repack:          {figure(report.achievable_cost, len(report.target.nodes))}")
    say(f"Lower bound:          {money(report.lower_bound)}")
    if report.billing:
        say(f"Billed now:           {bill_line(report.billing.current)}")
        say(f"Billed afterwards:    {bill_line(report.billing.reachable)}", "bold")
    say(f"Simulated the removal of {counted(report.nodes_scanned, 'node')} in {report.scan_seconds} s.")


def _print_blockers(blockers: list[BlockerReport]) -> None:
    rows = [
        (
            f"{'about ' if blocker.estimated else ''}{blocker.hourly_saving:,.3f}",
            blocker.cause + "".join(f"; also, {other}" for other in blocker.together_with),
            first_names(blocker.nodes),
            blocker.change,
        )
        for blocker in blockers[:_MAX_BLOCKERS]
    ]
    if len(blockers) > _MAX_BLOCKERS:
        rows.append(("", f"… and {len(blockers) - _MAX_BLOCKERS:,} more; -o json lists them all.", "", ""))
    print_table(("holds back $/h ", "blocker", "nodes", "to free it"), rows)
