"""Pack workers that each have a core, in virtual time.

The real `pack` stage runs against a real Redis, one worker at a time. A worker's clock advances by the CPU time that
it spends, and Redis is one server with a queue, which holds each command for the CPU time that Redis spent on it.
So the plans, the conflicts and the cost are real, and only the parallelism is modelled. It needs Linux.
"""

import math
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import redis
import simpy
from greenlet import getcurrent, greenlet

from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.store import RedisStore
from tidepack.planning.planner import Planner
from tidepack.stages.context import Context
from tidepack.stages.metrics import MetricValues
from tidepack.stages.provisioning.warm_up import warm_up
from tidepack.stages.runner import run_task
from tidepack.stages.tasks import Task
from tidepack.stages.view import ClusterView
from tidepack_workers.tasks import tune_collector


class Timing(NamedTuple):
    seconds: float
    worker_seconds: float  # the CPU time of all workers
    redis_seconds: float
    busy_seconds: float = 0  # the time that all workers had a batch, their waits for Redis included


class _Client(redis.Redis):
    """Each command waits for its turn in virtual time."""

    model = None

    def execute_command(self, *arguments, **options):
        call = partial(super().execute_command, *arguments, **options)
        return self.model.in_redis(call) if self.model else call()


class Model:
    def __init__(self, server, settings, broker, workers):
        """`broker` takes the tasks of other queues, so that sending them costs what it does in a real worker."""
        self._events, self._broker, self._spent = simpy.Environment(), broker, Counter()
        self._redis, self._batches = simpy.Resource(self._events), simpy.Store(self._events)
        self._redis_clock = ~server.client.info()["process_id"] << 3 | 2  # as clock_getcpuclockid(3) makes it
        self._client = _Client("127.0.0.1", server.port)
        stores = [RedisStore(Keyspace(self._client, "tidepack", settings.stream_length)) for _ in range(workers)]
        self._workers = [
            Context(
                settings=settings,
                store=store,
                queue=self,
                clock=time,
                view=ClusterView(store),
                planner=Planner(settings),
            )
            for store in stores
        ]
        self._resumed = self._redis_read = 0.0
        self._ended = 0

    def start(self, batches):
        for worker in self._workers:
            with worker.view.current() as state:
                warm_up(worker, state)  # as a real worker does while it waits for its first batch
                tune_collector()
        for batch in batches:
            self._batches.put(batch)
        self._client.model, self._redis_read = self, time.clock_gettime(self._redis_clock)
        for worker in self._workers:
            self._resume(greenlet(partial(self._work, worker)))

    def advance(self, tasks):
        """Runs until so many more tasks have ended. Returns whether any work is left."""
        goal = self._ended + tasks
        while self._ended < goal and self._events.peek() < math.inf:
            self._events.step()
        return self._events.peek() < math.inf

    def timing(self):
        return Timing(self._events.now, self._spent["workers"], self._spent["redis"], self._spent["busy"])

    def send(self, task, *ids, delay=0):
        if task in (Task.PACK, Task.RELAX):
            self._events.timeout(delay).callbacks.append(lambda _: self._batches.put(*ids))
        else:
            self.in_redis(partial(self._broker.send, task, *ids, delay=delay))

    @contextmanager
    def together(self):
        messages = []
        yield SimpleNamespace(send=lambda *message, delay=0: messages.append((message, delay)))
        self.in_redis(partial(self._send_all, messages))

    def _send_all(self, messages):
        with self._broker.together() as queue:
            for message, delay in messages:
                queue.send(*message, delay=delay)

    def in_redis(self, call):
        self._compute()
        with self._redis.request() as turn:
            self._wait(turn)
            reply = call()
            own, before = time.thread_time() - self._resumed, self._redis_read
            self._redis_read = time.clock_gettime(self._redis_clock)
            self._spend("redis", self._redis_read - before)
        self._spend("workers", own)
        return reply

    def _work(self, worker):
        while True:
            batch = self._wait(self._batches.get())
            started = self._events.now
            run_task(replace(worker, metrics=MetricValues()), Task.PACK, batch)
            self._compute()
            self._spent["busy"] += self._events.now - started
            self._ended += 1

    def _compute(self):
        self._spend("workers", time.thread_time() - self._resumed)

    def _spend(self, who, seconds):
        self._spent[who] += seconds
        self._wait(self._events.timeout(seconds))

    def _wait(self, event):
        worker = getcurrent()
        event.callbacks.append(lambda _: self._resume(worker))
        worker.parent.switch()
        return event.value

    def _resume(self, worker):
        self._resumed = time.thread_time()
        worker.switch()
