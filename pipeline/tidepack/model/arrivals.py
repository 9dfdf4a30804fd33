"""What tells how pods and nodes will arrive: controllers' templates, and what earlier arrivals have shown."""

from tidepack.model.base import Value
from tidepack.model.pods import ContainerSize, PodShape
from tidepack.model.taints import Taint

DAEMON_SET_REVISION = "pod-template-generation"  # a label on a DaemonSet's pods


class PodTemplate(Value, frozen=True):
    """A controller's pod template, before admission."""

    shape: PodShape
    containers: tuple[ContainerSize, ...] = ()
    # The labels of the pods that were made from this very template. None if nothing tells them from older ones.
    revision: dict[str, str] | None = None
    partition: int = 0  # a StatefulSet makes the pods below this ordinal from their old template again
    awaits_termination: bool = False  # a Job that replaces a pod only when it has stopped
    done: int = 0  # of the pods that a gang's Job runs at a time, those that have succeeded and have no work to follow


class ArrivedPod(Value, frozen=True):
    """A workload's pod that was not as planned. It is remembered for when no live pod shows it any more."""

    shape: PodShape
    containers: tuple[ContainerSize, ...] = ()
    created: float = 0
    template: str = ""  # for a DaemonSet: the id of the template's shape
    # For a DaemonSet: the pools whose nodes gain a label that it selects, each with the instance types that do not.
    pools: dict[str, tuple[str, ...]] = {}


class PoolCorrection(Value, frozen=True):
    """How a pool's nodes differ for good from what the pool declares."""

    configuration: str  # a change to the pool, its node class or a DaemonSet may have mended it
    until: float
    taints: tuple[Taint, ...] = ()
    labels: dict[str, str | None] = {}  # None is a label that never comes
    lapsed: bool = False  # plans ignore it, and it is kept only to recognise the same miss again
