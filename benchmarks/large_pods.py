"""`python -m benchmarks.large_pods`: the planner's weakest case, pods that all differ and each fill most of a node."""

import argparse
import random
import time

from benchmarks import catalogs, workloads
from benchmarks.running import parse, plan_inventory


def large_pods(count, seed):
    """Bare pods of 5 to 15 CPUs, for a pool whose largest type has 16."""
    rng, objects = random.Random(seed), workloads.base()
    at_most_16 = workloads.requirement("karpenter.k8s.aws/instance-cpu", "17", operator="Lt")
    objects[0]["spec"]["template"]["spec"]["requirements"].append(at_most_16)
    sizes = ((f"{rng.randrange(5000, 15000)}m", f"{rng.randrange(8192, 57344)}Mi") for _ in range(count))
    return objects + [workloads.pod(f"large-{number}", *size) for number, size in enumerate(sizes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the workload and the catalog")
    options = parser.parse_args()
    inventory, catalog = parse(large_pods(options.pods, options.seed)), catalogs.broad(options.seed)
    started = time.process_time()
    plan = plan_inventory(inventory, catalog)
    seconds = time.process_time() - started
    if plan.refused:
        raise RuntimeError(plan.refused[0].reason)
    over = plan.cost / plan.lower_bound - 1
    print(f"{options.pods:,} pods on {len(plan.nodes):,} nodes: {over:.1%} over the bound, in {seconds:.2f} CPU s")


if __name__ == "__main__":
    main()
