"""Removes the nodes that a static pool has too many. Budgets do not apply, and each drain honours PDBs."""

from collections.abc import Sequence

from tidepack.model.base import counted
from tidepack.model.nodepools import SCALED_IN, NodePool
from tidepack.planning.disruption.candidates import PodGuards
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.static_pools import cheapest_to_lose, scale_in_blocker
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.nodeclaim.marks import current_node
from tidepack.stages.nodeclaim.termination import count_against_cap, remove
from tidepack.stages.static_pools.progress import record_obstacle
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode
from tidepack.state.static_pools import count_once, nodes_by_static_pool


def scale_in(context: ClusterContext, name: str) -> str:
    """The count comes from the API server. A mirror that lacks an earlier removal would cost the pool another node."""
    cluster, now = context.cluster, context.clock.time()
    stop = now + context.settings.task_deadline_seconds / 2  # past its lease, another worker could be choosing too
    with context.view.current() as state:
        moves = dict(state.commands)  # before the NodeClaims, or a move could end between the two readings
    pool, claims = cluster.pool(name), {c.name: c for c in cluster.claims() if c.pool == name and not c.leaving}
    if pool is None or pool.static is None or pool.deleting:
        return ""
    with context.view.current() as state:
        surplus = count_once(claims, {**moves, **state.commands}.values()) - pool.static.replicas
        nodes = [node for node in nodes_by_static_pool(state).get(name, ()) if node.name in claims]
        # A launch cannot be taken back half-way, and its node will be the cheapest to lose.
        if surplus <= 0 or len(nodes) < len(claims) or any(claim.unlaunched for claim in claims.values()):
            return ""
        hold = _hold(context, state, pool, nodes)
        drifted = frozenset(node.name for node in nodes if drift_cause(state, node.claim, now))
        ordered = [] if hold else cheapest_to_lose(state, nodes, drifted)
        guards = PodGuards(state.budgets.values(), now, SurgeRules(state, context.settings))
        blockers = {node.name: scale_in_blocker(state, node, guards) for node in ordered}
    removed, detail = 0, f"its pool has {counted(pool.static.replicas, 'replica')}"
    for claim in (claims[node.name] for node in ordered if not blockers[node.name]):
        if removed == surplus or context.clock.time() > stop:
            break
        node = current_node(context, claim)
        if node and node.protected:
            blockers[claim.name] = "it has do-not-disrupt"
        elif node and (blocker := PodGuards((), now).blocker(cluster.pods_on(node.name))):
            blockers[claim.name] = blocker
        elif hold := count_against_cap(context, [claim.name]):
            break
        else:
            remove(context, claim, SCALED_IN, detail)
            removed += 1
    obstacle = hold or next((f"{claim} must stay: {why}" for claim, why in blockers.items() if why), "")
    stuck = obstacle and removed < surplus
    record_obstacle(context, name, f"has {counted(surplus - removed, 'node')} too many, as {obstacle}" if stuck else "")
    return f"pool {name}: removing {counted(removed, 'node')}, as {detail}" if removed else ""


def _hold(context: Context, state: ClusterState, pool: NodePool, nodes: Sequence[StateNode]) -> str:
    """Why the pool may lose no node at all now."""
    if context.settings.dry_run:
        return "dryRun is set"
    if state.pause.disruption:
        return "disruption is paused; `tidepack resume` ends the pause"
    if pool.migration and pool.migration.running:
        return "it is being migrated"
    # No pod is taken from a shifted zone, so the nodes that went would be the ones that still serve.
    shifts = (state.zonal_shifts.get(node.claim.zone) for node in nodes if node.claim)
    return next((shift.cause for shift in shifts if shift), "")
