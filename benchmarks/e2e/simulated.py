"""Measurements with real processes on the simulated cluster."""

import re
import time
from contextlib import contextmanager

from msgspec.structs import replace

from benchmarks import workloads
from tests.harness.process import wait_for
from tidepack.manifests.files.catalog import read_catalog
from tidepack.simulation.serving import QUICK, Simulator
from tidepack_workers.demo.progress import figures
from tidepack_workers.demo.stack import running_stack

_HISTORY = re.compile(rb":1:(history|bill)\b")  # it grows for 30 days; `benchmarks.history` gives its size when full


@contextmanager
def _stack(boot_seconds=2, **settings):
    timings = replace(QUICK, boot_seconds=boot_seconds / 2, node_ready_seconds=boot_seconds / 2)
    overrides = {
        "min_node_age_seconds": 3600,
        "task_deadline_seconds": 10,
        "registration_timeout_seconds": 900,
    } | settings
    with (
        Simulator(read_catalog(None), timings) as simulator,
        running_stack(simulator.url, 2, overrides, flower=False) as stack,
    ):
        wait_for(stack.store.trusted_epoch, 60, "the watcher")
        time.sleep(3)  # the workers have started too
        yield simulator, stack


def _await(simulator, pods):
    def settled():
        if simulator.ask(lambda cluster: len(cluster.api.pods_on[""])):  # counting it all would hold the simulator up
            return None
        now = simulator.ask(figures)
        return now if now.bound == now.pods == pods and now.settled and (pods or not now.instances) else None

    return wait_for(settled, 600, f"{pods} bound pods", 0.25)


def rounds(count=10, pods=1000):
    """The streams are cut to 1,000 entries here, so that they are full from the first round on."""
    objects = workloads.services(pods)
    objects[0]["spec"]["disruption"] = {"budgets": [{"nodes": "100%"}]}

    full = {made["metadata"]["name"]: made["spec"]["replicas"] for made in objects if made["kind"] == "Deployment"}
    with _stack(0.3, stream_length=1000, batch_idle_seconds=0.3) as (simulator, stack):
        simulator.ask(lambda cluster: cluster.load(objects))
        client, sizes = stack.store.keys.client, []
        for _ in range(count):
            simulator.ask(lambda cluster: cluster.scale(lambda workload: full[workload["metadata"]["name"]]))
            _await(simulator, pods)
            simulator.ask(lambda cluster: cluster.scale(lambda workload: 0))
            _await(simulator, 0)
            time.sleep(1.5)
            lasting = [key for key in client.scan_iter() if client.ttl(key) == -1 and not _HISTORY.search(key)]
            sizes.append(f"{len(lasting)}/{sum(client.memory_usage(key, samples=0) or 0 for key in lasting) >> 10}")
        print(f"  after each round of {pods:,} pods up and down, lasting keys/KiB: {' '.join(sizes)}")
