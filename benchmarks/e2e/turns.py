"""Times groups of real processes in turns, since the machine's speed changes by the minute."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

_TURN_SECONDS = 1  # for one worker; it is shorter for more, so that all sides end at about the same time
_POLL_SECONDS, _MOST_SECONDS = 0.02, 600


class Side(NamedTuple):
    workers: int
    processes: list[psutil.Process]  # suspended
    has_work: Callable[[], object]


def take_turns(sides):
    """Lets one side run at a time. Returns the seconds that each needed, and leaves its processes running."""
    seconds, waiting = [0.0] * len(sides), list(enumerate(sides))
    while waiting:
        number, side = waiting.pop(0)
        started = time.monotonic()
        _signal(side, psutil.Process.resume)
        while (busy := side.has_work()) and time.monotonic() - started < _TURN_SECONDS / side.workers:
            time.sleep(_POLL_SECONDS)
        if busy:
            _signal(side, psutil.Process.suspend)
            waiting.append((number, side))
        seconds[number] += time.monotonic() - started
        if seconds[number] > _MOST_SECONDS:
            raise TimeoutError(f"{side.workers} workers still have work after {_MOST_SECONDS} s")
    return seconds


def _signal(side, send):
    for process in side.processes:
        with suppress(psutil.NoSuchProcess):  # it has finished
            send(process)
