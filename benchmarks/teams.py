"""How `tidepack plan` and `tidepack audit` grow with the number of teams that share a cluster.

python -m benchmarks.teams [INPUT ...] [--against GIT_REF|DIR] [--sizes N ...] [--catalog CSV]

Each figure is of the whole command, in a fresh process that may take at most --memory and --seconds. The exit code is
1 if this tree fails, or if its time grows much faster than an input.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import catalogs, shared_clusters
from benchmarks.scenarios.runs import ROOT, Product
from tidepack.manifests.files.catalog import write_catalog
from tidepack.model.base import InputError

MAX_GROWTH = 1.5  # of the time for each team, from the smallest size to the largest; it allows for a noisy machine


class Input(NamedTuple):
    command: str
    objects: Callable[[int], list]
    sizes: tuple[int, ...]


def _assorted_pools(teams):
    families = {kind.name.partition(".")[0] for kind in catalogs.broad().types}
    return shared_clusters.assorted_pools(teams, sorted(families))


INPUTS = {
    "weighted": Input("plan", shared_clusters.weighted_pools, (50, 500)),
    "tenants": Input("plan", shared_clusters.tenants, (50, 200)),
    "namespaces": Input("audit", shared_clusters.namespaces, (200, 2000)),
    "tainted": Input("plan", shared_clusters.tainted_pools, (50, 500)),
    "assorted": Input("plan", _assorted_pools, (150, 500)),
}


class Figures(NamedTuple):
    seconds: float
    mebibytes: float
    outcome: str  # empty if the command failed

    def __str__(self):
        return f"{self.seconds:8.1f}{self.mebibytes:7,.0f}  {self.outcome or 'failed':32}"


def _cap(options):
    resource.setrlimit(resource.RLIMIT_AS, (options.memory << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (options.seconds,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def measure(product, command, file, options):
    arguments = [command, "-f", file, "-o", "json", "--catalog", options.catalog]
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(
            [sys.executable, "-m", "tidepack_workers", *arguments],
            env=product.environment,
            stdout=output,
            stderr=subprocess.DEVNULL,
            preexec_fn=partial(_cap, options),
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    mebibytes = usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    outcome = _outcome(json.loads(text)) if text and child.returncode in (0, 1) else ""
    return Figures(usage.ru_utime + usage.ru_stime, mebibytes, outcome)


def _outcome(report):
    if "target" in report:
        cut_short = ", cut short" if report.get("reachable", {}).get("cutShort") else ""
        return f"${report['target']['hourlyCost']:,.2f}/h{cut_short}"
    return f"${report['hourlyCost']:,.2f}/h, {len(report['unschedulable']):,} pods left"


def run(name, products, options, file):
    """Prints a row for each size. Returns whether this tree, which is the first product, kept within the limits."""
    command, objects, sizes = INPUTS[name]
    ours = {}
    for size in sorted(options.sizes or sizes):
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects(size)}))
        figures = [measure(product, command, file, options) for product in products]
        print(f"{command + ' ' + name:17}{size:6,}{''.join(map(str, figures))}".rstrip(), flush=True)
        ours[size] = figures[0]
    each = [found.seconds / size for size, found in ours.items()]
    return all(found.outcome for found in ours.values()) and each[-1] <= MAX_GROWTH * each[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help=f"the default is all of {', '.join(INPUTS)}")
    add("--against", metavar="GIT_REF|DIR", help="also runs that version on the same files")
    add("--sizes", type=int, nargs="+", metavar="N", help="numbers of teams, in place of each input's own two")
    add("--catalog", metavar="CSV", help="the default is a generated one of 1,040 types")
    add("--memory", type=int, default=4096, metavar="MIB", help="of address space (default: 4096)")
    add("--seconds", type=int, default=120, metavar="N", help="of CPU (default: 120)")
    options = parser.parse_args()
    if unknown := [name for name in options.inputs if name not in INPUTS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(INPUTS)}")
    if min(options.sizes or [1]) < 1:
        parser.error("--sizes takes whole numbers above 0")
    with tempfile.TemporaryDirectory() as scratch:
        products = [Product(ROOT)]
        try:
            if options.against:
                products.append(Product.at(options.against, Path(scratch), simulator=False))
        except InputError as error:
            parser.error(str(error))
        if not options.catalog:
            options.catalog = Path(scratch) / "catalog.csv"
            options.catalog.write_text(write_catalog(catalogs.broad()))
        titles = (f"{'CPU s':>8}{'MiB':>7}  {name:32}" for name in ("this tree", options.against) if name)
        print(f"{'input':17}{'teams':>6}{''.join(titles)}".rstrip())
        file = Path(scratch) / "input.json"
        failed = [name for name in options.inputs or INPUTS if not run(name, products, options, file)]
    if failed:
        print(f"FAIL: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
