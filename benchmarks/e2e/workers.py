"""Pack workers on one pool, with a backlog of batches and nothing else running: real ones, and the model of more."""

import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psutil

from benchmarks import catalogs, workloads
from benchmarks.e2e.model import Model, Timing
from benchmarks.feeder import Feeder, fresh_services
from benchmarks.running import parse, plan_inventory
from tests.harness.process import Child, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK
from tidepack.model.labels import ON_DEMAND
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.stages.view import ClusterView
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue, make_app
from tidepack_workers.logs import configure_logging
from tidepack_workers.settings import Settings

BATCHES, PODS = 40, 500
_TURN = 4  # batches
_pods = cache(lambda seed: fresh_services(PODS, seed))


def _redis_seconds(client):
    info = client.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def _cpu_seconds(children):
    parents = [psutil.Process(child.pid) for child in children]
    return sum(sum(process.cpu_times()[:2]) for parent in parents for process in (parent, *parent.children()))


@contextmanager
def _backlog(count):
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        settings = Settings(redis_url=redis.url)
        feeder = Feeder(wiring.keyspace(settings), catalogs.broad())
        yield redis, settings, feeder, [feeder.batch(_pods(seed)) for seed in range(count)]


def _real(workers, count):
    with _backlog(count) as (redis, settings, feeder, batches), ExitStack() as cleanup:
        env, app, children = {"PATH": os.environ["PATH"], "TIDEPACK_REDIS_URL": redis.url}, make_app(settings), []
        for number in range(workers):
            children.append(
                Child([*TIDEPACK, "worker", "--queues", "pack"], Path(redis.directory, f"{number}.log"), env)
            )
            cleanup.callback(children[-1].kill)
        wait_for(lambda: len(app.control.inspect(timeout=1).ping() or ()) == workers, 120, "the workers")
        time.sleep(2)  # their views are loaded
        started, spent, in_redis = time.monotonic(), _cpu_seconds(children), _redis_seconds(redis.client)
        for batch in batches:
            CeleryQueue(app, feeder.store.keys).send(Task.PACK, batch)
        # A batch's leftovers may go on in a relax batch, which is part of the work.
        wait_for(lambda: not redis.client.exists("tidepack:1:records:batch"), 600, "the batches")
        seconds = time.monotonic() - started
        timing = Timing(seconds, _cpu_seconds(children) - spent, _redis_seconds(redis.client) - in_redis)
        time.sleep(0.2)  # the last task has written its metrics
        return _report(f"{workers} real", count, timing, feeder.store)


def _modelled(workers, count):
    """The timings of one worker and of so many. They take turns, since the machine's speed changes by the minute."""
    # What a process pays only once would otherwise fall on the one worker, and flatter the others.
    plan_inventory(parse(workloads.services(PODS)), catalogs.broad())
    with ExitStack() as cleanup:
        models = []
        for number in (1, workers):
            redis, settings, feeder, batches = cleanup.enter_context(_backlog(count))
            model = Model(redis, settings, CeleryQueue(make_app(settings), feeder.store.keys), number)
            model.start(batches)
            models.append((f"{number} modelled", model, feeder.store))
        while sum(model.advance(_TURN) for _, model, _ in models):
            pass
        return [_report(name, count, model.timing(), store) for name, model, store in models]


def _report(name, count, timing, store):
    prefix = Metric.COMMITS.key("")
    commits = {key.removeprefix(prefix): n for key, n in store.metrics().items() if key.startswith(prefix)}
    total = sum(commits.values())
    with ClusterView(store).current() as state:
        assert not state.batches
        offerings = (state.types[claim.options[0]].offering(claim.zone, ON_DEMAND) for claim in state.claims.values())
        cost = sum(offering.price for offering in offerings)
    print(
        f"  {name:>11}: {count * PODS / timing.seconds:6,.0f} pods/s; a batch takes"
        f" {timing.worker_seconds / count * 1000:.0f} ms of a worker and {timing.redis_seconds / count * 1000:.1f} ms"
        f" of Redis; {total - commits['committed']:.0f} of {total:.0f} commits conflicted; ${cost:,.2f}/h",
        flush=True,
    )
    return timing


def scaling(count=None):
    """Real workers, and the model of as many, which shows how far to trust it."""
    configure_logging("warning")
    count = count or BATCHES
    real, modelled = [_real(workers, count) for workers in (1, 2)], _modelled(2, count)
    gains = (one.seconds / two.seconds for one, two in (real, modelled))
    print("  Two workers are {:.2f} times as fast as one, and {:.2f} in the model.".format(*gains))


def many(workers, count=None):
    """By default each worker has eight batches, so that the start and the end of the backlog do not hide the rest."""
    configure_logging("warning")
    one, more = _modelled(workers, count or 8 * workers)
    whole, busy = one.seconds / more.seconds, workers * one.busy_seconds / more.busy_seconds
    print(
        f"  {workers} workers clear the backlog {whole:.1f} times as fast as one, and {busy:.1f} while all have work."
    )
