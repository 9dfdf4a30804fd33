"""The cloud's own books. The bill and the judge read these, and never tidepack's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.capacity_reservations import CAPACITY_BLOCK
from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.instances import TerminateOutcome, TerminateResult
from tidepack.model.reservation_supply import FULL, reservation_closed
from tidepack.model.resources import Resources
from tidepack.model.taints import Taint
from tidepack.ports.cloud import (
    RESERVATION_INTERRUPTION,
    SPOT_INTERRUPTION,
    Instance,
    InstanceState,
    LaunchFailure,
    LaunchResult,
    Notice,
)
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.cloud.capacity_reservations import DeclaredReservation, Reservations

IMAGE, SECURITY_GROUP = "ami-simulated", "sg-simulated"
_WARNING_SECONDS = 120  # from a spot interruption's notice until the instance is taken
_LISTED_SECONDS = 3600  # how long EC2 still lists a terminated instance
_NOTICES_A_CALL = 10


class LaunchOption(Value, frozen=True):
    instance_type: str
    capacity: Resources
    allocatable: Resources


class FleetRequest(Value, frozen=True):
    """It holds what the user data would tell the kubelet, too."""

    token: str
    claims: tuple[str, ...]
    pool: str
    zone: str
    capacity_type: str
    options: tuple[LaunchOption, ...]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    startup_taints: tuple[Taint, ...]
    cluster_uid: str = ""


@dataclass(eq=False)
class Machine:
    instance: Instance
    request: FleetRequest
    option: LaunchOption
    claim: str  # the NodeClaim that it was launched for
    price: float
    ended: float | None = None
    terminated: bool = False  # it may still be shutting down
    reclaimed: bool = False  # the cloud ended it, and not tidepack
    billed_from: float = 0  # when its reservation ended; it had no price until then

    @property
    def running(self) -> bool:
        return self.instance.state is InstanceState.RUNNING

    @property
    def node_name(self) -> str:
        return f"node-{self.instance.id[-6:]}"


class Ec2:
    def __init__(self, clock: VirtualClock, catalog: Catalog, shutdown_seconds: float = 0) -> None:
        self.catalog, self.types = catalog, {kind.name: kind for kind in catalog.types}
        self.machines: dict[str, Machine] = {}  # all that there have ever been
        self.running: dict[str, Machine] = {}
        self.notices: dict[str, Notice] = {}
        self.failed_checks: dict[str, str] = {}  # by instance id
        self.zonal_shifts: dict[str, str] = {}  # by zone; a simulated zone's id is its name
        self.stock: dict[tuple[str, str], int] = {}  # by type and zone; an offering that is not listed never runs out
        self.reservations = Reservations(clock, self._end_reservation)
        self.observers: list[Callable[[Machine], None]] = []  # told when a machine starts, and when it stops running
        self.request_hooks: list[Callable[[str, Any], None]] = []  # each may refuse a call by raising StatusError
        self.fleet_calls = self.capacity_errors = 0
        # So many of the next fleets find their offerings sold out for good, or are launched but get no reply.
        self.shortages = self.lost_replies = 0
        self._clock, self._shutdown_seconds = clock, shutdown_seconds
        self._listed: dict[str, Machine] = {}
        self._answers: dict[str, LaunchResult] = {}

    def launch(self, request: FleetRequest) -> LaunchResult:
        self.fleet_calls += 1
        if request.token not in self._answers:
            self._answers[request.token] = self._fill(request)
        if self.lost_replies:
            self.lost_replies -= 1
            raise StatusError(504, "the call timed out")
        return self._answers[request.token]

    def _fill(self, request: FleetRequest) -> LaunchResult:
        if request.capacity_type == keys.RESERVED:
            return self._fill_reservation(request)
        if self.shortages:
            self.shortages -= 1
            self.stock |= {(option.instance_type, request.zone): 0 for option in request.options}
        instances, failures = list[Instance](), []
        for option in request.options:
            offering = option.instance_type, request.zone
            while len(instances) < len(request.claims) and self.stock.get(offering, 1):
                if offering in self.stock:
                    self.stock[offering] -= 1
                instances.append(self._start(request, option, request.claims[len(instances)]))
            if len(instances) < len(request.claims):
                unavailable = UnavailableOffering(*offering, request.capacity_type)
                failures.append(LaunchFailure("InsufficientInstanceCapacity", "There is no capacity.", unavailable))
        self.capacity_errors += bool(failures)
        return LaunchResult(tuple(instances), tuple(failures))

    def _fill_reservation(self, request: FleetRequest) -> LaunchResult:
        name, option, instances = request.labels[keys.RESERVATION_ID], request.options[0], list[Instance]()
        for claim in request.claims:
            if not self.reservations.has_room(name, option.instance_type, request.zone):
                self.capacity_errors += 1
                return LaunchResult(tuple(instances), (LaunchFailure(FULL, "It is full.", reservation_closed(name)),))
            instances.append(self._start(request, option, claim, name))
            self.reservations.instances[name].append(instances[-1].id)
        return LaunchResult(tuple(instances))

    def _end_reservation(self, instance_id: str, reservation: DeclaredReservation) -> None:
        machine = self.machines[instance_id]
        if reservation.reservation_type == CAPACITY_BLOCK:
            self.terminate(instance_id, reclaimed=True)
        elif reservation.interruptible:
            self.interrupt(instance_id, RESERVATION_INTERRUPTION)
        else:
            self.reservations.instances[reservation.id].remove(instance_id)
            machine.instance, machine.billed_from = replace(machine.instance, reservation=""), self._clock.time()
            machine.request = replace(machine.request, capacity_type=keys.ON_DEMAND)
            machine.price = self.types[reservation.instance_type].on_demand_price or 0

    def _start(self, request: FleetRequest, option: LaunchOption, claim: str, reservation: str = "") -> Instance:
        name, zone = f"i-{len(self.machines):017x}", request.zone
        instance = Instance(
            name,
            option.instance_type,
            zone,
            f"aws:///{zone}/{name}",
            token=request.token,
            launched=self._clock.time(),
            image=IMAGE,
            subnet=f"subnet-{zone}",
            security_groups=(SECURITY_GROUP,),
            pool=request.pool,
            cluster_uid=request.cluster_uid,
            reservation=reservation,
        )
        offering = self.types[option.instance_type].offering(zone, request.capacity_type)
        machine = Machine(instance, request, option, claim, offering.price if offering and not reservation else 0)
        self.machines[name] = self.running[name] = self._listed[name] = machine
        for observer in self.observers:
            observer(machine)
        return instance

    def stop(self, instance_id: str) -> None:
        if machine := self.running.pop(instance_id, None):
            machine.instance = replace(machine.instance, state=InstanceState.STOPPED)
            for observer in self.observers:
                observer(machine)

    def terminate(self, instance_id: str, *, reclaimed: bool = False) -> bool:
        if (machine := self._listed.get(instance_id)) and not machine.terminated:
            machine.terminated, machine.reclaimed = True, reclaimed
            self.stop(instance_id)
            if self._shutdown_seconds:
                self._clock.after(self._shutdown_seconds, self._end, machine)
            else:
                self._end(machine)
        return machine is not None

    def _end(self, machine: Machine) -> None:
        machine.instance, machine.ended = replace(machine.instance, state=InstanceState.GONE), self._clock.time()
        if reservation := machine.instance.reservation:
            self.reservations.instances[reservation].remove(machine.instance.id)
        self._clock.after(_LISTED_SECONDS, self._listed.pop, machine.instance.id)

    def interrupt(self, instance_id: str, cause: str = SPOT_INTERRUPTION) -> None:
        """Sends the warning, and takes the instance two minutes later."""
        is_spot = cause == SPOT_INTERRUPTION
        self.notices[instance_id] = Notice(instance_id, (instance_id,), cause, drain=True, avoid_offering=is_spot)
        self._clock.after(_WARNING_SECONDS, lambda: self.terminate(instance_id, reclaimed=True))

    def handle(self, action: str, body: Any) -> object:
        """One call of the cloud port."""
        for hook in self.request_hooks:
            hook(action, body)
        match action:
            case "catalog":
                return replace(self.catalog, fetched=self._clock.time())
            case "zones":
                return sorted({zone for kind in self.catalog.types for zone in kind.zones})
            case "capacity-reservations":
                return self.reservations.listing()
            case "launch":
                return self.launch(msgspec.convert(body, FleetRequest))
            case "instances":
                machines = filter(None, map(self._listed.get, body["ids"])) if body["ids"] else self._listed.values()
                return [machine.instance for machine in machines if body["token"] in ("", machine.instance.token)]
            case "name":
                if machine := self._listed.get(body["id"]):
                    machine.instance = replace(machine.instance, claim=body["claim"])
                return machine is not None
            case "terminate":
                accepted, unknown = TerminateOutcome.ACCEPTED, TerminateOutcome.UNKNOWN
                return {name: TerminateResult(accepted if self.terminate(name) else unknown) for name in body["ids"]}
            case "status-checks":
                return {name: check for name, check in self.failed_checks.items() if name in self.running}
            case "zonal-shifts":
                return self.zonal_shifts
            case "notices":
                return list(self.notices.values())[:_NOTICES_A_CALL]
            case "acknowledge":
                return self.notices.pop(body["receipt"], None) is not None
        raise StatusError(404, f"the simulated cloud has no action {action}")
