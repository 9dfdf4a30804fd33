"""`tidepack audit`."""

import gc
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.manifests.common import Document
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import read_objects
from tidepack.manifests.files.inventory import read_inventory
from tidepack.manifests.kinds import KARPENTER, KARPENTER_AWS, RESOURCES, api_path
from tidepack.model.base import counted
from tidepack.model.records import ONLY, TEMPLATE_KINDS, Kind
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.ports.errors import RefusedError
from tidepack.reports.audit import AuditReport, audit
from tidepack.reports.plan import PlannedNode
from tidepack.state.cluster import ClusterState
from tidepack_workers import wiring
from tidepack_workers.cli.output import money, print_json, print_table, say, warn
from tidepack_workers.cli.plan import SAMPLE_NOTE, print_nodes
from tidepack_workers.settings import load_settings


def run(files: list[str], catalog_file: str | None, as_json: bool) -> None:
    gc.disable()  # the process is short and frees little, so collecting garbage would only cost time
    settings, catalog = load_settings(), read_catalog(catalog_file)
    inventory = read_inventory(
        read_objects(files) if files else _from_cluster(wiring.kube_client(settings)), lenient=True
    )
    started = time.perf_counter()
    state = ClusterState([*inventory, (Kind.CATALOG, ONLY, catalog)])
    report = audit(state, Planner(settings), time.time(), Thresholds(settings.min_saving, settings.min_saving_per_hour))
    report.scan_seconds = round(time.perf_counter() - started, 3)
    warnings = [] if catalog_file else [SAMPLE_NOTE]
    if not state.nodes:
        warnings.append("There are no Nodes to audit.")
    report.warnings = list(dict.fromkeys(warnings + inventory.warnings + report.warnings))
    if as_json:
        print_json(report)
    else:
        _print(report)
    warn(report.warnings)


def _from_cluster(client: Client) -> Iterator[tuple[str, Document]]:
    """Makes only list calls. If Karpenter and tidepack have a pool or class of the same name, tidepack's wins."""
    wanted = [(KARPENTER, "nodepools", "NodePool"), (KARPENTER_AWS, "ec2nodeclasses", "EC2NodeClass")]
    skipped = (Kind.NODE_CLAIM, Kind.PAUSE, Kind.KARPENTER_POOL)
    wanted += [(r.api_version, r.plural, r.name) for kind, r in RESOURCES.items() if kind not in skipped]
    for api_version, plural, kind in wanted:
        with suppress(NotFoundError, *([RefusedError] if kind in TEMPLATE_KINDS else [])):
            for item in client.items(api_path(api_version, plural)):
                document = msgspec.json.decode(item)
                document["metadata"].pop("managedFields", None)
                yield "the cluster", document | {"apiVersion": api_version, "kind": kind}


def _print(report: AuditReport) -> None:
    current, achievable = report.current_cost, report.achievable_cost
    say(f"Now:          {money(current)} on {counted(report.nodes, 'node')}")
    saved = f", {1 - achievable / current:.0%} less" if achievable < current else ""
    say(f"Repacked:     {money(achievable)} on {counted(len(report.target.nodes), 'node')}{saved}", "bold")
    say(f"Lower bound:  {money(report.lower_bound)}")
    say(f"Simulated the removal of {counted(report.nodes_scanned, 'node')} in {report.scan_seconds} s.")
    say()
    print_nodes([node for node in report.target.nodes if isinstance(node, PlannedNode)])
    moves = ((move.summary, _first_names(move.remove), f"{move.hourly_saving:,.2f}") for move in report.moves)
    print_table(("first moves, each on its own", "nodes", "saves $/h "), moves)
    blocked = defaultdict(list)
    for entry in report.blocked:
        blocked[entry.reason].append(entry.node)
    print_table(("stays", "because"), ((_first_names(nodes), reason) for reason, nodes in blocked.items()))


def _first_names(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
