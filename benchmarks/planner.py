"""`python -m benchmarks.planner`: cost over the bound, time and peak memory, beside the reference packer.

Each figure comes from a fresh process. Time is CPU time from parsed manifests to a plan with its bound, the catalog's
compilation included. Peak memory is the whole process's, with the manifests and the interpreter.
"""

import argparse
import gc
import json
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks import catalogs, workloads
from benchmarks.running import parse, plan_inventory
from tests.planning.packing import reference

SMALL, LARGE = 20_000, 200_000
MAX_TIME_RATIO, MAX_MEBIBYTES = 12, {SMALL: 300, LARGE: 1024}


class Case(NamedTuple):
    workload: str
    pods: int
    spot: bool = False

    def __str__(self):
        return f"{self.workload} {self.pods:,}" + " on spot" * self.spot


class Figures(NamedTuple):
    cost: float
    bound: float
    nodes: int
    seconds: float
    mebibytes: float


CASES = (
    *(Case("services", pods) for pods in (50, 300, 2000, SMALL)),
    Case("services", 2000, spot=True),
    Case("entangled", 2000),
    *(Case("jobs", pods) for pods in (2000, SMALL)),
    Case("training", 2000),
)


def _inputs(case, seed):
    objects = getattr(workloads, case.workload)(case.pods, seed)
    return workloads.on_spot(objects) if case.spot else objects, catalogs.broad(seed, spot=case.spot)


def _drain(objects):
    """Lets go of each manifest once it is read, as a watch does."""
    objects.reverse()
    while objects:
        yield objects.pop()


def _measure_planner(case, seed):
    objects, catalog = _inputs(case, seed)
    inventory = parse(_drain(objects))
    started = time.process_time()
    plan = plan_inventory(inventory, catalog)
    seconds = time.process_time() - started
    if plan.refused or plan.solver_failed:
        raise RuntimeError(f"{case}: {plan.refused[0].reason if plan.refused else 'the solver failed'}")
    return Figures(plan.cost, plan.lower_bound, len(plan.nodes), seconds, _peak_mebibytes())


def _measure_reference(case, seed):
    objects, catalog = _inputs(case, seed)
    pods = reference.read_pods(objects)
    started = time.process_time()
    nodes = reference.first_fit(reference.read_offers(objects, catalog), pods)
    return Figures(reference.cost(nodes), 0, len(nodes), time.process_time() - started, _peak_mebibytes())


def _peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def _afresh(measure, case, seed):
    """The collector is off, as in `tidepack plan`."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=gc.disable) as pool:
        return pool.submit(measure, case, seed).result()


def compare(seed):
    """Prints the table, and returns each workload's percent over the bound."""
    print(f"{'':33}{'tidepack':^34}{'first-fit decreasing':^34}".rstrip())
    print(f"{'workload':23}{'bound $/h':>10}" + f"{'over':>10}{'nodes':>7}{'seconds':>9}{'MiB':>8}" * 2)
    gaps = {}
    for case in CASES:
        ours = _afresh(_measure_planner, case, seed)
        both = {"tidepack": ours, "first-fit decreasing": _afresh(_measure_reference, case, seed)}
        over = gaps[str(case)] = {name: round(100 * (run.cost / ours.bound - 1), 2) for name, run in both.items()}
        cells = (
            f"{over[name]:9.2f}%{run.nodes:7,}{run.seconds:9.2f}{run.mebibytes:8.0f}" for name, run in both.items()
        )
        print(f"{case!s:23}{ours.bound:10,.2f}{''.join(cells)}", flush=True)
    return gaps


def scale(workload, seed):
    """Prints how time and memory grow, and returns whether they stay within the limits."""
    runs = {pods: _afresh(_measure_planner, Case(workload, pods), seed) for pods in (SMALL, LARGE)}
    ratio = runs[LARGE].seconds / runs[SMALL].seconds
    checks = {
        f"{pods:,} pods in {run.seconds:.2f} s, {run.cost / run.bound - 1:.2%} over the bound, "
        f"{run.mebibytes:.0f} MiB (limit {MAX_MEBIBYTES[pods]:,})": run.mebibytes < MAX_MEBIBYTES[pods]
        for pods, run in runs.items()
    }
    checks[f"time ratio {ratio:.1f} (limit {MAX_TIME_RATIO})"] = ratio <= MAX_TIME_RATIO
    for text, passed in checks.items():
        print(f"{'ok  ' if passed else 'FAIL'} {workload}: {text}", flush=True)
    return all(checks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the workloads and the catalog")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the gaps there, for benchmarks.chart")
    options = parser.parse_args()
    print(f"Seed {options.seed}, {len(catalogs.broad(options.seed).types):,} instance types in three zones.\n")
    gaps = compare(options.seed)
    if options.json:
        options.json.write_text(json.dumps(gaps, indent=2) + "\n")
    print()
    passed = [scale(workload, options.seed) for workload in ("services", "jobs")]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
