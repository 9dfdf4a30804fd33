"""What the stages need from the outside. Errors are named for what the caller must do next."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import StrEnum
from typing import NamedTuple, Protocol

from tidepack.manifests.common import Document
from tidepack.model.base import Value
from tidepack.model.catalog import Catalog, InstanceType, UnavailableOffering
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod, PodDisruptionBudget, Workload
from tidepack.model.records import Confirmation, Event, Kind


class OutageError(Exception):
    """Redis, the API server or the cloud did not answer, or refused. The sweep will send the work again."""


class ConflictError(Exception):
    """Someone else changed the object first: look again."""


class BusyError(OutageError):
    """The outcome is unknown, or the call was throttled: repeat the very same call, later."""

    def __init__(self, message: str, wait: float = 1) -> None:
        super().__init__(message)
        self.wait = wait


class RefusedError(OutageError):
    """A definite no, for want of a permission or a right configuration: tell the operator."""


class Change(NamedTuple):
    """Compare-and-set on one record. None is "absent"."""

    kind: Kind
    key: str
    old: object
    new: object
    confirmation: Confirmation | None = None  # published if, and only if, the change is made


class LimitGrant(NamedTuple):
    """A plan's use of one limit."""

    key: str
    amount: int
    ceiling: int  # for the running total of all grants under that key


class CommitGuards(NamedTuple):
    """What must be unchanged since a plan's snapshot for the plan to hold."""

    since: int = 0
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    grants: Sequence[LimitGrant] = ()


class Unreadable(NamedTuple):
    """Stands in a feed for a record that cannot be decoded. To a compare-and-set, such a record is absent."""

    problem: str


class ChangeFeed(NamedTuple):
    epoch: str  # empty while the mirror is missing, stale or being rebuilt
    position: int
    complete: bool  # these are all the records, not the changes
    records: Iterable[tuple[Kind, str, object]]


class Store(Protocol):
    def read(self, epoch: str, position: int) -> ChangeFeed:
        """What has changed after `position`, or everything if that is no longer known."""

    def commit(self, epoch: str, changes: Sequence[Change], guards: CommitGuards | None = None) -> str:
        """All or nothing. Returns what stood in the way, or an empty string."""

    def apply(self, epoch: str, changes: Sequence[Change]) -> list[bool]:
        """Each change on its own."""

    def set_aside(self, kind: Kind, key: str) -> bool:
        """Keeps a copy of an unreadable record, and has a mirrored one written again. False if that is under way."""

    def granted(self) -> dict[str, int]: ...
    def lease(self, name: str, seconds: float) -> AbstractContextManager[bool]: ...
    def leased(self, names: Sequence[str]) -> list[bool]: ...
    def first(self, names: Sequence[str], seconds: float) -> list[bool]:
        """For each name, whether nobody asked for it in that time."""

    def take(self, bucket: str, burst: float, refill: float, amount: float = 1) -> float:
        """From a token bucket that all workers share. Returns 0, or the seconds until there is enough."""

    def next_number(self, counter: str) -> int: ...
    def add_metrics(self, increments: Mapping[str, float]) -> None: ...
    def set_gauges(self, group: str, values: Mapping[str, float]) -> None: ...


class Task(StrEnum):
    """The values are part of the stored format."""

    BATCH = "tidepack.batch"
    PACK = "tidepack.pack"
    RELAX = "tidepack.relax"
    LAUNCH = "tidepack.launch"
    BIND = "tidepack.bind"
    DRAIN = "tidepack.drain"
    ANNOUNCE = "tidepack.announce"
    MOVE = "tidepack.move"
    DISRUPT = "tidepack.disrupt"
    SWEEP = "tidepack.sweep"
    REAP = "tidepack.reap"
    REFRESH = "tidepack.refresh"
    INTERRUPTIONS = "tidepack.interruptions"


class Queue(Protocol):
    def send(self, task: Task, *ids: str, delay: float = 0) -> None: ...
    def backed_up(self) -> set[Task]:
        """The tasks whose queue holds messages that no worker has taken yet."""


