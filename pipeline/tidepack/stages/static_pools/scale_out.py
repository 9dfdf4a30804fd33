"""Launches the nodes that a static pool lacks."""

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.nodepools import NodePool
from tidepack.model.records import Kind
from tidepack.model.resources import NODES
from tidepack.planning.capacity.probes import probes
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.static_pools import plan_replicas, shortage, with_stated_limits
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.provisioning.batch import awaiting_cloud
from tidepack.stages.provisioning.commit import guards, make_claims, send_launches
from tidepack.stages.static_pools.progress import is_resting, record_obstacle
from tidepack.state.cluster import ClusterState
from tidepack.state.static_pools import missing_nodes, nodes_by_static_pool

_NODES_IN_A_COMMIT = 250  # the next sweep sends the rest


def fill_static_pools(context: Context) -> None:
    """Runs before pods are packed, so that no node is bought for a pod that a static pool is about to have room for."""
    with context.view.current() as state:
        by_pool = nodes_by_static_pool(state).items()
        short = (name for name, nodes in by_pool if missing_nodes(state, state.pools[name], nodes) > 0)
        names = [name for name in short if not is_resting(state, name, context.clock.time())]
    for name in names:
        try:
            scale_out(context, name)
        except OutageError:
            raise
        except Exception:  # one pool must not keep the pods of all the others waiting
            log.exception("planning failed", pool=name)


def scale_out(context: Context, name: str) -> str:
    """Any number of workers may run it at once: of those that saw the same count, only one commits."""
    granted = context.store.granted()
    with context.view.current() as state:
        pool, nodes = state.pools.get(name), nodes_by_static_pool(state).get(name, [])
        if pool is None or pool.static is None or (missing := missing_nodes(state, pool, nodes)) <= 0:
            return ""
        replicas = pool.static.replicas
        if obstacle := _obstacle(context, state, pool, len(nodes)):
            record_obstacle(context, name, f"lacks {counted(missing, 'node')}, as {obstacle}")
            return ""
        scheduling, planned = _plan(context, state, pool, min(missing, _NODES_IN_A_COMMIT))
        if not planned.nodes and awaiting_cloud(state):  # that takes a moment, and is not worth an Event or a rest
            return ""
        obstacle, (breakers, extra) = shortage(planned, pool), probes(state.breakers.values(), planned)
        if extra:
            planned.nodes = [node for node in planned.nodes if not any(node is other for other in extra)]
        reason = f"Pool {name} is static, with {counted(replicas, 'replica')}, and lacked this node."
        claims = [replace(claim, reason=reason) for claim in make_claims(context, planned, "")]
        # Moves take the first of these keys too, since they also add to the pool's nodes.
        taken = [f"budget:{name}", *(f"breaker:{key}" for key in breakers)]
        unchanged = guards(with_stated_limits(scheduling), planned, context.view.position, granted, taken)
        changes = [Change(Kind.PLANNED, claim.name, None, claim) for claim in claims]
        if claims and not context.commit(changes, unchanged).committed:
            return ""
    send_launches(context, claims)
    record_obstacle(context, name, obstacle and f"lacks {counted(missing - len(claims), 'node')}, as {obstacle}")
    if not claims:
        return ""
    summary = f"pool {name}: {counted(len(claims), 'node')} towards its {replicas:,}, ${planned.cost:,.2f}/h"
    log.info(summary, claims=[claim.name for claim in claims[:20]])
    return summary


def _obstacle(context: Context, state: ClusterState, pool: NodePool, size: int) -> str:
    request = pool.migration and pool.migration.request
    if context.settings.dry_run:
        return "dryRun is set"
    if state.pause.launches:
        return "launches are paused; `tidepack resume` ends the pause"
    if request and request.back and not request.aborted:
        return "`tidepack migrate --back` has given its pods away; delete it, and apply it again if it is still wanted"
    if size >= (limit := pool.stated_limits.get(NODES, size + 1)):
        return f"its limits.nodes is {limit}, and a node counts against that until it is gone"
    return ""


def _plan(context: Context, state: ClusterState, pool: NodePool, count: int) -> tuple[SchedulingContext, Plan]:
    """As for pods, a zone whose last nodes did not start is tried only when no other will do."""
    for probing in (False, True):
        scheduling = context.planner.prepare(state.snapshot(context.clock.time(), probing=probing), ())
        planned = plan_replicas(scheduling, pool, count)
        if planned.nodes or not state.breakers:
            break
    return scheduling, planned
