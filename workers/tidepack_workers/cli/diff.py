"""`tidepack diff`."""

import time

from tidepack.adapters.aws import custom
from tidepack.manifests.common import at
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import read_objects
from tidepack.model.base import InputError
from tidepack.reports.auditing.projection import OutOfTime
from tidepack.reports.diff import DiffReport, diff
from tidepack.reports.diffing.edits import read_proposal
from tidepack.reports.diffing.running import read_running_cluster
from tidepack_workers import wiring
from tidepack_workers.cli.diff_output import as_markdown, print_tables
from tidepack_workers.cli.listing import own_objects
from tidepack_workers.cli.output import print_json, warn
from tidepack_workers.cli.plan import SAMPLE_NOTE, first_lines
from tidepack_workers.settings import load_settings


def run(files: list[str], dumps: list[str], catalog_file: str | None, output: str, max_seconds: float) -> int:
    report = _report(files, dumps, catalog_file, max_seconds)
    if output == "json":
        print_json(report)
    elif output == "markdown":
        print(as_markdown(report), end="")
    else:
        print_tables(report)
    warn(first_lines(report.warnings))
    return int(report.changed)


def _report(files: list[str], dumps: list[str], catalog_file: str | None, max_seconds: float) -> DiffReport:
    def timer() -> OutOfTime:
        end = time.perf_counter() + max_seconds
        return lambda: time.perf_counter() > end

    if not files:
        raise InputError("name the pools and node classes with -f FILE, -f FOLDER or -f -")
    if "-" in files and "-" in dumps:
        raise InputError("only one of -f and --dump can be standard input")
    settings, catalog, warnings = load_settings(), read_catalog(catalog_file), list[str]()
    proposal = read_proposal(read_objects(files), warnings)
    for (kind, name), document in proposal.items():
        if kind == "EC2NodeClass":
            with at(f"{kind} {name}"):
                custom.check(read_node_class(document).spec)
    objects = read_objects(dumps) if dumps else own_objects(wiring.kube_client(settings), warnings, node_claims=True)
    cluster = read_running_cluster(objects, catalog, is_dump=bool(dumps))
    report = diff(cluster, proposal, settings, time.time(), timer)
    warnings += [SAMPLE_NOTE] if report.changed and not catalog_file else []
    report.warnings = list(dict.fromkeys(warnings + report.warnings))
    return report
