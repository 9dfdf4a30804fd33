"""Beat, which sends the periodic tasks."""

from collections.abc import Callable
from typing import Any

from celery import beat, signals

from tidepack.stages.tasks import periods
from tidepack_workers.broker import PERIOD
from tidepack_workers.services import start, touch
from tidepack_workers.settings import Settings, load_settings


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """It keeps no file, unlike Celery's default."""

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery's own wakes 10 ms before each task is due, and spins until then."""
        return n


def run() -> None:
    settings = load_settings()
    app = start(settings)
    schedule(app, settings, lambda: touch(settings))
    app.Beat(quiet=True).run()


def schedule(app: Any, settings: Settings, alive: Callable[[], None]) -> None:
    """Tells beat what to send. `alive` is called whenever it has sent something."""

    def sent(headers: dict[str, object], **_: object) -> None:
        if PERIOD in headers:
            alive()

    due = periods(settings, interruptions=bool(settings.interruption_queue or settings.simulator_url))
    # Workers skip the heap that builds up while they are away. An expiry would depend on this machine's clock.
    app.conf.beat_schedule = {
        task.value: {"task": task.value, "schedule": seconds, "options": {"headers": {PERIOD: seconds}}}
        for task, seconds in due.items()
    }
    app.conf.update(beat_scheduler=f"{__name__}:Scheduler", beat_max_loop_interval=5)
    signals.after_task_publish.connect(sent, weak=False)
