"""`python -m benchmarks.e2e [PART...]`: the running pipeline. docs/performance.md explains each figure."""

import argparse

from benchmarks.e2e import control_plane, large, simulated, watcher, workers

BINDINGS = ["direct", "scheduler"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*")
parser.add_argument("--workload", help="for `burst`: a List of manifests")
parser.add_argument("--catalog", help="for `burst`: the types and prices that the EC2 double offers")
parser.add_argument("--binding", choices=BINDINGS, help="for `burst`: only this mode")
parser.add_argument("--pods", type=int, default=20_000, help="for `large`")
parser.add_argument("--against", metavar="REV", help="for `large`: a commit to measure in the same run")
parser.add_argument("--batches", type=int, help="for `workers` and `many-workers`: the backlog")
parser.add_argument("--workers", type=int, default=16, help="for `many-workers`")
parser.add_argument("--runs", type=int, default=3)
arguments = parser.parse_args()
bindings = [arguments.binding] if arguments.binding else BINDINGS
PARTS = {
    "burst": lambda: control_plane.burst(arguments.workload, arguments.catalog, bindings, arguments.runs),
    "first-fleet": control_plane.first_fleet,
    "many-nodes": control_plane.many_nodes,
    "large": lambda: large.compare(arguments.pods, arguments.against),
    "rounds": simulated.rounds,
    "watcher": watcher.intake,
    "workers": lambda: workers.scaling(arguments.batches),
    "many-workers": lambda: workers.many(arguments.workers, arguments.batches),
}
if unknown := set(arguments.parts) - PARTS.keys():
    parser.error(f"no part {min(unknown)}; they are {', '.join(PARTS)}")
for name in arguments.parts or PARTS:
    print(name, flush=True)
    PARTS[name]()
