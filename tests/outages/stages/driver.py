"""Runs the stages as beat and the workers would, through hours of virtual time, with no HTTP in between."""

import math
import threading
from contextlib import suppress
from typing import NamedTuple

import msgspec

from tests.stages.rig import Rig
from tidepack.adapters.kube.client import Client
from tidepack.adapters.sim.api import Api
from tidepack.adapters.sim.objects import StatusError
from tidepack.ports.errors import ConflictError, OutageError
from tidepack.stages.tasks import Task

_LEAST_LOOKS = 20  # in one run, so a deadline is met late by at most a twentieth of the run


class _Response(NamedTuple):
    status: int
    data: bytes


class DirectClient(Client):
    """Each of its `hooks` sees every call first, and may refuse it with a StatusError."""

    def __init__(self, cluster):
        super().__init__()
        self._server, self._serving, self.hooks = Api(cluster), threading.Lock(), []

    def send(self, method, path, body=None, content_type="", **query):
        body = msgspec.json.decode(msgspec.json.encode(body or {}))
        with self._serving:
            try:
                for hook in self.hooks:
                    hook(method, path, body)
                answer = self._server.answer(method, path, body, query.get("fieldSelector", ""))
            except StatusError as error:
                return _Response(error.code, msgspec.json.encode({"message": str(error)}))
        return _Response(200, msgspec.json.encode(answer))


class Driver(Rig):
    """While nothing changes, time moves in ever longer strides, and tasks come late as they do on a busy worker."""

    def __init__(self, redis, client, cluster, clock, **settings):
        super().__init__(redis, client, cluster, clock, **settings)
        self._periods = {
            Task.SWEEP: self.settings.sweep_seconds,
            Task.DISRUPT: self.settings.disruption_seconds,
            Task.REAP: self.settings.reap_seconds,
            Task.REFRESH: self.settings.refresh_seconds,
            Task.INTERRUPTIONS: 2,
        }
        self._beats = dict.fromkeys(self._periods, clock.now)
        self._synced, self._changed = 0, clock.now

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
            self.clock.now = min(now + stride, max(self.cluster.next_timer(), now + 1), end)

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
        self.cluster.step()
        if beat or self._synced != self.cluster.objects.version:
            self._synced = self.cluster.objects.version
            try:
                changed = self.sync()
            except OutageError:  # the watcher was fenced off, or Redis has lost its data
                self.attach()
                changed = self.sync()
            if changed:
                self._changed = self.clock.now
