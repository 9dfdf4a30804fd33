"""Limits how many heavy process groups, such as a control plane with its workers, one test run has at a time."""

import fcntl
import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

# A control plane and tidepack's processes keep two cores busy while they start and while they scale.
CPUS_PER_SLOT = 2


def cpus():
    """The cores that this process may use. A container's quota counts too."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # The quota is "max" where there is none.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, quota // period))
    return count


def default_count():
    return max(1, cpus() // CPUS_PER_SLOT)


class Slots:
    """One lock file a slot, so the kernel frees the slot of a process that dies.

    A process needs only one slot however many groups it starts: waiting for a second could deadlock.
    """

    def __init__(self):
        self._paths = []
        self._lock = threading.Lock()
        self._holders, self._file = 0, None

    def share(self, directory, count):
        """Competes with all processes that name this directory. Until this is called, nothing waits."""
        self._paths = [Path(directory, f"slot-{number}") for number in range(count)]

    @contextmanager
    def hold(self):
        with self._lock:
            if self._paths and not self._holders:
                with _test_timeout_paused():
                    while not (file := self._try_each()):
                        time.sleep(0.2)
                self._file = file
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._file and not self._holders:
                    self._file.close()
                    self._file = None

    def _try_each(self):
        for path in self._paths:
            file = path.open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
            else:
                return file
        return None


@contextmanager
def _test_timeout_paused():
    """pytest-timeout counts with the process's real-time timer."""
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, left)


slots = Slots()
