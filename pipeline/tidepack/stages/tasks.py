"""Every task, declared once. To add one, write its stage and add a line here."""

from collections.abc import Callable
from enum import StrEnum
from functools import cached_property
from pkgutil import resolve_name
from typing import NamedTuple, Self

from tidepack.stages.settings import PipelineSettings

# Only workers of the `launch` queue have credentials for the cluster and the cloud.
QUEUES = CONTROL, PACKING, LAUNCHING, DISRUPTING = "control", "pack", "launch", "disrupt"


class Lease(NamedTuple):
    """It keeps two workers from doing the same work. Correctness rests on compare-and-set, not on this."""

    name: str  # `{}` stands for the task's argument
    deadlines: float = 1  # its length, in multiples of taskDeadlineSeconds


class Spec(NamedTuple):
    name: str  # part of the stored format
    queue: str
    stage: str  # `module:function` under tidepack.stages; stages send each other tasks, so this module imports none
    argument: str = ""  # what its one argument names, if it has one
    lease: Lease | None = None
    period: Callable[[PipelineSettings], float] | None = None  # the seconds between two messages from beat


class Task(StrEnum):
    spec: Spec

    def __new__(cls, name: str, *fields: object) -> Self:
        task = str.__new__(cls, name)
        task._value_, task.spec = name, Spec._make((name, *fields))
        return task

    BATCH = Spec("tidepack.batch", CONTROL, "provisioning.batch:batch", lease=Lease("batcher"))
    PACK = Spec("tidepack.pack", PACKING, "provisioning.pack:pack", "batch", Lease("batch:{}"))
    RELAX = Spec("tidepack.relax", PACKING, "provisioning.pack:pack", "batch", Lease("batch:{}"))
    GANGS = Spec("tidepack.gangs", PACKING, "gangs.review:review", lease=Lease("gangs"))
    SETTLE_GANGS = Spec("tidepack.settle_gangs", LAUNCHING, "gangs.settle:settle", lease=Lease("settle-gangs"))
    LAUNCH = Spec("tidepack.launch", LAUNCHING, "nodeclaim.launch:launch", "attempt", Lease("launch:{}"))
    BIND = Spec("tidepack.bind", LAUNCHING, "provisioning.bind:bind", "claim", Lease("claim:{}"))
    DRAIN = Spec("tidepack.drain", LAUNCHING, "nodeclaim.drain:drain", "claim", Lease("claim:{}"))
    ANNOUNCE = Spec("tidepack.announce", LAUNCHING, "status.announce:announce", "events", Lease("events:{}"))
    MOVE = Spec("tidepack.move", LAUNCHING, "disruption.execute:execute", "move", Lease("move:{}"))
    STEER = Spec("tidepack.steer", LAUNCHING, "disruption.steer:steer", lease=Lease("steer"))
    SCALE = Spec("tidepack.scale", LAUNCHING, "static_pools.reconcile:reconcile", "pool", Lease("scale:{}"))
    UNDO_SURGE = Spec("tidepack.undo_surge", LAUNCHING, "surge.undo:undo", "pod", Lease("pod:{}"))
    REFILL = Spec("tidepack.refill", DISRUPTING, "headroom.refill:refill", lease=Lease("refill"))
    BUFFER_STATUS = Spec("tidepack.buffer_status", LAUNCHING, "headroom.status:write_statuses", lease=Lease("buffers"))
    MIGRATE = Spec("tidepack.migrate", LAUNCHING, "migration.advance:advance", "pool", Lease("migrate:{}"))
    PLAN_MIGRATION = Spec("tidepack.plan_migration", DISRUPTING, "migration.plan:plan", "pool", Lease("target:{}", 6))
    DISRUPT = Spec(
        "tidepack.disrupt", DISRUPTING, "disruption.scan:scan", "", Lease("disrupt", 2), lambda s: s.disruption_seconds
    )
    SWEEP = Spec("tidepack.sweep", CONTROL, "sweep:sweep", period=lambda s: s.sweep_seconds)
    REAP = Spec("tidepack.reap", LAUNCHING, "nodeclaim.reap:reap", "", Lease("reap", 6), lambda s: s.reap_seconds)
    REFRESH = Spec(
        "tidepack.refresh", LAUNCHING, "status.refresh:refresh", "", Lease("refresh", 3), lambda s: s.refresh_seconds
    )
    QUOTAS = Spec("tidepack.quotas", LAUNCHING, "status.supply:refresh_quotas")
    RESERVATIONS = Spec(
        "tidepack.reservations", LAUNCHING, "nodeclaim.capacity_reservations:end_reservations", "", Lease("reserved", 3)
    )
    PRICES = Spec("tidepack.prices", LAUNCHING, "status.catalog:refresh_prices")
    INTERRUPTIONS = Spec(
        "tidepack.interruptions", LAUNCHING, "nodeclaim.interruptions:interruptions", period=lambda _: 2
    )
    ACCOUNT = Spec("tidepack.account", DISRUPTING, "history.account:account", period=lambda _: 15)
    HEALTH = Spec("tidepack.health", LAUNCHING, "nodeclaim.health:health", "", Lease("health", 6), lambda _: 30)

    @cached_property
    def stage(self) -> Callable[..., str]:
        """It takes a context and the task's argument, and returns a summary for Flower."""
        stage: Callable[..., str] = resolve_name(f"tidepack.stages.{self.spec.stage}")
        return stage

    @property
    def lease(self) -> Lease:
        assert self.spec.lease is not None, f"{self} declares no lease"
        return self.spec.lease


def periods(settings: PipelineSettings, *, interruptions: bool) -> dict[Task, float]:
    """The tasks that beat sends. Without an interruption queue there is nothing to poll."""
    found = {task: task.spec.period(settings) for task in Task if task.spec.period}
    return {task: seconds for task, seconds in found.items() if interruptions or task is not Task.INTERRUPTIONS}
