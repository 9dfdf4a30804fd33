"""What the pipeline keeps in its store: the cluster's mirror and its own working records."""

from enum import StrEnum

from tidepack.model.base import Value
from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod, PodDisruptionBudget, PodShape
from tidepack.model.safeguards import AwaitedWorkload, Breaker, NodeBackoff, Removal, Timer
from tidepack.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass


class AssignmentPhase(StrEnum):
    WINDOW = "window"
    BATCH = "batch"
    PLACED = "placed"
    BOUND = "bound"  # and confirmed; the ticket holds the pod's room until the mirror shows it there
    REFUSED = "refused"


class PodAssignment(Value, frozen=True, rename={"configuration": "setup", "phase": "stage", "reservation": "slot"}):
    """Where a pod stands in the pipeline. One a pod, changed by compare-and-set, so no pod is claimed twice."""

    phase: AssignmentPhase
    holder: str  # the window's pool, the batch, or the claim or node; for a refusal, the circumstances
    since: float
    seen: float = 0
    batch: str = ""
    closed: float = 0
    level: int = 0  # preferences dropped
    dropped: tuple[str, ...] = ()
    launches: int = 0  # nodes bought for it that it did not land on
    configuration: str = ""  # the pools and classes under which those were counted
    avoid: tuple[str, ...] = ()
    reason: str = ""
    retry: float = 0
    # Set while the pod still runs on a node that is leaving: the room is a slot for its successor.
    reservation: PodShape | None = None
    volume_claims: tuple[str, ...] = ()


class Batch(Value, frozen=True):
    id: str
    pool: str
    closed: float
    why: str
    pods: int
    relaxing: bool = False
    starts: int = 0  # by workers that neither finished it nor handed it back
    conflicts: int = 0


class CommandStep(StrEnum):
    CHECKING = "checking"
    WAITING = "waiting"
    DRAINING = "draining"
    SETTLING = "settling"


class DisruptionCommand(Value, frozen=True):
    """A voluntary disruption under way."""

    id: str
    reason: str
    summary: str
    sources: tuple[str, ...]
    replacements: tuple[str, ...]
    destinations: tuple[str, ...]
    pods: tuple[str, ...]
    step: CommandStep
    deadline: float
    saving: float = 0


class DisruptionStatus(Value, frozen=True):
    """What the last consolidation scan made of a node."""

    pods: str  # a digest, which shows when they change
    changed: float
    kept: str = ""


class Event(Value, frozen=True):
    """A Kubernetes Event."""

    kind: "Kind"
    name: str
    reason: str
    message: str
    namespace: str = ""
    uid: str = ""
    warning: bool = False


class PauseState(Value, frozen=True):
    launches: bool = False
    disruption: bool = False


class Confirmation(Value, frozen=True, omit_defaults=False, rename="camel"):
    """A bind that the API server has accepted. This is public: see docs/compatibility.md."""

    id: str
    pod: str
    node: str
    planned_node: str | None
    bound_by: str
    time: float
    latency_seconds: float
    batch: str = ""
    claim: str = ""
    relaxed: tuple[str, ...] = ()
    stage_seconds: dict[str, float] = {}
    format: int = 1


class Kind(StrEnum):
    """The values are part of the stored format."""

    POD = "pod"
    NODE = "node"
    NODE_CLAIM = "claim"
    POOL = "pool"
    NODE_CLASS = "nodeclass"
    DAEMON_SET = "daemonset"
    NAMESPACE = "namespace"
    VOLUME_CLAIM = "volumeclaim"
    VOLUME = "volume"
    STORAGE_CLASS = "storageclass"
    VOLUME_LIMITS = "volumelimits"
    DISRUPTION_BUDGET = "pdb"
    KARPENTER_POOL = "karpenterpool"
    PAUSE = "brakes"
    PROBLEM = "problem"  # an object that could not be read, under "kind/key"

    PLANNED = "planned"  # a claim that the mirror does not have yet
    ASSIGNMENT = "ticket"
    BATCH = "batch"
    DISRUPTION_COMMAND = "move"
    UNAVAILABLE_OFFERING = "shun"
    CATALOG = "catalog"
    RESOLVED = "resolved"
    DISRUPTION_STATUS = "verdict"
    EVENTS = "events"  # waiting to be posted
    NOTE = "note"
    TIMER = "timer"
    REMOVALS = "removals"
    AWAITED_WORKLOAD = "awaitedworkload"
    NODE_BACKOFF = "nodebackoff"
    BREAKER = "breaker"


_KINDS = list(Kind)
MIRRORED = frozenset(_KINDS[: _KINDS.index(Kind.PLANNED)])  # the watcher writes these, and workers write the rest


TYPES: dict[Kind, type] = {
    Kind.POD: Pod,
    Kind.NODE: Node,
    Kind.NODE_CLAIM: NodeClaim,
    Kind.POOL: NodePool,
    Kind.NODE_CLASS: NodeClass,
    Kind.DAEMON_SET: PodShape,
    Kind.NAMESPACE: dict[str, str],
    Kind.VOLUME_CLAIM: PersistentVolumeClaim,
    Kind.VOLUME: PersistentVolume,
    Kind.STORAGE_CLASS: StorageClass,
    Kind.VOLUME_LIMITS: dict[str, int],
    Kind.DISRUPTION_BUDGET: PodDisruptionBudget,
    Kind.KARPENTER_POOL: NodePool,
    Kind.PAUSE: PauseState,
    Kind.PROBLEM: str,
    Kind.PLANNED: NodeClaim,
    Kind.ASSIGNMENT: PodAssignment,
    Kind.BATCH: Batch,
    Kind.DISRUPTION_COMMAND: DisruptionCommand,
    Kind.UNAVAILABLE_OFFERING: UnavailableOffering,
    Kind.CATALOG: Catalog,
    Kind.RESOLVED: ResolvedNodeClass,
    Kind.DISRUPTION_STATUS: DisruptionStatus,
    Kind.EVENTS: tuple[Event, ...],
    Kind.NOTE: str,
    Kind.TIMER: Timer,
    Kind.REMOVALS: dict[str, Removal],  # by NodeClaim
    Kind.AWAITED_WORKLOAD: AwaitedWorkload,
    Kind.NODE_BACKOFF: NodeBackoff,
    Kind.BREAKER: Breaker,
}
RESTORED = "restored"  # the note which says that this epoch has its tickets back
ONLY = "only"  # the key in a kind that has one record