class Clock(Protocol):
    def time(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


class Cluster(Protocol):
    """Reads here go to the API server, never to the mirror."""

    def identity(self) -> str:
        """The UID of kube-system. Unlike a cluster's name, it cannot be copied from one installation to another."""

    def node(self, name: str) -> Node | None: ...
    def find_node(self, provider_id: str) -> Node | None:
        """It lists all nodes, so it is for the rare case in which the node's name is not known."""

    def workload(self, namespace: str, owner: str) -> Workload | None:
        """None for a kind of owner that we cannot read. One that is gone wants no replicas."""

    def lease_renewals(self, name: str) -> list[str]:
        """The last renewal of each held Lease of that name, in any namespace, as its holder wrote it."""

    def pods_on(self, node: str) -> list[Pod]: ...
    def budgets(self) -> list[PodDisruptionBudget]: ...
    def attached_volumes(self, node: str) -> int: ...
    def exists(self, kind: Kind, name: str) -> bool:
        """False also for an object that is being deleted."""

    def claim(self, name: str) -> NodeClaim | None: ...
    def claims(self) -> list[NodeClaim]: ...
    def create_claim(self, claim: NodeClaim) -> NodeClaim:
        """Returns the stored one, which is another's if it was there first."""

    def update_claim(self, claim: NodeClaim) -> NodeClaim: ...
    def delete_claim(self, name: str) -> None: ...
    def finish_claim(self, claim: NodeClaim) -> None:
        """Deletes it and lifts the finalizer."""

    def patch_node(self, node: Node, patch: NodePatch) -> Node: ...
    def delete_node(self, node: Node) -> None: ...
    def bind(self, pods: Sequence[Pod], node: str) -> list[bool]:
        """All at once. False for a pod that is gone, was bound already, or may not be bound."""

    def evict(self, pod: Pod) -> str:
        """Returns the API server's refusal, if any: a PDB's, a policy's or a webhook's. It concerns this pod only."""

    def delete_pod(self, pod: Pod, grace: int) -> str:
        """Returns the API server's refusal, if any."""

    def patch_status(self, kind: Kind, name: str, status: Document) -> None: ...
    def post(self, event: Event) -> None: ...


class Fleet(NamedTuple):
    """What to launch: as many equal nodes as there are claims."""

    claim: NodeClaim
    node_class: NodeClass
    resolved: ResolvedNodeClass
    types: Sequence[InstanceType]
    cluster_uid: str = ""


class InstanceState(StrEnum):
    RUNNING = "running"  # or starting
    STOPPED = "stopped"  # or on its way down
    GONE = "gone"


class Instance(Value, frozen=True):
    id: str
    instance_type: str
    zone: str
    provider_id: str
    state: InstanceState = InstanceState.RUNNING
    token: str = ""
    claim: str = ""
    named: bool = False
    launched: float = 0
    image: str = ""
    subnet: str = ""
    security_groups: tuple[str, ...] = ()
    pool: str = ""
    cluster_uid: str = ""  # empty on an instance of the first release


class LaunchFailure(Value, frozen=True):
    code: str
    message: str
    unavailable: UnavailableOffering | None = None
    report: bool = False  # the operator must act: a quota, a permission, the configuration


class LaunchResult(Value, frozen=True):
    """A definite answer."""

    instances: tuple[Instance, ...] = ()
    failures: tuple[LaunchFailure, ...] = ()


SPOT_INTERRUPTION = "SpotInterruption"


class Notice(Value, frozen=True):
    receipt: str
    instances: tuple[str, ...] = ()  # none for a message that is foreign or malformed
    cause: str = ""
    drain: bool = False
    avoid_offering: bool = False


class Cloud(Protocol):
    def catalog(self, last: Catalog) -> Catalog:
        """Keeps the values of `last` for whatever cannot be had now."""

    def price_overrides(self) -> str:
        """A digest of the operator's own prices."""

    def resolve(self, node_class: NodeClass, *, read_only: bool = False) -> ResolvedNodeClass: ...
    def prepare(self, fleet: Fleet) -> str:
        """Returns the request that `launch` will send. It launches nothing."""

    def launch(self, request: str) -> LaunchResult:
        """The same request never launches twice."""

    def instances(self, *, ids: Sequence[str] = (), token: str = "") -> list[Instance]:
        """Those that are tagged with this cluster's name. A new one may be missing for minutes."""

    def lookup(self, instance_id: str) -> Instance | None:
        """Asks for one instance by its id, whatever its tags say."""

    def name_instance(self, instance: Instance, claim: NodeClaim) -> None: ...
    def terminate(self, instance_id: str) -> bool:
        """False if the cloud does not know the instance."""

    def notices(self) -> list[Notice]: ...
    def acknowledge(self, notice: Notice) -> None: ...
    def tidy(self) -> None:
        """Deletes launch templates that are no longer used."""
