"""Plays seeded fault schedules in the simulator. One that fails is shrunk and saved, and `make test` then plays it."""

import argparse
import gc
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec

from tests.soak.play import play
from tests.soak.schedules import draw
from tests.soak.shrink import shrink
from tidepack_workers.logs import configure_logging

FOUND = Path(__file__).with_name("found")


def _prepare():
    configure_logging("critical")
    gc.set_threshold(50_000, 20, 100)


def _outcome(seed):
    return seed, play(draw(seed))


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many schedules (default: 1000)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one for each core)")
    parser.add_argument("--shrink", type=int, default=3, metavar="N", help="shrink the first N failures (default: 3)")
    options, failures = parser.parse_args(), {}
    _prepare()
    with ProcessPoolExecutor(options.jobs, initializer=_prepare) as pool:
        for seed, problem in pool.map(_outcome, range(options.first, options.first + options.seeds)):
            if problem:
                failures[seed] = problem
                print(f"seed {seed}: {problem.name} {problem.message}", flush=True)
    print(f"{options.seeds - len(failures):,} of {options.seeds:,} schedules passed.", flush=True)
    for seed, problem in list(failures.items())[: options.shrink]:
        short, path = shrink(draw(seed), problem.name), FOUND / f"{problem.name}-{seed}.json"
        FOUND.mkdir(exist_ok=True)
        path.write_bytes(msgspec.json.encode(short) + b"\n")
        print(f"seed {seed}: {len(short.scenario.objects)} objects and {len(short.scenario.events)} events in {path}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
