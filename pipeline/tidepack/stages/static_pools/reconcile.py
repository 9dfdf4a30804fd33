"""Brings one static pool to its replicas, and writes `status.nodes`."""

from collections.abc import Iterator, Sequence

from tidepack.model.nodepools import NodePool
from tidepack.model.records import Kind
from tidepack.model.safeguards import TimedCondition
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.static_pools.progress import is_resting, record_obstacle
from tidepack.stages.static_pools.scale_in import scale_in
from tidepack.stages.static_pools.scale_out import scale_out
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode
from tidepack.state.static_pools import missing_nodes, nodes_by_static_pool

_WRITTEN = "status.nodes:"  # the key of the note that holds what was last written, before the pool's name


def reconcile(context: ClusterContext, name: str) -> str:
    with context.lease(Task.SCALE, name) as held:
        if not held:
            return ""
        with context.view.current() as state:
            pool, nodes = state.pools.get(name), nodes_by_static_pool(state).get(name, [])
            written = state.notes.get(_WRITTEN + name)
            missing = missing_nodes(state, pool, nodes) if pool else 0
        if missing:
            summary = (scale_out if missing > 0 else scale_in)(context, name)
        else:
            summary = ""
            record_obstacle(context, name, "")
        if (note := _note(context, pool, nodes) if pool else None) != written:
            if note:
                context.cluster.patch_status(Kind.POOL, name, {"nodes": _started(nodes)})
            context.apply([Change(Kind.NOTE, _WRITTEN + name, written, note)])
    return summary


def pools_to_scale(context: Context, state: ClusterState, now: float) -> Iterator[str]:
    """For the sweep: the static pools with something to do, and the deleted ones that have left a record."""
    by_pool, waiting = nodes_by_static_pool(state), state.timers(TimedCondition.SCALING_BLOCKED)
    for name, nodes in by_pool.items():
        pool = state.pools[name]
        due = not is_resting(state, name, now) if missing_nodes(state, pool, nodes) else name in waiting
        if due or _note(context, pool, nodes) != state.notes.get(_WRITTEN + name):
            yield name
    noted = {key.removeprefix(_WRITTEN) for key in state.notes if key.startswith(_WRITTEN)}
    yield from sorted(noted.union(waiting) - by_pool.keys())


def _note(context: Context, pool: NodePool, nodes: Sequence[StateNode]) -> str | None:
    """With the UID, so that a pool which is made again under its old name gets its status."""
    return f"{pool.uid} {_started(nodes)}" if pool.static and not context.settings.dry_run else None


def _started(nodes: Sequence[StateNode]) -> int:
    return sum(bool(node.claim and node.claim.initialized) for node in nodes)
