"""The small profile's one process: the watcher, beat and the workers of every queue, as threads."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any

import structlog
from celery.beat import Service
from celery.concurrency.base import apply_target
from celery.concurrency.thread import ApplyResult, TaskPool

from tidepack.stages.tasks import CONTROL, DISRUPTING, LAUNCHING, PACKING, QUEUES, Task
from tidepack_workers import beat, services
from tidepack_workers.cli import INTERNAL_ERROR
from tidepack_workers.settings import Settings, load_settings
from tidepack_workers.tasks import Runtime, register_tasks
from tidepack_workers.watcher import Watcher

log = structlog.get_logger()
_THREADS = {CONTROL: 2, LAUNCHING: services.THREADS, PACKING: 1, DISRUPTING: 1}
_PREFETCH = 50  # for each thread; tasks that wait for a busy queue must not keep those of the others in Redis
_SILENT_SECONDS = 30
_HEARTBEAT_SECONDS = 6  # for Flower, and for the probes' file, which may be a minute old
_POLL_SECONDS = 3  # Redis ends the wait when a task comes; this is longer than from one sweep to the next


class QueuePool(TaskPool):  # type: ignore[misc]
    """Each queue has threads of its own, as it has processes of its own in the split profile."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._executors = {queue: ThreadPoolExecutor(count, queue) for queue, count in _THREADS.items()}

    def on_apply(
        self, target: Any, args: Any, kwargs: Any, callback: Any = None, accept_callback: Any = None, **_: Any
    ) -> Any:
        executor = self._executors[Task(args[0]).spec.queue]
        return ApplyResult(executor.submit(apply_target, target, args, kwargs, callback, accept_callback))

    def on_stop(self) -> None:
        for wait in (False, True):  # no queue starts more work while another finishes its own
            for executor in self._executors.values():
                executor.shutdown(wait, cancel_futures=True)


class Health:
    """The probes' file is touched only while every part is well, so that one that hangs has the pod restarted."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._heard = dict.fromkeys(("watcher", "beat", "worker"), -float("inf"))

    def alive(self, part: str) -> None:
        first = self._heard[part] == -float("inf")  # the pod is ready as soon as its last part is
        self._heard[part] = now = monotonic()
        silence = _SILENT_SECONDS + self._settings.sweep_seconds
        if (first or part == "worker") and now < min(self._heard.values()) + silence:
            services.touch(self._settings)

    def start(self, part: str, work: Callable[[], None]) -> threading.Thread:
        """The process ends if the work fails."""

        def vital() -> None:
            try:
                work()
            except Exception:
                log.exception("the controller stops, because one of its parts failed", part=part)
                os._exit(INTERNAL_ERROR)  # as after any crash, the sweep makes up for the tasks in hand

        thread = threading.Thread(target=vital, name=part, daemon=True)
        thread.start()
        return thread


def run() -> None:
    settings = load_settings()
    app, health, stopping = services.start(settings), Health(settings), threading.Event()
    app.conf.update(worker_prefetch_multiplier=_PREFETCH)
    app.conf.broker_transport_options["polling_interval"] = _POLL_SECONDS
    main = Runtime(app, settings, (CONTROL, LAUNCHING))
    services.prepare_launching(settings, lambda: main.context().view)
    # A plan holds its copy of the mirror while it runs. So each planner has its own, and a scan holds up no pod.
    planners = [Runtime(app, settings, (queue,), main.context().view) for queue in (PACKING, DISRUPTING)]
    for runtime in (main, *planners):
        register_tasks(app, runtime)
        runtime.context()
    beat.schedule(app, settings, partial(health.alive, "beat"))
    watcher = Watcher(settings, app, partial(health.alive, "watcher"))
    watching = health.start("watcher", partial(watcher.run, stopping))
    health.start("beat", Service(app, scheduler_cls=app.conf.beat_scheduler).start)
    threads, alive = sum(_THREADS.values()), partial(health.alive, "worker")
    try:
        code = services.consume(app, QUEUES, QueuePool, threads, alive, heartbeat_interval=_HEARTBEAT_SECONDS)
    finally:  # only now, since the last tasks needed the mirror
        stopping.set()
        watching.join(10)
    raise SystemExit(code)
