"""Sets aside records that cannot be decoded, so that one of them stops nothing else."""

from tidepack.model.records import MIRRORED
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric
from tidepack.state.cluster import ClusterState


def set_aside_unreadable(context: Context, state: ClusterState) -> None:
    """The watcher writes a mirrored record again. A working record is dropped, and its stage makes a new one."""
    for (kind, key), problem in state.unreadable.items():
        if context.store.set_aside(kind, key):
            context.metrics.count(Metric.RECORDS_SET_ASIDE, kind)
            log.warning("a record cannot be decoded, and is set aside", kind=kind, key=key, problem=problem)
    context.apply([Change(kind, key, None, None) for kind, key in state.unreadable if kind not in MIRRORED])
