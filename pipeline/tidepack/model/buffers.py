"""CapacityBuffers: spare room, counted in chunks of one pod's size."""

from enum import StrEnum

from tidepack.model.base import Value
from tidepack.model.pods import PodShape
from tidepack.model.resources import Resources
from tidepack.model.surge import Deployment

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
BUFFER_BATCH = "buffers"  # stands for the batch on a NodeClaim that was launched for buffers
MESSAGE_PREFIX = "tidepack: "  # tells our conditions from those of another autoscaler


class BufferCondition(Value, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class CapacityBuffer(Value, frozen=True):
    namespace: str
    name: str
    uid: str = ""
    created: float = 0
    pod_template: str = ""
    scalable: str = ""  # Kind/name
    replicas: int | None = None
    percentage: int | None = None
    limits: Resources = {}
    problem: str = ""  # why its spec cannot be used
    # Its status, as the API server has it.
    status_replicas: int | None = None
    conditions: tuple[BufferCondition, ...] = ()
    transitions: dict[str, str] = {}  # each condition's lastTransitionTime, by type

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def has_foreign_status(self) -> bool:
        return any(not condition.message.startswith(MESSAGE_PREFIX) for condition in self.conditions)


class ScalableDeployment(Deployment, frozen=True):
    """A buffer takes its shape from a Deployment's pods. So the template is kept only while none of them is Ready."""

    template: PodShape | None = None


class BufferReason(StrEnum):
    """The values are public, as the reasons of a buffer's conditions."""

    HAS_ROOM = "HasRoom"
    NODES_STARTING = "NodesStarting"
    NO_ROOM = "NoRoom"
    INVALID = "Invalid"
    NOT_SERVED = "NotServed"


class BufferLaunches(Value, frozen=True):
    """It slows the refills down when the nodes that they launch turn out to be of no use."""

    claims: tuple[str, ...] = ()  # those that are still starting
    wasted: int = 0  # refills in a row
    until: float = 0
    configuration: str = ""  # a change to a pool or node class ends the wait


class BufferStatus(Value, frozen=True):
    """What the last refill found out about a buffer."""

    reason: BufferReason
    message: str
    chunks: int = 0
    ready: int = 0  # the chunks that have room on open nodes
    nodes: dict[str, int] = {}  # how many have room on each node, starting ones included
    launches: BufferLaunches = BufferLaunches()
    short_since: float = 0  # since when some chunk has had room on no node
    obstacle: str = ""  # why no node is launched for those
