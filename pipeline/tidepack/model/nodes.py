"""Nodes."""

from tidepack.model.base import Value
from tidepack.model.resources import Resources
from tidepack.model.taints import Taint

# The EKS node monitoring agent sets one of these to False when it finds a fault that needs a repair.
AGENT_CONDITIONS = "AcceleratedHardwareReady", "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady"


class FailedCondition(Value, frozen=True):
    type: str
    reason: str = ""
    period: str = ""  # tells one failure from the next; the node's clock wrote it, so it is never read as a time


class Node(Value, frozen=True):
    name: str
    labels: dict[str, str]
    capacity: Resources
    allocatable: Resources
    uid: str = ""
    provider_id: str = ""
    taints: tuple[Taint, ...] = ()
    finalizers: tuple[str, ...] = ()
    created: float = 0
    ready: bool = True
    ready_changed: float = 0
    failed_conditions: tuple[FailedCondition, ...] = ()  # among AGENT_CONDITIONS
    cordoned: bool = False
    hold_annotated: bool = False
    cordon_annotated: bool = False  # we cordoned it because it is leaving
    protected: bool = False  # do-not-disrupt
    deleting: bool = False
    version: str = ""  # only on a node read from the API server

    @property
    def held(self) -> bool:
        """Whether the cordon is ours. `kubectl uncordon` ends the hold."""
        return self.cordoned and self.hold_annotated


class NodePatch(Value, frozen=True):
    """Changes to a node. None leaves a field alone, and removes a label or annotation."""

    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}
    taints: tuple[Taint, ...] | None = None
    finalizers: tuple[str, ...] | None = None
    cordoned: bool | None = None
