"""`python -m benchmarks.headroom FILE`: a scenario as it is, and with a CapacityBuffer on each of its Deployments."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec.structs import replace

from benchmarks.scenarios.runs import ROOT, Product, stage
from tidepack.simulation.reader import read_scenario

FIGURES = ("meanWaitSeconds", "p99WaitSeconds", "meanCost", "evictions", "nodesLaunched")


def with_buffers(scenario, percentage):
    buffers = (
        {
            "apiVersion": "tidepack.dev/v1",
            "kind": "CapacityBuffer",
            "metadata": {"name": found["metadata"]["name"], "namespace": found["metadata"].get("namespace", "default")},
            "spec": {
                "scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": found["metadata"]["name"]},
                "percentage": percentage,
            },
        }
        for found in scenario.objects
        if found["kind"] == "Deployment"
    )
    return replace(scenario, objects=(*scenario.objects, *buffers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("--percentage", type=int, default=10, help="of each Deployment's replicas (default: 10)")
    parser.add_argument("--catalog", metavar="CSV")
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps the results, as benchmarks.scenarios does")
    options = parser.parse_args()
    product, means = Product(ROOT), []
    with tempfile.TemporaryDirectory() as scratch:
        (cache := options.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        buffered, scenario = Path(scratch) / "buffered.json", read_scenario(str(options.scenario)).scenario
        buffered.write_bytes(msgspec.json.encode(with_buffers(scenario, options.percentage)))
        for source in (options.scenario, buffered):
            files = stage(source, options.catalog, cache)
            results = [product.play(*files, seed, cache) for seed in range(options.seeds)]
            means.append([fmean(result[key] for result in results) for key in FIGURES])
    print(f"{'':17}{'without':>9}{'with':>9}{'change':>8}")
    for key, without, with_them in zip(FIGURES, *means, strict=True):
        change = f"{with_them / without - 1:+.0%}" if without else ""
        print(f"{key:17}{without:9.2f}{with_them:9.2f}{change:>8}")


if __name__ == "__main__":
    main()
