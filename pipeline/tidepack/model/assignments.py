"""A pending pod's way through the pipeline: its assignment, its batch and the confirmation of its bind."""

from enum import StrEnum

from tidepack.model.base import Value
from tidepack.model.pods import PodShape


class AssignmentPhase(StrEnum):
    """The values are part of the stored format."""

    WINDOW = "window"  # it waits in a pool's batching window
    BATCH = "batch"  # it waits for a pack worker
    PLACED = "placed"  # it has room on a node
    BOUND = "bound"  # we have bound it, and its room is kept until the mirror shows it there
    REFUSED = "refused"  # it has no node, and will be tried again


_STORED_NAMES = {
    "phase": "stage",
    "group": "holder",
    "configuration": "setup",
    "timer": "retry",
    "reservation": "slot",
    "batched": "closed",
}


class PodAssignment(Value, frozen=True, rename=_STORED_NAMES):
    """Where a pod stands. Each pod has one, changed by compare-and-set, so no pod is planned twice.

    Only `tidepack.state.assignments` makes or changes one. The stored format uses `group` and `timer` for a different
    thing in each phase, so read them through the properties.
    """

    phase: AssignmentPhase
    group: str
    since: float  # when it entered this phase
    seen: float = 0  # when tidepack first saw the pod
    batch: str = ""
    batched: float = 0  # when its last batch closed
    level: int = 0  # how many of its preferences have been dropped
    dropped: tuple[str, ...] = ()
    launches: int = 0  # nodes that were launched for it and that it did not run on
    configuration: str = ""  # a digest of the pools and node classes under which those were counted
    avoid: tuple[str, ...] = ()  # nodes on which it was planned in vain
    reason: str = ""  # why it was last refused
    timer: float = 0
    # Set while the pod still runs on a leaving node. The room is then reserved for its replacement pod.
    reservation: PodShape | None = None
    volume_claims: tuple[str, ...] = ()

    @property
    def pool(self) -> str:
        """The pool in whose window it waits."""
        return self.group if self.phase is AssignmentPhase.WINDOW else ""

    @property
    def node(self) -> str:
        """The name of the StateNode on which it has room."""
        return self.group if self.phase in (AssignmentPhase.PLACED, AssignmentPhase.BOUND) else ""

    @property
    def retry_at(self) -> float:
        """When a refused pod is tried again at the latest."""
        return self.timer if self.phase is AssignmentPhase.REFUSED else 0

    @property
    def reservation_end(self) -> float:
        """When a reservation lapses. It is zero until the evicted pod is gone."""
        return self.timer if self.reservation else 0

    @property
    def owes_no_backoff(self) -> bool:
        """Whether it has waited since its last node, or that node was never launched."""
        return self.timer > 0


class Batch(Value, frozen=True):
    id: str
    pool: str
    closed: float
    why: str  # why it was closed
    pods: int
    relaxing: bool = False
    starts: int = 0  # how many workers began it, and neither finished it nor handed it back
    conflicts: int = 0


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
