"""What the pipeline keeps in its store: the cluster's mirror and its own working records."""

from enum import StrEnum

from tidepack.model.base import Value
from tidepack.model.catalog import Catalog, Shun
from tidepack.model.nodeclaims import Claim
from tidepack.model.nodeclasses import NodeClass, Resolved
from tidepack.model.nodepools import Pool
from tidepack.model.nodes import Node
from tidepack.model.pods import DisruptionBudget, Pod, PodShape
from tidepack.model.safeguards import AwaitedWorkload, Breaker, NodeBackoff, Removal, Timer
from tidepack.model.storage import StorageClass, Volume, VolumeClaim


class Stage(StrEnum):
    WINDOW = "window"
    BATCH = "batch"
    PLACED = "placed"
    BOUND = "bound"  # and confirmed; the ticket holds the pod's room until the mirror shows it there
    REFUSED = "refused"


class Ticket(Value, frozen=True):
    """Where a pod stands in the pipeline. One a pod, changed by compare-and-set, so no pod is claimed twice."""

    stage: Stage
    holder: str  # the window's pool, the batch, or the claim or node; for a refusal, the circumstances
    since: float
    seen: float = 0
    batch: str = ""
    closed: float = 0
    level: int = 0  # preferences dropped
    dropped: tuple[str, ...] = ()
    launches: int = 0  # nodes bought for it that it did not land on
    setup: str = ""  # the pools and classes under which those were counted
    avoid: tuple[str, ...] = ()
    reason: str = ""
    retry: float = 0
    # Set while the pod still runs on a node that is leaving: the room is a slot for its successor.
    slot: PodShape | None = None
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


class MoveStep(StrEnum):
    CHECKING = "checking"
    WAITING = "waiting"
    DRAINING = "draining"
    SETTLING = "settling"


class Move(Value, frozen=True):
    """A voluntary disruption under way."""

    id: str
    reason: str
    summary: str
    sources: tuple[str, ...]
    replacements: tuple[str, ...]
    destinations: tuple[str, ...]
    pods: tuple[str, ...]
    step: MoveStep
    deadline: float
    saving: float = 0


class Verdict(Value, frozen=True):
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


class Brakes(Value, frozen=True):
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
    CLAIM = "claim"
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
    BRAKES = "brakes"
    PROBLEM = "problem"  # an object that could not be read, under "kind/key"

    PLANNED = "planned"  # a claim that the mirror does not have yet
    TICKET = "ticket"
    BATCH = "batch"
    MOVE = "move"
    SHUN = "shun"
    CATALOG = "catalog"
    RESOLVED = "resolved"
    VERDICT = "verdict"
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
    Kind.CLAIM: Claim,
    Kind.POOL: Pool,
    Kind.NODE_CLASS: NodeClass,
    Kind.DAEMON_SET: PodShape,
    Kind.NAMESPACE: dict[str, str],
    Kind.VOLUME_CLAIM: VolumeClaim,
    Kind.VOLUME: Volume,
    Kind.STORAGE_CLASS: StorageClass,
    Kind.VOLUME_LIMITS: dict[str, int],
    Kind.DISRUPTION_BUDGET: DisruptionBudget,
    Kind.KARPENTER_POOL: Pool,
    Kind.BRAKES: Brakes,
    Kind.PROBLEM: str,
    Kind.PLANNED: Claim,
    Kind.TICKET: Ticket,
    Kind.BATCH: Batch,
    Kind.MOVE: Move,
    Kind.SHUN: Shun,
    Kind.CATALOG: Catalog,
    Kind.RESOLVED: Resolved,
    Kind.VERDICT: Verdict,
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
