"""Runs the stages as beat and the workers would, through hours of virtual time, with no HTTP in between."""

import math
from contextlib import suppress

from tests.stages.rig import Rig
from tidepack.ports.errors import ConflictError, OutageError
from tidepack.simulation.autoscaler.store import MemoryMirror, MemoryStore
from tidepack.stages.tasks import periods

_LEAST_LOOKS = 20  # in one run, so a deadline is met late by at most a twentieth of the run


class Driver(Rig):
    """While nothing changes, time moves in ever longer strides, and tasks come late as they do on a busy worker."""

    def __init__(self, redis, cluster, handle, **settings):
        """Without `redis` the store is in memory, which takes half the time."""
        self._memory = None if redis else MemoryStore(cluster.clock)
        super().__init__(redis, cluster, handle, **settings)
        self.paces_batcher = True
        self._periods = periods(self.settings, interruptions=True)
        self._beats = dict.fromkeys(self._periods, self.clock.now)
        self._synced, self._changed = 0, self.clock.now

    def new_store(self):
        return self._memory or super().new_store()

    def new_mirror(self):
        return MemoryMirror(self._memory) if self._memory else super().new_mirror()

    def stored_metrics(self):
        return self._memory.metrics if self._memory else self.store.metrics()

    def advance(self, seconds, until, observe, longest_stride=math.inf):
        """True as soon as `until` holds."""
        end, self._changed = self.clock.now + seconds, self.clock.now
        while True:
            self._deliver(observe)
            if until():
                return True
            if (now := self.clock.now) >= end:
                return False
            stride = max(min(now - self._changed, seconds / _LEAST_LOOKS, longest_stride), 1)
            self._wait(min(now + stride, end))

    def _wait(self, end):
        """It ends early if the cluster changes."""
        version = self.api.version
        while self.clock.now < end and self.api.version == version:
            self.clock.now = min(max(self.clock.next_event, self.clock.now + 1), end)

    def _deliver(self, observe):
        now = self.clock.now
        for task, due in self._beats.items():
            if due <= now:
                self.queue.send(task)
                self._beats[task] = now + self._periods[task]
        self._watch(beat=True)
        for _ in range(2000):
            observe()
            message = min(self.queue.waiting, key=lambda message: message.due, default=None)
            if (message.due if message else math.inf) > now:
                return
            self.queue.waiting = [m for m in self.queue.waiting if m.due > now or m[1:] != message[1:]]
            with suppress(OutageError, ConflictError):  # a worker leaves these to the sweep
                self.call(message.task, *message.ids)
            self._watch()
        raise AssertionError(f"the stages never come to rest: {self.queue.waiting[:5]}")

    def _watch(self, *, beat=False):
        self.clock.run(0)
        if beat or self._synced != self.api.version:
            self._synced = self.api.version
            try:
                changed = self.sync()
            except OutageError:  # the watcher was fenced off, or Redis has lost its data
                self.attach()
                changed = self.sync()
            if changed:
                self._changed = self.clock.now
