"""The simulated cloud's own books. The demo is judged by these, not by tidepack's."""

import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from tidepack.model.base import Value
from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.resources import Resources
from tidepack.model.taints import Taint
from tidepack.ports.cloud import Instance, InstanceState, LaunchFailure, LaunchResult, Notice

IMAGE, SECURITY_GROUP = "ami-simulated", "sg-simulated"


class Option(Value, frozen=True):
    instance_type: str
    capacity: Resources
    allocatable: Resources


class Order(Value, frozen=True):
    """The simulated cloud's fleet request."""

    token: str
    claims: tuple[str, ...]
    zone: str
    capacity_type: str
    options: tuple[Option, ...]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    startup_taints: tuple[Taint, ...]
    cluster_uid: str = ""
    pool: str = ""


@dataclass
class Box:
    instance: Instance
    order: Order
    option: Option
    price: float
    registers: float
    ready: float
    tagged: bool = True  # without the cluster's tags, an instance can only be looked up by its id


class Machines:
    def __init__(
        self, catalog: Catalog, boot_seconds: float = 2, seed: int = 0, now: Callable[[], float] = time.time
    ) -> None:
        self.now = now  # the clock of the whole simulation
        self.catalog, self._boot, self._random = catalog, boot_seconds, random.Random(seed)
        self._types = {kind.name: kind for kind in catalog.types}
        self.boxes: dict[str, Box] = {}
        self.notices: dict[str, Notice] = {}
        self.stock: dict[tuple[str, str], int] = {}  # by type and zone; unlisted ones never run out
        self.shortages = self.duds = 0  # how many of the next fleets find no capacity, and instances never register
        self.fleet_calls = self.capacity_errors = 0
        self._answers: dict[str, LaunchResult] = {}
        self._launches: Counter[str] = Counter()

    def launch(self, order: Order) -> LaunchResult:
        self.fleet_calls += 1
        if order.token not in self._answers:
            self._answers[order.token] = self._fill(order)
        return self._answers[order.token]

    def _fill(self, order: Order) -> LaunchResult:
        if self.shortages:
            self.shortages -= 1
            self.stock |= {(option.instance_type, order.zone): 0 for option in order.options}
        instances, failures = list[Instance](), []
        for option in order.options:
            offering = option.instance_type, order.zone
            while len(instances) < len(order.claims) and self.stock.get(offering, 1):
                if offering in self.stock:
                    self.stock[offering] -= 1
                self._launches[order.claims[len(instances)]] += 1
                instances.append(self._start(order, option))
            if len(instances) < len(order.claims):
                failures.append(
                    LaunchFailure(
                        "InsufficientInstanceCapacity", "sold out", UnavailableOffering(*offering, order.capacity_type)
                    )
                )
        self.capacity_errors += bool(failures)
        return LaunchResult(tuple(instances), tuple(failures))

    def _start(self, order: Order, option: Option) -> Instance:
        name, now, zone = f"i-{len(self.boxes):017x}", self.now(), order.zone
        instance = Instance(name, option.instance_type, zone, f"aws:///{zone}/{name}", token=order.token, launched=now)
        instance = replace(instance, image=IMAGE, subnet=f"subnet-{zone}", security_groups=(SECURITY_GROUP,))
        instance = replace(instance, cluster_uid=order.cluster_uid, pool=order.pool)
        registers = float("inf") if self.duds else now + self._boot * self._random.uniform(0.3, 0.7)
        self.duds = max(self.duds - 1, 0)
        price = self._types[option.instance_type].price(zone, order.capacity_type) or 0
        self.boxes[name] = Box(
            instance, order, option, price, registers, registers + self._boot * self._random.uniform(0.2, 0.6)
        )
        return instance

    def update(self, instance_id: str, **fields: object) -> bool:
        if box := self.boxes.get(instance_id):
            box.instance = replace(box.instance, **fields)
        return box is not None

    def terminate(self, instance_id: str) -> bool:
        box = self.boxes.get(instance_id)
        return box is not None and box.tagged and self.update(instance_id, state=InstanceState.GONE)

    def running(self) -> list[Box]:
        return [box for box in self.boxes.values() if box.instance.state is InstanceState.RUNNING]

    @property
    def launched_twice(self) -> int:
        return sum(count > 1 for count in self._launches.values())
