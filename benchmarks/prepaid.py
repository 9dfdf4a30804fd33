"""`python -m benchmarks.prepaid`: the billed cost over its bound, and the time, with a third of the cost paid for.

Time is the median CPU time from parsed manifests to a plan with its bounds, the catalog's compilation included. Each
run is compared with a plain one straight after it, since a busy machine's speed varies.
The exit code is 1 if a plan is more than 2% over its bound, or takes more than twice the time.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks import catalogs, workloads
from benchmarks.running import parse
from tidepack.manifests.files.catalog import read_catalog
from tidepack.model.capacity_reservations import CapacityReservation
from tidepack.model.commitments import Commitment
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState

MAX_GAP, MAX_TIME_RATIO = 0.02, 2
_SHARE = 0.72  # of the list price, which a Savings Plan charges


def measure(inventory, catalog, **paid):
    started = time.process_time()
    state = ClusterState([*inventory, (Kind.CATALOG, ONLY, catalog)])
    pods = [pod for pod in state.pods.values() if pod.pending]
    made = plan(Planner(Policy()).prepare(replace(state.snapshot(), **paid), pods), PlanRequest(pods), relax=True)
    if made.refused or made.solver_failed:
        raise RuntimeError(made.refused[0].reason if made.refused else "the solver failed")
    return made, time.process_time() - started


def cases(plain, seed):
    """Each pays for a third of the plain plan's cost. Most name types that this plan does not buy."""
    rng, third, offerings = random.Random(seed), plain.cost / 3, plain.nodes[0].offerings
    chosen = {node.types[0] for node in plain.nodes}
    offered = {offerings.type_of(row).name: offerings.type_of(row) for row in range(len(offerings.type))}
    usual = [t for t in offered.values() if 8 <= t.vcpus <= 16 and 2 <= t.memory_mib / 1024 / t.vcpus <= 4]
    others = rng.sample(sorted((t for t in usual if t.name not in chosen), key=lambda t: t.on_demand_price)[:20], 3)
    counts = [(kind, max(round(third / 3 / kind.on_demand_price), 1)) for kind in others]
    by_family = {name.partition(".")[0]: rng.uniform(0.65, 0.8) for name in offered}
    amount, family = third * _SHARE, others[0].name.partition(".")[0]
    spent = Counter()
    for node in plain.nodes:
        spent[node.types[0].partition(".")[0]] += node.price

    def savings_plan(shares, part=1, order=3):
        return Commitment(f"plan-{order}", amount * part, amount * part, price_shares=shares, order=order)

    instances = [Commitment(t.name, n * t.on_demand_price * _SHARE, n, {t.name: 1}, order=1) for t, n in counts]
    reservations = [
        CapacityReservation(f"cr-{number}", t.name, t.zones[number % len(t.zones)], n, ("default",))
        for number, (t, n) in enumerate(counts)
    ]
    yield "compute plan, one rate", {"commitments": [savings_plan({"*": _SHARE})]}
    yield "compute plan, rates by family", {"commitments": [savings_plan(by_family)]}
    yield "instance plan, a family it buys", {"commitments": [savings_plan({spent.most_common(1)[0][0]: _SHARE})]}
    yield "instance plan, another family", {"commitments": [savings_plan({family: _SHARE})]}
    yield "Reserved Instances of 3 types", {"commitments": instances}
    yield "3 capacity reservations", {"capacity_reservations": reservations}
    mixed = [instances[1], savings_plan(by_family, 1 / 3)]
    yield "one of each", {"commitments": mixed, "capacity_reservations": reservations[2:]}


def allowing_reserved(objects):
    for found in objects:
        for rule in found["spec"]["template"]["spec"]["requirements"] if found["kind"] == "NodePool" else ():
            if rule["key"] == "karpenter.sh/capacity-type":
                rule["values"] = [*rule["values"], "reserved"]
    return objects


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the workload, the catalog and what is paid for")
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workload", type=Path, metavar="FILE", help="a JSON List of manifests, instead of `services`")
    parser.add_argument("--catalog", metavar="FILE", help="instead of the generated one")
    options = parser.parse_args()
    if options.workload:
        objects = json.loads(options.workload.read_text())["items"]
    else:
        objects = workloads.services(options.pods, options.seed)
    catalog = read_catalog(options.catalog) if options.catalog else catalogs.broad(options.seed)
    inventory = list(parse(allowing_reserved(objects)))
    plain, _ = measure(inventory, catalog)
    print(f"{'paid for':34}{'billed $/h':>11}{'bound':>8}{'over':>8}{'seconds':>9}{'times':>7}")
    passed = True
    for name, paid in (("nothing", {}), *cases(plain, options.seed)):
        runs = [(*measure(inventory, catalog, **paid), measure(inventory, catalog)[1]) for _ in range(options.runs)]
        made, seconds = runs[0][0], median(own for _, own, _ in runs)
        gap, ratio = made.billed_cost / made.billed_bound - 1, median(own / without for _, own, without in runs)
        passed &= gap <= MAX_GAP and ratio <= MAX_TIME_RATIO
        print(f"{name:34}{made.billed_cost:11.2f}{made.billed_bound:8.2f}{gap:8.2%}{seconds:9.2f}{ratio:7.2f}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
