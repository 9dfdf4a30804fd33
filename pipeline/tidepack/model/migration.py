"""A migration between another autoscaler's nodes and one of our pools. docs/karpenter.md describes it."""

from enum import StrEnum

import msgspec

from tidepack.model.base import Value
from tidepack.model.labels import GROUP
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.resources import Quantity

FORMAT = 1
BASELINE = f"{GROUP}/baseline"
# The keys of two NoSchedule taints, whose value is our pool's name. The first keeps a moved pod from landing on
# another node that is about to be drained. The second stays on a drained node until its owner removes it.
MIGRATING, MIGRATED = f"{GROUP}/migrating", f"{GROUP}/migrated"
REASON = "Migration"  # of its moves
TARGET = "migration"  # the `batch` of the NodeClaims that it launches
# The ids of its moves start with one of these. The first release's records can gain no field to say so.
FORWARD_MOVE, BACK_MOVE = "migrate-in-", "migrate-back-"


class Origin(StrEnum):
    """Whose the other nodes are. The values are public."""

    KARPENTER = "karpenter"
    CLUSTER_AUTOSCALER = "cluster-autoscaler"
    MANAGED_NODE_GROUP = "managed-node-group"


class MigrationPhase(StrEnum):
    """The values are public."""

    RUNNING = "Running"
    DONE = "Done"
    STALLED = "Stalled"
    ABORTED = "Aborted"


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    """Every field is always written, so that a merge patch replaces an earlier value whole."""


class Proposal(_Part, frozen=True):
    """Asks the pipeline for a plan. It changes nothing."""

    id: str
    back: bool
    selector: str  # of the other side's nodes
    karpenter_pools: tuple[str, ...]  # those that the command will switch off, or on again


class SourceNode(_Part, frozen=True):
    name: str
    uid: str
    pods: int
    stays: str = ""  # why it cannot be drained


class Baseline(_Part, frozen=True):
    """The other side before the first migration. This is public, as the annotation `tidepack.dev/baseline`."""

    format: int
    time: int
    origin: Origin = msgspec.field(name="from")
    hourly_cost: float
    nodes: int
    cpu: float  # cores
    memory: int  # bytes


class MigrationPlan(_Part, frozen=True):
    """The answer to a Proposal."""

    id: str
    problem: str = ""  # why the migration cannot start
    nodes: tuple[SourceNode, ...] = ()
    launches: tuple[tuple[str, int], ...] = ()  # instance types, and how many of each
    restarts: int = 0
    nodes_at_once: int = 0
    seconds: int = 0
    cost_before: float = 0
    cost_after: float | None = None  # unknown on the way back, where the other side chooses the nodes
    closes_pool: bool = False
    baseline: Baseline | None = None
    warnings: tuple[str, ...] = ()

    @property
    def to_drain(self) -> list[SourceNode]:
        return [node for node in self.nodes if not node.stays]


class MigrationRequest(_Part, frozen=True):
    """What a person has confirmed."""

    id: str
    back: bool
    selector: str
    karpenter_pools: tuple[str, ...]
    nodes: tuple[str, ...]  # the UIDs of the Nodes to drain
    staying: tuple[str, ...] = ()  # and of those that only take no pods meanwhile
    # On the way back to cluster-autoscaler, our pool launches nothing, or both would buy. Karpenter has its own guard.
    closes_pool: bool = False
    aborted: bool = False


class MigrationProgress(_Part, frozen=True):
    id: str
    phase: MigrationPhase
    nodes_left: int
    pods_left: int
    message: str
    time: int = 0  # renewed now and then, to show that the pipeline is alive


class KarpenterLimits(_Part, frozen=True):
    pool: str
    original: dict[str, Quantity]
    written: tuple[dict[str, Quantity], ...]  # before and after the last change that the command made


class MigrationRecord(_Part, frozen=True):
    """A NodePool's `status.migration`. Workers write `plan` and `progress`, and the command writes the rest."""

    format: int = FORMAT
    proposal: Proposal | None = None
    plan: MigrationPlan | None = None
    request: MigrationRequest | None = None
    progress: MigrationProgress | None = None
    limits: tuple[KarpenterLimits, ...] = ()

    @property
    def phase(self) -> MigrationPhase | None:
        if self.request is None:
            return None
        return self.progress.phase if self.progress and self.progress.id == self.request.id else MigrationPhase.RUNNING


class PoolMigration(Value, frozen=True):
    """What the mirror keeps of the record. It leaves out what changes often, as a changed pool ends back-offs."""

    proposal: Proposal | None = None  # only until it is answered
    request: MigrationRequest | None = None
    ended: bool = False

    @property
    def running(self) -> MigrationRequest | None:
        return self.request if self.request and not (self.ended or self.request.aborted) else None


class MigrationState(Value, frozen=True):
    """A running migration's working record. If it is lost, only its deadline starts again."""

    progress: MigrationProgress  # as last written to the NodePool
    least_left: int  # the fewest nodes and pods that it has had left
    changed: float  # when it last got further
    booting: bool = False
    outcome: MigrationProgress | None = None  # what it will report, once its marks are lifted


class ForeignClaim(NodeClaim, frozen=True):
    """Stands for another autoscaler's node in a move. It is never stored, and names no instance to terminate."""


def tainted_by(node: Node, key: str) -> str:
    """The pool whose migration has put that taint on the node, or ""."""
    return next((taint.value for taint in node.taints if taint.key == key), "")
