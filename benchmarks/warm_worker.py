"""`python -m benchmarks.warm_worker`: a pack task of 100 pods, against 5,000 nodes and 150,000 running pods.

The time is the whole task's: catching up on 1,000 pod changes from Redis, planning, and the commit. Each change is on
another node: half are a new status, a quarter are deletions, and a quarter are new pods.
"""

import gc
import statistics
import sys
import tempfile
import time
from types import SimpleNamespace

from msgspec.structs import replace

from benchmarks import catalogs, workloads
from benchmarks.feeder import Feeder, fresh_services
from tests.harness.redis_server import RedisServer
from tidepack.adapters.redis.connection import Keyspace
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner
from tidepack.stages.context import Context
from tidepack.stages.provisioning.pack import pack
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.view import ClusterView
from tidepack_workers.logs import configure_logging
from tidepack_workers.tasks import tune_collector

NODES, PODS, CHANGES, BATCHES, TARGET_SECONDS = 5000, 150_000, 1000, 15, 0.25


def running_cluster():
    """Nodes that are nearly full, so that a batch both uses their room and buys new ones."""
    pods = [replace(pod, node=f"node-{number % NODES}") for number, pod in enumerate(fresh_services(PODS, 0))]
    nodes = []
    for number in range(NODES):
        asked = [pod.shape.requests for pod in pods[number::NODES]]
        room = {"cpu": sum(r["cpu"] for r in asked) + 275 + number % 400, "memory": 1 << 38, "pods": 110}
        labels = {workloads.HOST: f"node-{number}", workloads.ZONE: workloads.ZONES[number % 3]}
        nodes.append(Node(f"node-{number}", labels, room, room))
    return nodes, pods


def changes(pods, turn):
    """The new pods take the places of those that the turn before deleted."""
    yield from ((Kind.POD, pod.uid, replace(pod, ready=True)) for pod in pods[turn * CHANGES :][:CHANGES:2])
    yield from ((Kind.POD, pod.uid, None) for pod in pods[turn * CHANGES :][1:CHANGES:4])
    yield from ((Kind.POD, pod.uid, pod) for pod in pods[(turn - 1) * CHANGES :][1:CHANGES:4])


def main():
    configure_logging("warning")
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        feeder = Feeder(Keyspace(server.client, "tidepack", 50_000), catalogs.broad())
        nodes, pods = running_cluster()
        feeder.publish([*((Kind.NODE, node.name, node) for node in nodes), *((Kind.POD, pod.uid, pod) for pod in pods)])
        settings, nowhere = PipelineSettings(), SimpleNamespace(send=lambda *task, delay=0: None)
        context = Context(
            settings=settings,
            store=feeder.store,
            queue=nowhere,
            clock=time,
            view=ClusterView(feeder.store),
            planner=Planner(settings),
        )
        gc.collect()
        tune_collector()
        seconds = []
        for seed in range(1, BATCHES + 2):
            feeder.publish(changes(pods, seed))
            batch = feeder.batch(fresh_services(100, seed))
            started = time.perf_counter()
            story = pack(context, batch)
            seconds.append(time.perf_counter() - started)
            assert "100 pods →" in story, story
        cold, *warm = seconds
        median = statistics.median(warm)
        print(f"A worker's first batch, which reads the whole mirror: {cold:.2f} s")
        print(f"{BATCHES} warm batches: median {median:.3f} s, slowest {max(warm):.3f} s (target {TARGET_SECONDS} s)")
        print(f"Redis holds the mirror in {server.client.info()['used_memory'] >> 20} MiB")
    return median > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
