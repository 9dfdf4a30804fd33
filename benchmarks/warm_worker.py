"""`python -m benchmarks.warm_worker`: a pack task of 100 pods, against 5,000 nodes and 150,000 running pods.

The time is the whole task's: catching up on 1,000 pod changes from Redis, planning, and the commit. Each change is on
another node: half are a new status, a quarter are deletions, and a quarter are new pods.

Last, a real worker is started with such a batch in its queue, as after a restart.
"""

import gc
import os
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from types import SimpleNamespace

import psutil
from msgspec.structs import replace

from benchmarks import catalogs, workloads
from benchmarks.feeder import Feeder, fresh_services
from tests.harness.process import Child
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK
from tidepack.adapters.redis.connection import Keyspace
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner
from tidepack.stages.context import Context
from tidepack.stages.provisioning.pack import pack
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task
from tidepack.stages.view import ClusterView
from tidepack_workers.broker import CeleryQueue, make_app
from tidepack_workers.logs import configure_logging
from tidepack_workers.settings import Settings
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


def restart(server, feeder):
    """The seconds from starting the process to its first commit, and the CPU seconds that it has used by then."""
    batch = feeder.batch(fresh_services(100, BATCHES + 2))
    CeleryQueue(make_app(Settings(redis_url=server.url)), feeder.store.keys).send(Task.PACK, batch)
    env, started = {"PATH": os.environ["PATH"], "TIDEPACK_REDIS_URL": server.url}, time.monotonic()
    worker = Child([*TIDEPACK, "worker", "--queues", "pack"], server.directory / "pack.log", env)
    try:
        worker.wait_until(lambda: not server.client.hexists(f"{feeder.store.keys.prefix}records:batch", batch))
        parent = psutil.Process(worker.pid)
        return time.monotonic() - started, sum(sum(p.cpu_times()[:2]) for p in (parent, *parent.children()))
    finally:
        worker.kill()


def main():
    configure_logging("warning")
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        feeder = Feeder(Keyspace(server.client, "tidepack", 50_000), catalogs.broad())
        nodes, pods = running_cluster()
        feeder.publish([*((Kind.NODE, node.name, node) for node in nodes), *((Kind.POD, pod.uid, pod) for pod in pods)])
        settings = PipelineSettings()
        nowhere = SimpleNamespace(send=lambda *task, delay=0: None, together=lambda: nullcontext(nowhere))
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
        print(
            "A restarted worker commits its first batch after {:.1f} s ({:.1f} s of CPU)".format(
                *restart(server, feeder)
            )
        )
        print(f"Redis holds the mirror in {server.client.info()['used_memory'] >> 20} MiB")
    return median > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
