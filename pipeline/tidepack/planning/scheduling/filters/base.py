"""What a filter must provide."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from enum import IntEnum, auto

from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.scheduling.node_table import Nodes


class Miss(IntEnum):
    """What ruled a pool out. A higher value is a nearer miss, and a refused pod is told of the nearest first."""

    TAINT = auto()
    NO_OFFERING = auto()
    LABELS = auto()
    NODE_CLASS = auto()
    SIZE = auto()
    DAEMON_SET = auto()
    MIN_VALUES = auto()
    UNAVAILABLE = auto()
    LIMIT = auto()
    TOPOLOGY = auto()


class Filter(ABC):
    """One scheduling rule and its explanation.

    The shape already has its volumes' rules and the preferences that it has not dropped.
    """

    miss = Miss.LABELS

    @abstractmethod
    def key(self, shape: PodShape) -> Hashable:
        """Everything that the filter reads from the shape. Shapes with equal keys share one cached result."""

    @abstractmethod
    def passing(self, shape: PodShape, nodes: Nodes) -> Bits:
        """Which of the existing nodes, or of the offerings, the pod may run on."""

    @abstractmethod
    def reason(self, shape: PodShape, pool: NodePool, offerings: Offerings, candidates: Bits) -> str:
        """Says why none of `candidates` passes. They are the pool's offerings that the earlier filters left.

        The text follows "Pool NAME: " and has no full stop.
        """

    def required_labels(self, shape: PodShape) -> Iterable[str]:
        """The node labels that decide the result. The pod avoids a NodeClaim for which one of them is still open."""
        return ()
