"""How long `tidepack simulate` takes for a day of a cluster, and how that grows with the number of pods.

python -m benchmarks.simulation [--hours 24] [PODS ...]
"""

import argparse
import resource
import sys
import time

from benchmarks import catalogs
from benchmarks.scenarios.kinds import day
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.reader import prepare
from tidepack.simulation.result import summarize
from tidepack.simulation.run import Simulation
from tidepack.stages.settings import PipelineSettings
from tidepack_workers.logs import configure_logging
from tidepack_workers.tasks import tune_collector


def measure(pods, hours):
    started, catalog, settings = time.process_time(), catalogs.broad(), PipelineSettings()
    scenario = prepare(day(0, pods, hours), "day").scenario
    bounds = lower_bounds(scenario, catalog, settings, lambda share: None)
    simulation = Simulation(scenario, catalog, settings)
    for hour in range(1, int(hours)):
        simulation.clock.run(3600)
        print(f"hour {hour}: {time.process_time() - started:.0f} CPU s", file=sys.stderr, flush=True)
    simulation.run()
    result = summarize(simulation, bounds)
    seconds, memory = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{pods:>7,} {hours:>5g} {len(scenario.events):>7,} {seconds:>7.1f} {memory:>5} {result.mean_cost:>8.2f}"
        f" {result.mean_bound:>8.2f} {result.nodes_launched:>6,} {result.evictions:>9,} {len(result.violations):>10}",
        flush=True,
    )
    simulation.clock.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pods", nargs="*", type=int, default=[200, 2000])
    parser.add_argument("--hours", type=float, default=24)
    arguments = parser.parse_args()
    configure_logging("critical")
    tune_collector()
    print("   pods hours  events   CPU s   MiB      $/h    bound  nodes evictions violations")
    for pods in arguments.pods:
        measure(pods, arguments.hours)


if __name__ == "__main__":
    main()
