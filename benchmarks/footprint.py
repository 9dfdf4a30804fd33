"""`python -m benchmarks.footprint`: the memory and CPU of tidepack's processes and of Redis. It needs Linux.

By default each role gets a cluster of each size from a stand-in for the watcher, and then a batch and a scan.
With `--sandbox PID` it follows a running `make sandbox` instead, and prints a line for each minute.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks import catalogs, workloads
from benchmarks.clusters import dealt_evenly
from benchmarks.feeder import Feeder, fresh_services
from benchmarks.scans import as_launched
from tests.harness.process import Child, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue, make_app
from tidepack_workers.settings import Settings

PODS_A_NODE, BATCH, MINUTE = 30, 2000, 60
PROFILES = {
    "small": {"controller": ("controller",)},
    "split": {queue: ("worker", "--queues", queue) for queue in ("control", "pack", "launch", "disrupt")},
}


def _family(pid):
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def _pss(processes):
    """In MiB. Pages that several processes share count once in the sum."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20


def _cpu(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def follow(sandbox):
    ours = [p for p in _family(sandbox) if "tidepack_workers" in p.cmdline() or p.name() == "redis-server"]
    with suppress(psutil.NoSuchProcess, KeyboardInterrupt):
        while True:
            started, spent, peak = time.monotonic(), _cpu(ours), 0
            while time.monotonic() < started + MINUTE:
                peak = max(peak, _pss(ours))
                time.sleep(2)
            share = (_cpu(ours) - spent) / (time.monotonic() - started)
            print(f"{len(ours)} processes: at most {peak:.0f} MiB, {share:.1%} of a core", flush=True)


def _peaks(records, catalog, roles):
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis, ExitStack() as cleanup:
        settings = Settings(redis_url=redis.url)
        feeder, app = Feeder(wiring.keyspace(settings), catalog), make_app(settings)
        feeder.publish(records)
        # Nothing answers at that address, so no watcher leads and nothing is launched.
        env = {"PATH": os.environ["PATH"], "TIDEPACK_REDIS_URL": redis.url, "TIDEPACK_METRICS_PORT": "0"}
        env["TIDEPACK_SIMULATOR_URL"] = "http://127.0.0.1:9"
        children = {
            role: Child([*TIDEPACK, *words], Path(folder) / f"{role}.log", env) for role, words in roles.items()
        }
        for child in children.values():
            cleanup.callback(child.kill)
        wait_for(lambda: len(app.control.ping(timeout=1)) == len(roles), 300, "the workers")
        queue, peaks = CeleryQueue(app, feeder.store.keys), dict.fromkeys(roles, 0)

        def stored(kind):
            for role, child in children.items():
                peaks[role] = max(peaks[role], _pss(_family(child.pid)))
            return redis.client.exists(f"tidepack:1:records:{kind}")

        queue.send(Task.DISRUPT)
        wait_for(lambda: stored("verdict"), 600, "a scan", 0.2)
        queue.send(Task.PACK, feeder.batch(fresh_services(BATCH, 1)))
        wait_for(lambda: not stored("batch"), 600, "the batch", 0.2)
        return peaks | {"Redis": redis.client.info()["used_memory_peak"] / 2**20}


def by_size(sizes):
    catalog = catalogs.broad()
    for nodes in sizes:
        records = dealt_evenly(workloads.services(nodes * PODS_A_NODE), nodes, catalog)
        records += as_launched(ClusterState(records), time.time() - 3600)
        for profile, roles in PROFILES.items():
            peaks = ", ".join(f"{role} {mib:.0f}" for role, mib in _peaks(records, catalog, roles).items())
            print(f"{nodes:,} nodes, {nodes * PODS_A_NODE:,} pods, {profile}: {peaks} MiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", metavar="PID", type=int)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000, 5000])
    options = parser.parse_args()
    if options.sandbox:
        follow(options.sandbox)
    else:
        by_size(options.nodes)


if __name__ == "__main__":
    main()
