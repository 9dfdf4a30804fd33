"""Child processes that die with the test run, and ports for them."""

import os
import random
import socket
import subprocess
import time
from pathlib import Path

MOST_STRETCH = 3  # A time-out lasts at most so many times longer on a busy machine.
_random = random.SystemRandom()  # Runs that share a seed must not share ports.


def free_port():
    """A loopback port below the ephemeral range, so that no client socket takes it while its server restarts."""
    while True:
        port = _random.randrange(10000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def stretch():
    """How many times longer work takes now, because more threads want to run than there are cores."""
    return min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1), MOST_STRETCH)


def wait_for(condition, timeout=30, what=None, interval=0.05):
    """Returns the condition's first true value. `timeout` is in seconds of a machine that is not overloaded."""
    started = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - started) > timeout * stretch():
            raise TimeoutError(f"waited {waited:.0f} s for {what or condition}")
        time.sleep(interval)
    return value


class ExitedEarly(RuntimeError):
    pass


class Child:
    """A process in a group of its own, led by a shell that kills the group when our pipe to it closes.

    The kernel closes that pipe however we die. PR_SET_PDEATHSIG would fire when the starting *thread* ends.
    """

    def __init__(self, args, log, env=None, cwd=None):
        self.log = Path(log)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL -- -$$"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [str(arg) for arg in args],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                process_group=self._guard.pid,
            )
        self.pid = self.process.pid

    def check(self):
        if self.process.poll() is not None:
            tail = self.log.read_text(errors="replace")[-2000:]
            raise ExitedEarly(f"{self.log.stem} exited with {self.process.returncode}:\n{tail}")

    def wait_until(self, ready, timeout=90):
        wait_for(lambda: self.check() or ready(), timeout, f"{self.log.stem} (see {self.log})")

    def kill(self):
        """kill -9, of its descendants too."""
        self.process.kill()
        self._guard.stdin.close()
        self._guard.wait()
        self.process.wait()
