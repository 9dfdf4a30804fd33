"""The long-running processes that Celery provides: workers and Flower."""

import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from celery import signals

from tidepack.model.base import InputError
from tidepack.stages.tasks import DISRUPTING, LAUNCHING, PACKING, QUEUES
from tidepack_workers.broker import TIME_LIMIT, make_app
from tidepack_workers.logs import configure_logging
from tidepack_workers.settings import Settings, load_settings

if TYPE_CHECKING:
    from tidepack.stages.view import ClusterView

_CPU_BOUND = {PACKING, DISRUPTING}
THREADS = 16


def start(settings: Settings) -> Any:
    configure_logging(settings.log_level)
    signals.setup_logging.connect(_keep_our_logging)
    return make_app(settings)


def _keep_our_logging(**_: object) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def touch(settings: Settings) -> None:
    if settings.heartbeat_file:
        Path(settings.heartbeat_file).touch()


def run_worker(queues: Sequence[str], concurrency: int | None) -> None:
    from tidepack_workers.tasks import Runtime, register_tasks

    if unknown := [queue for queue in queues if queue not in QUEUES]:
        raise InputError(f"--queues: there is no queue {unknown[0]!r}; they are {', '.join(QUEUES)}")
    settings = load_settings()
    app, forking = start(settings), bool(_CPU_BOUND.intersection(queues))
    runtime = Runtime(app, settings, queues)
    register_tasks(app, runtime)
    # A planner takes one task at a time, so that a batch never waits behind a busy worker while another is idle.
    app.conf.update(task_acks_late=forking, worker_prefetch_multiplier=1 if forking else 4)
    if LAUNCHING in queues:
        prepare_launching(settings, None if forking else lambda: runtime.context().view)
    (signals.worker_process_init if forking else signals.worker_ready).connect(
        lambda **_: runtime.context(), weak=False
    )
    usual = THREADS if LAUNCHING in queues and not forking else min(len(queues) + (not forking), 4)
    pool = "prefork" if forking else "threads"
    raise SystemExit(consume(app, queues, pool, concurrency or usual, lambda: touch(settings)))


def consume(
    app: Any, queues: Sequence[str], pool: str | type, concurrency: int, alive: Callable[[], None], **options: object
) -> int:
    """Runs a worker until it is stopped, and returns its exit code. `options` are those of Celery's worker."""
    from celery.worker import state

    def beat_if_well(**_: object) -> None:
        """This runs in the loop that takes tasks, so it stops when that does."""
        try:
            active = list(state.active_requests)
        except RuntimeError:  # a task began or ended just now, so the worker is not stuck
            active = []
        if all(time.time() - (request.time_start or time.time()) < TIME_LIMIT for request in active):
            alive()

    signals.heartbeat_sent.connect(beat_if_well, weak=False)
    worker = app.Worker(
        hostname=f"{'+'.join(queues)}-{os.getpid()}@{socket.gethostname()}",
        queues=list(queues),
        pool_cls=pool,
        concurrency=concurrency,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
        **options,
    )
    worker.start()
    return int(worker.exitcode or 0)


def prepare_launching(settings: Settings, view: Callable[[], "ClusterView"] | None) -> None:
    """Starts to answer Queries. `view` is the worker's copy of the mirror, which a worker that forks lacks."""
    if settings.simulator_url:
        return
    if not settings.cluster_name:
        raise InputError("clusterName: a launch worker needs the EKS cluster's name (TIDEPACK_CLUSTER_NAME)")
    from tidepack_workers.answers import Installation, responder

    queries = responder(Installation(settings, view))
    if view:
        queries.start()  # at once, since a worker is never ready while Redis is down
    else:  # no thread may be running when it forks
        signals.worker_ready.connect(lambda **_: queries.start(), weak=False)


def run_flower() -> None:
    from flower.app import Flower
    from flower.options import options
    from flower.urls import handlers
    from flower.urls import settings as web_settings

    settings = load_settings()
    password = settings.flower_password.get_secret_value()
    if not password:
        raise InputError("flowerPassword: Flower always needs a login; set TIDEPACK_FLOWER_PASSWORD")
    options.address, options.port = settings.listen_address, settings.flower_port
    options.basic_auth, options.read_only = [f"{settings.flower_user}:{password}"], settings.flower_read_only
    options.tasks_columns = "name,state,args,result,received,runtime,worker"
    options.max_tasks, options.purge_offline_workers = 10_000, 300
    # Its own /metrics would name tasks and workers without a login.
    handlers[:] = [handler for handler in handlers if not (isinstance(handler, tuple) and handler[0] == "/metrics")]
    flower = Flower(capp=start(settings), options=options, **web_settings | {"cookie_secret": options.cookie_secret})
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))  # it keeps nothing that could be lost
    try:
        flower.start_http_server()
    except OSError as error:
        raise InputError(f"flowerPort: cannot listen on {settings.flower_port}: {error.strerror}") from None
    flower.start()
