"""The Celery app, and the queue port on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from celery import Celery
from celery.worker.request import Request
from kombu.exceptions import KombuError
from redis import RedisError

from tidepack.adapters.redis.connection import Keyspace
from tidepack.ports.errors import OutageError
from tidepack.stages.tasks import QUEUES, Task
from tidepack_workers.settings import Settings
from tidepack_workers.wiring import redis_address

TIME_LIMIT = 300  # seconds, after which a task counts as stuck
_TOGETHER = 25  # messages; the first of a larger plan do not wait for the rest to be written
DELAY, PERIOD = "tidepack_delay", "tidepack_period"  # message headers, in seconds


def make_app(settings: Settings) -> Any:
    address = redis_address(settings)
    scheme = "sentinel" if address.master else "rediss" if address.tls else "redis"
    hosts = (f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in address.servers)
    app = Celery("tidepack", set_as_current=False, fixups=[])
    app.conf.update(
        # The password stays out of the URL, which is logged and shown in Flower.
        broker_url=";".join(f"{scheme}://{host}/{address.database}" for host in hosts),
        broker_user=address.username or None,
        broker_password=address.password or None,
        broker_use_ssl=address.tls_options or None,
        broker_transport_options={
            "global_keyprefix": f"{settings.redis_prefix}:celery:",
            # The sweep sends lost work again. Redelivery would add nothing, and with it a worker that holds a task
            # exits when Redis restarts.
            "ack_emulation": False,
            **address.socket_options,
            **({"master_name": address.master, "sentinel_kwargs": address.sentinel_options} if address.master else {}),
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        accept_content=["json"],
        task_routes={task.value: {"queue": task.spec.queue} for task in Task},
        task_ignore_result=True,  # Flower has each result from the task's events; nothing else wants it
        task_time_limit=TIME_LIMIT,
        worker_send_task_events=True,
        worker_redirect_stdouts=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        worker_timer_precision=0.05,
        control_queue_expires=30,
    )
    return app


class DelayedRequest(Request):  # type: ignore[misc]
    """Counts a delay from the message's arrival. Celery's own ETA is a time on the sender's clock."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._arrived = datetime.now(UTC)

    @property
    def eta(self) -> Any:
        delay = self.request_dict.get(DELAY)
        return self._arrived + timedelta(seconds=delay) if delay else super().eta


class CeleryQueue:
    def __init__(self, app: Any, keys: Keyspace, producer: Any = None) -> None:
        self._app, self._keys, self._producer = app, keys, producer

    def depths(self) -> dict[str, int]:
        prefix = self._app.conf.broker_transport_options["global_keyprefix"]
        with self._keys.reaching() as client:
            return {queue: client.llen(prefix + queue) for queue in QUEUES}

    def backed_up(self) -> set[Task]:
        depths = self.depths()
        return {task for task in Task if depths[task.spec.queue]}

    def send(self, task: Task, *ids: str, delay: float = 0) -> None:
        with _reaching():
            # The countdown is for workers of the first release, which do not know the header.
            self._app.send_task(
                task.value,
                ids,
                countdown=delay or None,
                headers={DELAY: delay},
                ignore_result=True,
                producer=self._producer,
            )

    @contextmanager
    def together(self) -> Iterator["CeleryQueue"]:
        with _reaching(), self._app.producer_or_acquire() as producer, producer.batch(_TOGETHER):
            yield CeleryQueue(self._app, self._keys, producer)


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (KombuError, RedisError, OSError) as error:
        raise OutageError(f"the broker: {error}") from None
