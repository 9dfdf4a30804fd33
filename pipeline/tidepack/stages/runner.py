"""Runs one task, and decides what its failure means. Celery and the simulation both come through here."""

from contextlib import suppress

import structlog

from tidepack.model.base import InputError
from tidepack.ports.errors import ConflictError, OutageError
from tidepack.stages.context import CloudContext, Context, log
from tidepack.stages.dry_run import DryRunError, without_effects
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.stages.view import NotReadyError


def run_task(context: Context, task: Task, *ids: str, period: float = 0) -> str:
    """`period` is set on a message from beat. The context must have metric values of its own."""
    argument = task.spec.argument
    with structlog.contextvars.bound_contextvars(task=task.value, **dict(zip([argument], ids, strict=False))):
        try:
            if period and not context.once_per(period / 2, f"beat:{task}"):
                return ""
            return run_stage(context, task, *ids)
        except (NotReadyError, ConflictError) as error:
            log.debug("left to the sweep", why=str(error))
            return f"left to the sweep: {error}" if argument else ""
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


def run_stage(context: Context, task: Task, *ids: str) -> str:
    if context.settings.dry_run and isinstance(context, CloudContext):
        context = without_effects(context)
    try:
        return task.stage(context, *ids)
    except DryRunError as stop:
        log.debug("stopped by the dry run", call=str(stop))
        return ""
