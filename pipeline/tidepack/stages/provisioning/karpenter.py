"""Leaves a pod to a Karpenter in the same cluster if that would buy a node for it too."""

from contextlib import suppress

from tidepack.model import labels as keys
from tidepack.model.base import digest
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.records import ONLY
from tidepack.model.requirements import matches
from tidepack.model.resources import CPU, MEMORY, NODES, Resources
from tidepack.model.safeguards import TimedCondition
from tidepack.ports.errors import OutageError
from tidepack.stages.context import ClusterContext
from tidepack.stages.scope import could_serve
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.timers import track
from tidepack.state.cluster import ClusterState

_NAME = "app.kubernetes.io/name"
_RESTART_SECONDS = 30  # that Karpenter may go without renewing its Lease, besides the time between our looks


def rival_pools(state: ClusterState, settings: PipelineSettings, now: float) -> list[NodePool]:
    """The pools from which a running Karpenter can launch Linux nodes."""
    if settings.allow_karpenter_overlap:
        return []
    live = (pool for _, pool in sorted(state.karpenter_pools.items()) if can_launch(pool))
    pools = [pool for pool in live if not _is_crowded_out(state, pool)]
    return pools if pools and is_running(state, settings, now) else []


def rival_for(pools: list[NodePool], shape: PodShape) -> str:
    return next((pool.name for pool in pools if could_serve(pool, shape)), "")


def can_launch(pool: NodePool) -> bool:
    """A limit of zero is how Karpenter's users switch a pool off."""
    linux = matches(tuple(r for r in pool.requirements if r.key == keys.OS), {keys.OS: "linux"})
    return linux and not pool.deleting and all(pool.limits.get(r) != 0 for r in (CPU, MEMORY, NODES))


def usage(state: ClusterState, pool: NodePool, *, ours: bool = True) -> Resources:
    """What Karpenter counts against the pool's limits: every node that has the pool's label, ours too."""
    nodes = [node for node in state.nodes.values() if node.labels.get(keys.POOL) == pool.name and not node.deleting]
    nodes = [node for node in nodes if ours or not state.claim_of(node)]
    return {r: len(nodes) if r == NODES else sum(node.capacity.get(r, 0) for node in nodes) for r in pool.limits}


def _is_crowded_out(state: ClusterState, pool: NodePool) -> bool:
    """Whether our nodes are what uses its limits up. A pod that was left to it would then get a node from nobody."""
    if not (limits := {r: pool.limits[r] for r in (CPU, MEMORY, NODES) if r in pool.limits}):
        return False
    used, own = usage(state, pool), usage(state, pool, ours=False)
    return any(own[resource] < limit <= used[resource] for resource, limit in limits.items())


def is_running(state: ClusterState, settings: PipelineSettings, now: float) -> bool:
    """Until its Lease has been looked at, it is taken to run: waiting a moment is cheaper than buying twice."""
    lease = state.timer(TimedCondition.KARPENTER_LEASE, ONLY)
    if lease is None or (lease.detail and now < lease.since + 2 * settings.refresh_seconds + _RESTART_SECONDS):
        return True
    return any(pod.running and pod.shape.labels.get(_NAME) == "karpenter" for pod in state.pods.values())


def observe_lease(context: ClusterContext) -> None:
    """Notes when the Lease last changed. The time in it is from another machine's clock, so only changes count."""
    with context.view.current() as state:
        present = bool(state.karpenter_pools) or state.has_karpenter_overlays
    seen = {}
    with suppress(OutageError):
        if present:
            renewals = context.cluster.lease_renewals(keys.KARPENTER_LEASE)
            seen[ONLY] = digest(renewals) if renewals else ""
    with context.view.current() as state:
        context.apply(track(state, TimedCondition.KARPENTER_LEASE, seen, context.clock.time()))
