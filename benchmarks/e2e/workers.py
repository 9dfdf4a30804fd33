"""Real pack workers on one pool, with a backlog of batches and nothing else running."""

import json
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks import catalogs
from benchmarks.feeder import Feeder, fresh_services
from tests.harness.process import Child, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK
from tidepack.model.labels import ON_DEMAND
from tidepack.stages.tasks import Task
from tidepack.stages.view import ClusterView
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue, make_app
from tidepack_workers.settings import Settings

BATCHES, PODS = 40, 500


def _redis_seconds(client):
    info = client.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def _measure(workers):
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis, ExitStack() as cleanup:
        settings = Settings(redis_url=redis.url)
        feeder, app = Feeder(wiring.keyspace(settings), catalogs.broad()), make_app(settings)
        batches = [feeder.batch(fresh_services(PODS, seed)) for seed in range(BATCHES)]
        env = {"PATH": os.environ["PATH"], "TIDEPACK_REDIS_URL": redis.url}
        for number in range(workers):
            cleanup.callback(
                Child([*TIDEPACK, "worker", "--queues", "pack"], Path(folder) / f"pack-{number}.log", env).kill
            )
        wait_for(lambda: len(app.control.inspect(timeout=1).ping() or ()) == workers, 120, "the workers")
        time.sleep(2)  # their views are loaded
        started, spent = time.monotonic(), _redis_seconds(redis.client)
        for batch in batches:
            CeleryQueue(app, feeder.store.keys).send(Task.PACK, batch)
        # A batch's leftovers may go on in a relax batch, which is part of the work.
        wait_for(lambda: not redis.client.exists("tidepack:1:records:batch"), 600, "the batches")
        seconds, spent = time.monotonic() - started, _redis_seconds(redis.client) - spent
        lines = [line for log in Path(folder).glob("pack-*.log") for line in log.read_text().splitlines()]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        conflicts = Counter(entry["batch"] for entry in entries if entry["event"] == "plan conflicted")
        stories = [entry["event"] for entry in entries if "→" in entry["event"]]
        share = conflicts.total() / (conflicts.total() + len(stories))
        with ClusterView(feeder.store).current() as state:
            cost = sum(
                state.types[claim.options[0]].offering(claim.zone, ON_DEMAND).price for claim in state.claims.values()
            )
        print(f"  {workers} workers: {BATCHES * PODS / seconds:,.0f} pods/s, {seconds / BATCHES * 1000:.0f} ms a batch")
        print(f"    {share:.0%} of commits conflicted, one batch {max(conflicts.values(), default=0)} times at most")
        print(f"    {sum('to pack again' in story for story in stories)} of those kept their new nodes; ${cost:.2f}/h")
        print(f"    Redis took {spent / BATCHES * 1000:.1f} ms a batch")
        return seconds


def scaling():
    one, two, _ = map(_measure, (1, 2, 8))
    print(f"  two workers are {one / two:.2f} times as fast as one")
