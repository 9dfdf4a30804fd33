"""Each task's stage and period, and what happens when a stage fails. Celery and the simulator both run these."""

from collections.abc import Callable
from contextlib import suppress

import structlog

from tidepack.model.base import InputError
from tidepack.ports import ConflictError, OutageError, Task
from tidepack.stages.context import Context
from tidepack.stages.disruption.execute import move
from tidepack.stages.disruption.scan import disrupt
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.drain import drain
from tidepack.stages.nodeclaim.interruptions import interruptions
from tidepack.stages.nodeclaim.launch import launch
from tidepack.stages.nodeclaim.reap import reap
from tidepack.stages.provisioning.batch import batch
from tidepack.stages.provisioning.bind import bind
from tidepack.stages.provisioning.pack import pack
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.status.announce import announce
from tidepack.stages.status.refresh import refresh
from tidepack.stages.sweep import sweep
from tidepack.stages.view import NotReadyError

log = structlog.get_logger()

# Each task's stage, and what its one argument names.
STAGES: dict[Task, tuple[Callable[..., str], str]] = {
    Task.BATCH: (batch, ""),
    Task.PACK: (pack, "batch"),
    Task.RELAX: (pack, "batch"),
    Task.LAUNCH: (launch, "attempt"),
    Task.BIND: (bind, "claim"),
    Task.DRAIN: (drain, "claim"),
    Task.ANNOUNCE: (announce, "events"),
    Task.MOVE: (move, "move"),
    Task.DISRUPT: (disrupt, ""),
    Task.SWEEP: (sweep, ""),
    Task.REAP: (reap, ""),
    Task.REFRESH: (refresh, ""),
    Task.INTERRUPTIONS: (interruptions, ""),
}
_INTERRUPTION_SECONDS = 2


def periods(settings: PipelineSettings, *, interruptions: bool) -> dict[Task, float]:
    """The tasks that beat sends, and the seconds between two of each."""
    always = {
        Task.SWEEP: settings.sweep_seconds,
        Task.DISRUPT: settings.disruption_seconds,
        Task.REAP: settings.reap_seconds,
        Task.REFRESH: settings.refresh_seconds,
    }
    return always | ({Task.INTERRUPTIONS: _INTERRUPTION_SECONDS} if interruptions else {})


def run_task(context: Context, task: Task, *ids: str, period: float = 0) -> str:
    """`period` is set on a message from beat. The context must have a tally of its own."""
    stage, noun = STAGES[task]
    with structlog.contextvars.bound_contextvars(task=task.value, **dict(zip([noun], ids, strict=False))):
        try:
            if period and not context.store.first([f"beat:{task}"], period / 2)[0]:
                return ""
            return stage(context, *ids)
        except (NotReadyError, ConflictError) as error:
            log.debug("left to the sweep", why=str(error))
            return f"left to the sweep: {error}" if noun else ""
        except (OutageError, InputError) as error:
            context.metrics.count(Metric.TASK_FAILURES, task.value)
            log.warning("left to the sweep", why=str(error))
            return f"left to the sweep: {error}"
        except Exception:
            context.metrics.count(Metric.TASK_FAILURES, task.value)
            raise
        finally:
            with suppress(OutageError):
                context.store.add_metrics(context.metrics)
