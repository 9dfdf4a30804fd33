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
from tidepack.model.records import ONLY, Kind
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.audit import audit
from tidepack.reports.plan import Json
from tidepack.state.cluster import ClusterState
from tidepack_workers import wiring
from tidepack_workers.cli.output import money, print_json, print_table, say, warn
from tidepack_workers.cli.plan import SAMPLE_NOTE, print_nodes
from tidepack_workers.settings import load_settings


def run(files: list[str], catalog_file: str | None, as_json: bool) -> None:
    gc.disable()  # a short process that frees little
    settings, catalog = load_settings(), read_catalog(catalog_file)
    inventory = read_inventory(
        read_objects(files) if files else _from_cluster(wiring.kube_client(settings)), lenient=True
    )
    started = time.perf_counter()
    state = ClusterState([*inventory, (Kind.CATALOG, ONLY, catalog)])
    report = audit(state, Planner(settings), time.time(), Thresholds(settings.min_saving, settings.min_saving_per_hour))
    report["scanSeconds"] = round(time.perf_counter() - started, 3)
    notes = [SAMPLE_NOTE] * (not catalog_file) + ["There are no Nodes to audit."] * (not state.nodes)
    report["warnings"] = list(dict.fromkeys(notes + inventory.warnings + report["warnings"]))
    (print_json if as_json else _print)(report)
    warn(report["warnings"])


def _from_cluster(client: Client) -> Iterator[tuple[str, Document]]:
    """Only lists. Where both have a pool or class of one name, ours comes later and counts."""
    wanted = [(KARPENTER, "nodepools", "NodePool"), (KARPENTER_AWS, "ec2nodeclasses", "EC2NodeClass")]
    skipped = (Kind.NODE_CLAIM, Kind.PAUSE, Kind.KARPENTER_POOL)
    wanted += [(r.api_version, r.plural, r.name) for kind, r in RESOURCES.items() if kind not in skipped]
    for api_version, plural, kind in wanted:
        with suppress(NotFoundError):
            for item in client.items(api_path(api_version, plural)):
                document = msgspec.json.decode(item)
                document["metadata"].pop("managedFields", None)
                yield "the cluster", document | {"apiVersion": api_version, "kind": kind}


def _print(report: Json) -> None:
    now, achievable = report["currentCost"], report["achievableCost"]
    say(f"Now:          {money(now)} on {counted(report['nodes'], 'node')}")
    saved = f", {1 - achievable / now:.0%} less" if achievable < now else ""
    say(f"Repacked:     {money(achievable)} on {counted(len(report['target']['nodes']), 'node')}{saved}", "bold")
    say(f"Lower bound:  {money(report['lowerBound'])}")
    say(f"Simulated the removal of {counted(report['nodesScanned'], 'node')} in {report['scanSeconds']} s.")
    say()
    print_nodes([node for node in report["target"]["nodes"] if not node.get("kept")])
    moves = ((move["summary"], _few(move["remove"]), f"{move['hourlySaving']:,.2f}") for move in report["moves"])
    print_table(("first moves, each on its own", "nodes", "saves $/h "), moves)
    blocked = defaultdict(list)
    for entry in report["blocked"]:
        blocked[entry["reason"]].append(entry["node"])
    print_table(("stays", "because"), ((_few(nodes), reason) for reason, nodes in blocked.items()))


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
