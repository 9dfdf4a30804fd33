"""`python -m benchmarks.sweep`: one Deployment at a time, against the reference packer and the true optimum.

The grid is cpu in steps of 100m to 10 CPUs, memory in steps of 64Mi to 8Gi, and 1 to 90 pods. The tests run a small
sample of it.
"""

import argparse
import math
import random
import sys
from statistics import fmean
from typing import NamedTuple

from benchmarks import catalogs, workloads
from benchmarks.running import parse, plan_inventory
from tests.planning.packing import reference
from tests.planning.packing.exhaustive import optimum_of_equals
from tidepack.model.policy import Policy
from tidepack.planning.planner import Planner
from tidepack.planning.rounds import NODE_TIE_BREAK

CPUS, MEMORIES, COUNTS = range(100, 10_001, 100), range(64, 8193, 64), range(1, 91)
POINTS = len(CPUS) * len(MEMORIES) * len(COUNTS)


class Point(NamedTuple):
    millicores: int
    mebibytes: int
    pods: int


class Result(NamedTuple):
    point: Point
    placed: int
    saving: float  # as a part of the reference's cost
    faults: list[str]


def sample(points, seed=0):
    for number in random.Random(seed).sample(range(POINTS), points):
        rest, count = divmod(number, len(COUNTS))
        cpu, memory = divmod(rest, len(MEMORIES))
        yield Point(CPUS[cpu], MEMORIES[memory], COUNTS[count])


def sweep(points, catalog):
    planner, offers = Planner(Policy()), reference.read_offers(workloads.base(), catalog)
    offers = list({offer.name: offer for offer in offers}.values())  # one zone is as good as another here
    for point in points:
        cpu, memory = f"{point.millicores}m", f"{point.mebibytes}Mi"
        objects = [*workloads.base(), workloads.deployment("app", point.pods, cpu, memory)]
        plan, pods = plan_inventory(parse(objects), catalog, planner), reference.read_pods(objects)
        plain = reference.first_fit(offers, pods)
        placed, dear = sorted(pod.name for node in plan.nodes for pod in node.pods), reference.cost(plain)
        checks = {"other pods placed": placed == sorted(pod.name for node in plain for pod in node.pods)}
        if plain:
            objective = plan.cost + NODE_TIE_BREAK * len(plan.nodes)
            checks |= {
                "dearer than the reference": plan.cost <= dear + 1e-9,
                "a shortcut lost the optimum": math.isclose(objective, optimum_of_equals(offers, pods, NODE_TIE_BREAK)),
                "the bound is above the optimum": plan.lower_bound <= optimum_of_equals(offers, pods) + 1e-9,
            }
        saving = 1 - plan.cost / dear if plain else 0
        yield Result(point, len(placed), saving, [fault for fault, passed in checks.items() if not passed])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=20_000, help=f"how many of the grid's {POINTS:,} to take")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 1 <= options.points <= POINTS:
        parser.error(f"--points must be from 1 to {POINTS}")
    savings, faulty = [], 0
    for result in sweep(sample(options.points, options.seed), catalogs.broad(options.seed)):
        savings.append(result.saving)
        if result.faults:
            faulty += 1
            print(f"{result.point}: {'; '.join(result.faults)}")
    print(
        f"{len(savings):,} points, {faulty:,} with a fault. Cheaper than the reference on "
        f"{sum(saving > 1e-9 for saving in savings):,}, by {fmean(savings):.1%} on average over all."
    )
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main())
