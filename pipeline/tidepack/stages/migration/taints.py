"""Which nodes bear a migration's marks. They follow from its record, so none can be left behind."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from tidepack.model.migration import MIGRATED, MIGRATING, MigrationRequest, tainted_by
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.taints import NO_SCHEDULE, Taint
from tidepack.ports.errors import ConflictError, RefusedError
from tidepack.stages.context import ClusterContext
from tidepack.stages.nodeclaim.marks import is_marked, unmarking
from tidepack.state.cluster import ClusterState


class TaintRules:
    """For one pool. Its nodes are tainted while `running`, and more of them only if it may be `spreading`."""

    def __init__(self, state: ClusterState, pool: str, running: MigrationRequest | None, *, spreading: bool) -> None:
        found = state.pools.get(pool)
        last = found.migration.request if found and found.migration else None
        self._pool, self._spreading = pool, spreading
        self._wanted = {*running.nodes, *running.staying} if running else set()
        # Drained nodes are opened again for the way back, when their pool is gone, and when their migration is aborted.
        self._reopens_all = last is None or last.back
        self._reopened = set(last.nodes) if last and last.aborted else set()
        self._moving = {name for move in state.commands.values() for name in move.sources}
        self.wrong = [node for node in state.nodes.values() if self.patch(node, ours=bool(state.claim_of(node)))]
        self.ours = {node.name for node in self.wrong if state.claim_of(node)}

    def patch(self, node: Node, *, ours: bool) -> NodePatch | None:
        if tainted_by(node, MIGRATED) == self._pool:
            return lifting(node) if self._reopens_all or node.uid in self._reopened else None
        wanted = node.uid in self._wanted
        if tainted_by(node, MIGRATING) != self._pool:
            free = not (tainted_by(node, MIGRATING) or tainted_by(node, MIGRATED) or node.deleting)
            taints = (*node.taints, Taint(MIGRATING, NO_SCHEDULE, self._pool))
            return NodePatch(taints=taints) if wanted and free and self._spreading else None
        if ours:  # its other marks are looked after by its NodeClaim
            return None if wanted else NodePatch(taints=_without_ours(node.taints))
        if not wanted:
            return lifting(node)
        # These are left by a move that was lost with the store.
        return unmarking(node) if is_marked(node) and node.name not in self._moving else None


def lifting(node: Node) -> NodePatch:
    patch = unmarking(node)
    return replace(patch, taints=_without_ours(patch.taints or ()))


def _without_ours(taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    return tuple(taint for taint in taints if taint.key not in (MIGRATING, MIGRATED))


def correct_taints(context: ClusterContext, rules: TaintRules) -> str:
    """Returns the API server's refusal, if any. What does not fit in the lease is left to the next task."""
    stop, refusal = context.clock.time() + context.settings.task_deadline_seconds / 2, ""
    for mirrored in rules.wrong:
        if context.clock.time() > stop:
            break
        node = context.cluster.node(mirrored.name)
        try:
            with suppress(ConflictError):
                if node and (patch := rules.patch(node, ours=node.name in rules.ours)):
                    context.cluster.patch_node(node, patch)
        except RefusedError as error:
            refusal = refusal or f"the taints of node {mirrored.name} cannot be changed: {error}"
    return refusal


def pools_with_work(state: ClusterState) -> Iterator[str]:
    """Those whose migration is under way, or has left a mark that must go."""
    marked = {t.value for node in state.nodes.values() for t in node.taints if t.key in (MIGRATING, MIGRATED)}
    recorded = {name for name, pool in state.pools.items() if pool.migration}
    for name in sorted({*marked, *recorded, *state.migrations, *state.migration_plans}):
        migration = state.pools[name].migration if name in recorded else None
        if (
            (migration and (migration.proposal or (migration.request and not migration.ended)))
            or name in state.migrations
            or name in state.migration_plans
            or (name in marked and TaintRules(state, name, None, spreading=False).wrong)
        ):
            yield name
