"""Judges every PDB and every service's ready replicas at every moment.

A service's count of ready pods falls only when one of its pods changes, so it is checked at each such change, in the
order in which the API server made them.
"""

import threading
import time
from dataclasses import dataclass, field

from tests.harness.judge import PODS, is_ready

# An eviction may have been decided just before the test took a pod away or scaled its service. For so long, what the
# test did is not held against tidepack.
RACE_SECONDS = 10


@dataclass
class Service:
    replicas: int
    budget: dict | None  # its PDB's spec, in whole numbers
    ready: set = field(default_factory=set)
    # The most pods that have been ready together, less those that the test took away. A service that is still
    # starting is short of pods through no eviction.
    reached: int = 0
    taken: list = field(default_factory=list)  # when the test took each ready pod away
    earlier: tuple = (0, 0.0)  # its replicas before the last scaling, and when that was

    def least(self, now):
        """How many pods must be ready after a deletion that the test did not make."""
        racing = sum(now < when + RACE_SECONDS for when in self.taken)
        if self.budget and "minAvailable" in self.budget:
            return min(self.budget["minAvailable"], self.replicas) - racing
        if self.budget:
            return self.replicas - self.budget["maxUnavailable"] - racing
        size = max(self.replicas, self.earlier[0] if now < self.earlier[1] + RACE_SECONDS else 0)
        return min(self.reached, self.replicas) - max(size // 4, 1)


class Availability:
    """A service is a Deployment, and its pods have its name as their `app` label.

    Without a PDB it may lose a quarter of its replicas, or one. The test says what it does to a service beforehand.
    """

    def __init__(self, clock=time.monotonic):
        self._clock, self._lock = clock, threading.Lock()
        self._services, self._excused = {}, set()
        self.problems = []

    def watch(self, api):
        return api.watch(PODS, self.observe)

    def expect(self, objects):
        budgets = {
            found["spec"]["selector"]["matchLabels"]["app"]: found["spec"]
            for found in objects
            if found["kind"] == "PodDisruptionBudget"
        }
        with self._lock:
            for found in objects:
                if found["kind"] == "Deployment":
                    name = found["metadata"]["name"]
                    self._services[name] = Service(found["spec"]["replicas"], budgets.get(name))

    def will_scale(self, name, replicas):
        with self._lock:
            service = self._services[name]
            service.earlier, service.replicas = (service.replicas, self._clock()), replicas
            service.reached = min(service.reached, replicas)

    def will_delete(self, pod):
        with self._lock:
            self._excused.add(pod["metadata"]["uid"])

    def observe(self, change, pod):
        metadata, now = pod["metadata"], self._clock()
        uid, app = metadata["uid"], metadata.get("labels", {}).get("app")
        with self._lock:
            if (service := self._services.get(app)) is None:
                return
            if change != "DELETED" and is_ready(pod):
                service.ready.add(uid)
                service.reached = max(service.reached, len(service.ready))
                return
            if uid not in service.ready:
                return
            service.ready.remove(uid)
            # A pod that is not being deleted turned unready with its node, and the test did that. If tidepack ends an
            # instance under a ready pod, the harness's judge says so.
            if uid in self._excused or (change != "DELETED" and "deletionTimestamp" not in metadata):
                service.taken.append(now)
                service.reached -= 1
                return
            if len(service.ready) < (least := service.least(now)):
                rule = "its PDB" if service.budget else "the rule for a service with no PDB"
                self.problems.append(
                    f"{app} had {len(service.ready)} of {service.replicas} pods ready when {metadata['name']} was "
                    f"deleted, and {rule} asks for {least}"
                )
