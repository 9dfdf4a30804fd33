"""Pack workers on one pool, with a backlog of batches and nothing else running: real ones, and the model of more."""

import math
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import psutil

from benchmarks import catalogs, workloads
from benchmarks.e2e.model import Model, Timing
from benchmarks.e2e.turns import Side, take_turns
from benchmarks.feeder import Feeder, fresh_services
from benchmarks.running import parse, plan_inventory
from tests.harness.process import Child, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK
from tidepack.model.labels import ON_DEMAND
from tidepack.model.policy import Policy
from tidepack.planning.planner import Planner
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


def _cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


@contextmanager
def _backlog(count):
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        # Leases run out by Redis's clock, on which a modelled batch also lasts through all the other workers' turns.
        settings = Settings(redis_url=redis.url, task_deadline_seconds=3600)
        feeder = Feeder(wiring.keyspace(settings), catalogs.broad())
        yield redis, settings, feeder, [feeder.batch(_pods(seed)) for seed in range(count)]


def _real(count):
    """The timings of one real worker and of two."""
    with ExitStack() as cleanup:
        sides, starts = [], []
        for workers in (1, 2):
            redis, settings, feeder, batches = cleanup.enter_context(_backlog(count))
            app = make_app(settings)
            processes = _start_workers(redis, app, workers, cleanup)
            for batch in batches:
                CeleryQueue(app, feeder.store.keys).send(Task.PACK, batch)
            # A batch's leftovers may go on in a relax batch, which is part of the work.
            sides.append(Side(workers, processes, partial(redis.client.exists, "tidepack:1:records:batch")))
            starts.append((redis.client, feeder.store, _cpu_seconds(processes), _redis_seconds(redis.client)))
        timings, times = [], take_turns(sides)
        time.sleep(0.2)  # the last task has written its metrics
        for side, seconds, (client, store, spent, in_redis) in zip(sides, times, starts, strict=True):
            timing = Timing(seconds, _cpu_seconds(side.processes) - spent, _redis_seconds(client) - in_redis)
            timings.append(_report(f"{side.workers} real", count, timing, store))
        return timings


def _start_workers(redis, app, workers, cleanup):
    """Returns their processes, suspended."""
    env, parents = {"PATH": os.environ["PATH"], "TIDEPACK_REDIS_URL": redis.url}, []
    for number in range(workers):
        child = Child([*TIDEPACK, "worker", "--queues", "pack"], Path(redis.directory, f"{number}.log"), env)
        cleanup.callback(child.kill)
        parents.append(psutil.Process(child.pid))
    wait_for(lambda: len(app.control.inspect(timeout=1).ping() or ()) == workers, 120, "the workers")
    time.sleep(2)  # their views are loaded
    processes = [process for parent in parents for process in (parent, *parent.children())]
    for process in processes:
        process.suspend()
    return processes


def _ceiling(count):
    """How much two processes that only plan, and share nothing, gain over one on this machine."""
    inventory, catalog, planner = parse(workloads.services(PODS)), catalogs.broad(), Planner(Policy())
    plan_inventory(inventory, catalog, planner)

    def work(plans):
        for _ in range(plans):
            plan_inventory(inventory, catalog, planner)

    with ExitStack() as cleanup:
        sides = []
        for workers in (1, 2):
            children, processes = [], []
            for _ in range(workers):
                child = get_context("fork").Process(target=work, args=(2 * math.ceil(count / 4) // workers,))
                child.start()
                cleanup.callback(child.kill)
                children.append(child)
                processes.append(psutil.Process(child.pid))
                processes[-1].suspend()
            sides.append(Side(workers, processes, lambda own=children: any(child.is_alive() for child in own)))
        one, two = take_turns(sides)
        return one / two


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
    real, modelled = _real(count), _modelled(2, count)
    gains = (one.seconds / two.seconds for one, two in (real, modelled))
    print("  Two workers are {:.2f} times as fast as one, and {:.2f} in the model.".format(*gains))
    print(f"  Two processes that only plan, and share nothing, are {_ceiling(count):.2f} times as fast as one here.")


def many(workers, count=None):
    """By default each worker has eight batches, so that the start and the end of the backlog do not hide the rest."""
    configure_logging("warning")
    one, more = _modelled(workers, count or 8 * workers)
    whole, busy = one.seconds / more.seconds, workers * one.busy_seconds / more.busy_seconds
    print(
        f"  {workers} workers clear the backlog {whole:.1f} times as fast as one, and {busy:.1f} while all have work."
    )
