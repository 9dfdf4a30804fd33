"""The Celery tasks: each is a stage, with its metrics, its log context and its summary for Flower."""

import gc
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.store import RedisStore
from tidepack.planning.planner import Planner
from tidepack.ports.errors import OutageError
from tidepack.stages.context import CloudContext, Context
from tidepack.stages.metrics import MetricValues
from tidepack.stages.runner import run_task
from tidepack.stages.tasks import LAUNCHING, PACKING, Task
from tidepack.stages.view import ClusterView
from tidepack_workers import wiring
from tidepack_workers.broker import PERIOD, CeleryQueue, DelayedRequest
from tidepack_workers.settings import Settings

_FOLLOW_SECONDS = 2


class Runtime:
    """What is kept between the tasks of these queues. It is built at first use, which is after any fork."""

    def __init__(self, app: Any, settings: Settings, queues: Collection[str], lead: ClusterView | None = None) -> None:
        """`lead` is another view in this process, which shows without a call to Redis whether there is news."""
        self._lead = lead
        self._app, self._settings, self.queues = app, settings, queues
        self._lock = threading.Lock()

    @cached_property
    def _context(self) -> Context:
        settings, store = self._settings, RedisStore(wiring.keyspace(self._settings))
        context = Context(
            settings=settings,
            store=store,
            queue=CeleryQueue(self._app, store.keys),
            clock=ClusterClock(store.keys),
            view=ClusterView(store),
            planner=Planner(settings),
        )
        if LAUNCHING in self.queues:
            cluster, cloud = KubeCluster(wiring.launching_client(settings)), wiring.cloud(settings, store.take)
            context = CloudContext(**vars(context), cluster=cluster, cloud=cloud)
        tune_collector()
        threading.Thread(target=self._follow, args=(context,), name="view", daemon=True).start()
        return context

    def context(self) -> Context:
        with self._lock:
            return replace(self._context, metrics=MetricValues())

    def run(self, task: Task, *ids: str, period: float = 0) -> str:
        return run_task(self.context(), task, *ids, period=period)

    def _follow(self, context: Context) -> None:
        """Keeps an idle worker's view warm, so that its next task does not have to read the whole mirror."""
        lead, view = self._lead, context.view
        while True:
            if lead is None or (lead.epoch, lead.position) != (view.epoch, view.position):
                with suppress(OutageError), view.current() as state:
                    _ = state.state_nodes
                    if PACKING in self.queues:
                        from tidepack.stages.provisioning.warm_up import warm_up

                        warm_up(context, state)
            time.sleep(_FOLLOW_SECONDS)


def tune_collector() -> None:
    """The view is large and long-lived: scanning it for cycles at Python's usual pace would double a plan's time."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def register_tasks(app: Any, runtime: Runtime) -> None:
    for task in (task for task in Task if task.spec.queue in runtime.queues):
        _ = task.stage  # imported now, so that no task waits for that and forked workers share it
        # Periodic tasks would bury the rest in Flower, so they show only when they did something.
        quiet = not task.spec.argument
        options = {"name": task.value, "bind": True, "send_events": not quiet, "shared": False}
        app.task(Request=DelayedRequest, **options)(_body(runtime, task, quiet=quiet))


def _body(runtime: Runtime, task: Task, *, quiet: bool) -> Callable[..., str]:
    def run(self: Any, *ids: str) -> str:
        started, summary = time.monotonic(), runtime.run(task, *ids, period=self.request.get(PERIOD) or 0)
        if quiet and summary:
            with suppress(Exception):  # Flower is a courtesy
                self.send_event("task-received", retry=False, name=task.value, args="()", kwargs="{}")
                self.send_event("task-started", retry=False)
                self.send_event("task-succeeded", retry=False, result=repr(summary), runtime=time.monotonic() - started)
        return summary or "nothing to do"

    return run
