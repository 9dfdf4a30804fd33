"""Counts the plans for a gang that their worker did not survive, so that the gang can be set aside."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from tidepack.model.gangs import GangStatus
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.gangs.step import Step


@contextmanager
def counted_start(step: Step) -> Iterator[None]:
    """The start is stored before the plan and taken back after it, since a worker that is killed can write nothing."""
    key, old = step.gang.key, step.stored
    marked = replace(old or GangStatus(step.now), starts=step.status.starts + 1)
    undo = [Change(Kind.GANG, key, marked, old)]
    step.context.apply([Change(Kind.GANG, key, old, marked)])
    step.update(starts=0)
    try:
        yield
    except Exception:  # not `finally`: a worker that is told to exit in mid-plan has not survived it
        step.context.apply(undo)
        raise
    step.context.apply(undo)
