"""`python -m benchmarks.binding [FILE ...]`: a burst in the simulator, with each value of `binding`.

All Deployments are created at second 0. Times are virtual, and the cost is that of the nodes that run once every pod is
bound. Each figure is the range over the seeds.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from benchmarks import catalogs, workloads
from benchmarks.running import parse, plan_inventory
from tidepack.manifests.files.catalog import read_catalog
from tidepack.simulation.reader import prepare
from tidepack.simulation.run import Simulation
from tidepack.simulation.scenario import Scenario, Timings
from tidepack.stages.settings import PipelineSettings
from tidepack_workers.logs import configure_logging
from tidepack_workers.tasks import tune_collector

TIMINGS = Timings(boot_seconds=30, scheduler_qps=50, controller_qps=50)
LONGEST_SECONDS = 1800


def burst(objects, catalog, binding, seed):
    """The second of the last bind, the mean wait, and the hourly cost."""
    wanted = sum(found["spec"]["replicas"] for found in objects if found["kind"] == "Deployment")
    scenario = prepare(Scenario(LONGEST_SECONDS, objects=tuple(objects), timings=TIMINGS), "burst").scenario
    simulation = Simulation(scenario, catalog, PipelineSettings(binding=binding), seed)
    clock, pods = simulation.clock, simulation.history.pods.values()
    try:
        while sum(pod.bound is not None and pod.ended is None for pod in pods) < wanted:
            if clock.elapsed > LONGEST_SECONDS:
                raise RuntimeError(f"Pods are still pending after {LONGEST_SECONDS} s, with seed {seed}.")
            clock.run(1)
        cost = sum(machine.price for machine in simulation.cluster.ec2.running.values())
        return clock.elapsed, fmean(pod.wait(clock.elapsed) for pod in pods), cost
    finally:
        clock.close()


def _range(values, places):
    return "-".join(dict.fromkeys(f"{value:.{places}f}" for value in (min(values), max(values))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="JSON Lists, instead of `services`")
    parser.add_argument("--pods", type=int, default=2000, help="of `services`")
    parser.add_argument("--catalog", metavar="CSV", help="instead of the generated one")
    parser.add_argument("--seeds", type=int, default=2, metavar="N", help="plays seeds 0 to N-1 (default: 2)")
    options = parser.parse_args()
    configure_logging("critical")
    tune_collector()
    catalog = read_catalog(options.catalog) if options.catalog else catalogs.broad()
    sources = {path.stem: json.loads(path.read_bytes())["items"] for path in options.files}
    print(f"{'workload':18}{'binding':11}{'all bound, s':>13}{'mean wait, s':>14}{'over, %':>12}")
    for name, objects in (sources or {"services": workloads.services(options.pods)}).items():
        bound = plan_inventory(parse(objects), catalog).lower_bound
        for binding in ("direct", "scheduler"):
            runs = [burst(objects, catalog, binding, seed) for seed in range(options.seeds)]
            ends, waits, costs = zip(*runs, strict=True)
            over = _range([100 * (cost / bound - 1) for cost in costs], 1)
            print(f"{name:18}{binding:11}{_range(ends, 0):>13}{_range(waits, 0):>14}{over:>12}", flush=True)


if __name__ == "__main__":
    main()
