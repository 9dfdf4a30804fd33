"""Seeded faults, of the kinds that tidepack promises to survive."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from tidepack.simulation.apiserver.storage import StatusError
from tidepack.simulation.cluster import SimulatedCluster

_LONGEST_DELAY = 20  # seconds, of a late task or a stale watch
_SHORTAGE_SECONDS = 120


@dataclass(frozen=True)
class FaultRates:
    """Each is a probability for one call or task, except for the two that say otherwise."""

    crash: float = 0.01  # the worker is killed right after a write to the cluster, the cloud or the store
    lost_task: float = 0.02
    doubled_task: float = 0.03
    late_task: float = 0.03
    cloud_error: float = 0.05  # the call is throttled
    lost_reply: float = 0.05  # the cloud carries the call out, and its answer never arrives
    no_capacity: float = 0.05  # a fleet's first choice is sold out for a while
    wipes_per_hour: float = 6
    stale_watches_per_hour: float = 15


NO_FAULTS = FaultRates(0, 0, 0, 0, 0, 0, 0, 0, 0)


class Faults:
    def __init__(self, cluster: SimulatedCluster, rates: FaultRates = NO_FAULTS, seed: int = 0) -> None:
        self.rates, self.random = rates, Random(f"faults {seed}")
        self.drawn = Counter[str]()
        self.on_crash: Callable[[], None] = lambda: None
        self._cluster, self._clock = cluster, cluster.clock

    def stop(self) -> None:
        self.rates = NO_FAULTS

    def _happens(self, name: str, probability: float) -> bool:
        if happens := probability > 0 and self.random.random() < probability:
            self.drawn[name] += 1
        return happens

    def delay(self) -> float:
        return self.random.uniform(1, _LONGEST_DELAY)

    def deliveries(self) -> list[float]:
        """The extra delay of each copy of a task."""
        if self._happens("lostTasks", self.rates.lost_task):
            return []
        first = self.delay() if self._happens("lateTasks", self.rates.late_task) else 0
        if self._happens("doubledTasks", self.rates.doubled_task):
            return [first, self.random.choice((first, self.delay()))]
        return [first]

    def after_effect(self) -> None:
        if self._happens("crashes", self.rates.crash):
            self.on_crash()
            self._clock.halt()

    def repeat(self, name: str, per_hour: float, action: Callable[[], None]) -> None:
        def strike() -> None:
            if self.rates is not NO_FAULTS:
                self.drawn[name] += 1
                action()
                self.repeat(name, per_hour, action)

        if per_hour:
            self._clock.after(self.random.expovariate(per_hour / 3600), strike)

    def handle(self, method: str, path: str, body: Any, query: Mapping[str, Any]) -> object:
        """Stands between tidepack and the cluster."""
        action = path.removeprefix("/cloud/") if path.startswith("/cloud/") else ""
        if action and self._happens("cloudErrors", self.rates.cloud_error):
            raise StatusError(429, "RequestLimitExceeded")
        if action == "launch" and self._happens("shortages", self.rates.no_capacity):
            stock, offering = self._cluster.ec2.stock, (body["options"][0]["instance_type"], body["zone"])
            stock[offering] = 0
            self._clock.after(_SHORTAGE_SECONDS, stock.pop, offering, None)
        reply = self._cluster.handle(method, path, body, query)
        if action in ("launch", "terminate", "acknowledge") or (not action and method != "GET"):
            self.after_effect()
            if action and self._happens("lostReplies", self.rates.lost_reply):
                raise StatusError(504, "the call timed out")
        return reply
