"""The scenario format. It is public: see docs/simulation.md. `msgspec.json.encode` writes a valid file."""

from typing import Annotated

from msgspec import Meta

from tidepack.manifests.common import Document
from tidepack.model.base import Strict
from tidepack.simulation.cloud.capacity_reservations import DeclaredReservation

MAX_FILE_BYTES = 256 << 20
MAX_SECONDS = 31 * 24 * 3600
MAX_EVENTS = 500_000
MAX_PODS = 150_000  # wanted at one time; Kubernetes supports no more

# Pod annotations that override `podStartSeconds` and `podStopSeconds` for one workload.
START_SECONDS, STOP_SECONDS = "simulation.tidepack.dev/start-seconds", "simulation.tidepack.dev/stop-seconds"

Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
DollarsPerHour = Annotated[float, Meta(ge=0, le=1e9)]


class Event(Strict, frozen=True):
    """Exactly one of `scale`, `restart`, `run`, `apply`, `delete` and `interrupt` is set.

    `scale`, `restart` and `delete` name an object in `namespace` as KIND/NAME. A bare NAME is a Deployment.
    """

    at: Seconds
    namespace: str = "default"
    scale: str = ""
    replicas: Count | None = None
    restart: str = ""
    run: Document | None = None  # a Pod or a Job
    seconds: Seconds | None = None  # how long each pod of `run` lasts after its bind; unset is for ever
    apply: Document | None = None  # creates the object, or replaces it; a new pod template starts a rollout
    delete: str = ""
    interrupt: Count | None = None  # so many spot instances get their two-minute warning


class Timings(Strict, frozen=True):
    """How long the cluster and the cloud take. The defaults are those of `make sandbox`."""

    boot_seconds: Seconds = 30  # from the launch until the Node appears
    node_ready_seconds: Seconds = 0  # from then until it is Ready
    shutdown_seconds: Seconds = 0  # from TerminateInstances until the instance is gone
    pod_start_seconds: Seconds = 0  # from a pod's bind until it is Ready
    pod_stop_seconds: Seconds = 0  # from its deletion until it is gone, but no longer than its grace period
    scheduler_qps: Annotated[float, Meta(gt=0, le=1e6)] = 100
    controller_qps: Annotated[float, Meta(gt=0, le=1e6)] = 100


class CostChange(Strict, frozen=True):
    """The cluster's nodes cost this much from `at` until the next change."""

    at: Seconds
    hourly_cost: DollarsPerHour


class Recorded(Strict, frozen=True):
    """What happened in the real cluster that the scenario was recorded from."""

    costs: tuple[CostChange, ...] = ()
    evictions: Count | None = None
    nodes_launched: Count | None = None


class Scenario(Strict, frozen=True):
    seconds: Seconds
    warm_up_seconds: Seconds = 0  # the start, which is not scored
    description: str = ""
    objects: tuple[Document, ...] = ()  # what exists at second 0
    events: tuple[Event, ...] = ()
    lower_bounds: tuple[DollarsPerHour, ...] = ()  # for equal steps after the warm-up; computed when absent
    timings: Timings = Timings()
    capacity_reservations: Annotated[tuple[DeclaredReservation, ...], Meta(max_length=1000)] = ()
    recorded: Recorded | None = None
