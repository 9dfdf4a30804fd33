"""The simulation's time: virtual for a scenario, and the wall clock's when real processes take part."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import simpy
from greenlet import getcurrent, greenlet

START = 1_767_571_200  # Monday, 5 January 2026, 00:00 UTC; disruption budgets with a schedule depend on it


class VirtualClock:
    """SimPy keeps the event heap. The stages are plain functions that sleep, so each process is a greenlet."""

    def __init__(self, start: float = START) -> None:
        self.start = start
        self._events = simpy.Environment()
        self._processes: set[greenlet] = set()  # held so that a halted process never runs its `finally` blocks
        self._atomic = 0

    @property
    def elapsed(self) -> float:
        return self._events.now

    @property
    def next_event(self) -> float:
        """The time at which something next falls due."""
        return self.start + self._events.peek()

    def time(self) -> float:
        return self.start + self.elapsed

    def after(self, seconds: float, action: Callable[..., object], *args: object) -> None:
        """Calls the action later. It must not sleep."""

        def fire(event: object) -> None:
            action(*args)

        self._events.timeout(max(seconds, 0)).callbacks.append(fire)

    def every(self, seconds: float, action: Callable[[], object]) -> None:
        def tick() -> None:
            self.after(seconds, tick)
            action()

        self.after(seconds, tick)

    def spawn(self, seconds: float, action: Callable[..., object], *args: object) -> None:
        """Starts a process later. It may sleep."""
        self.after(seconds, self._begin, partial(action, *args))

    def _begin(self, action: Callable[[], object]) -> None:
        process = greenlet(action)
        self._processes.add(process)
        self._resume(process)

    def _resume(self, process: greenlet) -> None:
        process.switch()
        if process.dead:
            self._processes.discard(process)

    def sleep(self, seconds: float, /) -> None:
        """Lets the rest of the simulation go on. Outside a process, as in a test, it returns at once."""
        process = getcurrent()
        if seconds > 0 and not self._atomic and process in self._processes:
            self.after(seconds, self._resume, process)
            self._leave()

    def halt(self) -> None:
        """Ends the current process as `kill -9` would: it neither returns nor cleans up."""
        self._atomic = 0
        self._leave()

    def _leave(self) -> None:
        parent = getcurrent().parent
        assert parent is not None
        parent.switch()

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """No time passes inside the block, and no other process runs."""
        self._atomic += 1
        try:
            yield
        finally:
            self._atomic -= 1

    def run(self, seconds: float) -> None:
        """Carries out everything that falls due in that time."""
        events = self._events
        end = events.now + seconds
        events.timeout(seconds)
        while events.peek() <= end:
            events.step()

    def close(self) -> None:
        """Unwinds the processes that are asleep or halted, which frees what they hold."""
        processes, self._processes = self._processes, set()
        for process in processes:
            process.throw()


class WallClock(VirtualClock):
    """On a busy machine events come late, as they do in a real cluster, but the time itself never falls behind."""

    def __init__(self) -> None:
        super().__init__(time.time())

    @property
    def elapsed(self) -> float:
        return time.time() - self.start

    def after(self, seconds: float, action: Callable[..., object], *args: object) -> None:
        super().after(seconds + self._lag(), action, *args)

    def catch_up(self) -> None:
        """Carries out what is due now. What that schedules is left for the next call."""
        self.run(self._lag())

    def _lag(self) -> float:
        return max(self.elapsed - self._events.now, 0)


class RateLimiter:
    """A token bucket, as in client-go: a caller takes its token at once and then waits for its turn."""

    def __init__(self, clock: VirtualClock, qps: float, burst: float) -> None:
        self._clock, self._qps, self._burst = clock, qps, burst
        self._tokens, self._filled = burst, clock.elapsed

    def reserve(self) -> float:
        """Returns the seconds to wait."""
        now = self._clock.elapsed
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._qps) - 1
        self._filled = now
        return max(-self._tokens / self._qps, 0)
