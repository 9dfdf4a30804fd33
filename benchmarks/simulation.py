"""How long `tidepack simulate` takes for a day of a cluster, and how that grows with the number of pods.

python -m benchmarks.simulation [--hours 24] [PODS ...]
"""

import argparse
import math
import random
import resource
import sys
import time

from benchmarks import catalogs, workloads
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.reader import prepare
from tidepack.simulation.result import summarize
from tidepack.simulation.run import Simulation
from tidepack.simulation.scenario import Event, Scenario
from tidepack.stages.settings import PipelineSettings
from tidepack_workers.logs import configure_logging
from tidepack_workers.tasks import tune_collector

SCALING_SECONDS = 300


def day(pods, hours=24, seed=0):
    """Services that go from 40% of their pods to all and back.

    Each is rescaled every five minutes and rolled out once, and one in three has a PDB.
    """
    rng, seconds, objects, events = random.Random(seed), hours * 3600, [], []
    for made in workloads.services(pods, seed):
        objects.append(made)
        if made["kind"] != "Deployment":
            continue
        name, peak, shift = made["metadata"]["name"], made["spec"]["replicas"], rng.uniform(-0.03, 0.03)

        def replicas(moment, peak=peak, shift=shift):
            return max(round(peak * (0.7 - 0.3 * math.cos(2 * math.pi * (moment / seconds + shift)))), 1)

        made["spec"]["replicas"] = last = replicas(0)
        for moment in range(rng.randrange(SCALING_SECONDS), int(seconds), SCALING_SECONDS):
            if replicas(moment) != last:
                last = replicas(moment)
                events.append(Event(moment, scale=name, replicas=last))
        events.append(Event(rng.uniform(0, seconds), restart=name))
        if rng.random() < 1 / 3:
            spec = {"maxUnavailable": "25%", "selector": made["spec"]["selector"]}
            objects.append(
                {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}
            )
    return Scenario(seconds, 120, objects=tuple(objects), events=tuple(events))


def measure(pods, hours):
    started, catalog, settings = time.process_time(), catalogs.broad(), PipelineSettings()
    scenario = prepare(day(pods, hours), "day").scenario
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
