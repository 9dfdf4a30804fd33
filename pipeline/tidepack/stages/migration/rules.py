"""What keeps a migration, or one of its nodes, waiting."""

from collections.abc import Collection, Sequence

from tidepack.model import labels as keys
from tidepack.model.nodepools import DRIFTED, NodePool
from tidepack.model.resources import format_amount
from tidepack.planning.disruption.candidates import Candidate, PodGuards
from tidepack.planning.migration.sources import Room, as_candidate, guard_blocker
from tidepack.stages.provisioning.karpenter import can_launch, is_running, rival_for, rival_pools, usage
from tidepack.stages.scope import in_scope
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode

_NAME_LABELS = ("app.kubernetes.io/name", "app")


class MigrationRules:
    """For one pool and one state of the cluster. `karpenter_pools` are those that the command switches off or on."""

    def __init__(
        self,
        state: ClusterState,
        settings: PipelineSettings,
        now: float,
        pool: NodePool,
        karpenter_pools: Collection[str],
        *,
        back: bool,
    ) -> None:
        self._state, self._settings, self._now, self._pool, self._back = state, settings, now, pool, back
        self._theirs = [found for name, found in sorted(state.karpenter_pools.items()) if name in karpenter_pools]
        self._to_karpenter = back and bool(karpenter_pools)
        self._rivals = [found for found in rival_pools(state, settings, now) if found.name not in karpenter_pools]
        self._guards = PodGuards(state.budgets.values(), now)

    def candidate(self, state_node: StateNode) -> Candidate:
        """Pods below minPriority get no node, here as elsewhere."""
        pods = self._state.node_pods(state_node).movable
        return as_candidate(
            state_node, self._pool, (p for p in pods if p.shape.priority >= self._settings.min_priority)
        )

    def nodes_at_once(self, size: int) -> int:
        """A migration replaces nodes whatever that saves, as drift does, so the budgets for drift apply."""
        return min(self._pool.allowance(DRIFTED, size, self._now), size)

    def obstacle(self, size: int) -> str:
        """Why nothing may be done now, whatever the limits of Karpenter's pools."""
        state = self._state
        if self._settings.dry_run:
            return "dryRun is set"
        if self._to_karpenter and self._settings.allow_karpenter_overlap:
            return "allowKarpenterOverlap is set, so both autoscalers would buy nodes for the pods"
        if state.pause.disruption:
            return "disruption is paused; `tidepack resume` ends the pause"
        if state.pause.launches and not self._back:
            return "launches are paused; `tidepack resume` ends the pause"
        if not state.catalog.id:
            return "the catalog has not been read yet"
        if size and not self.nodes_at_once(size):
            return f"the budgets of pool {self._pool.name} allow no Drifted node to go now"
        if size and self._to_karpenter and not (self._theirs and is_running(state, self._settings, self._now)):
            return "Karpenter is not running, or its pool is gone, so nothing would buy nodes for the pods"
        return ""

    def limits_obstacle(self) -> str:
        for pool in self._theirs:
            if can_launch(pool) and not self._back:
                return f"Karpenter's pool {pool.name} can launch nodes, as its limits are not zero"
            if self._back and not can_launch(pool):
                return f"Karpenter's pool {pool.name} cannot launch nodes, as it has a limit of zero"
        return ""

    def blocker(self, candidate: Candidate) -> str:
        """Why the node may not be drained now, or "" if it may."""
        if blocker := guard_blocker(self._state, candidate.state_node, self._guards):
            return blocker
        for pod in candidate.pods:
            if self._to_karpenter and not rival_for(self._theirs + self._rivals, pod.shape):
                return f"no pool of Karpenter's could serve pod {pod.key}"
            if not self._back and not in_scope(self._state, self._settings, pod.shape):
                return f"pod {pod.key} is outside namespaceSelector or podSelector"
            if not self._back and (rival := rival_for(self._rivals, pod.shape)):
                return f"Karpenter's pool {rival} would buy a node for the replacement of pod {pod.key}"
        return ""

    def delay(self, candidate: Candidate) -> str:
        """What an earlier move or plan has left that keeps the node for now."""
        backoff = self._state.node_backoffs.get(candidate.name)
        if backoff and self._now < backoff.until:
            return backoff.reason
        awaited = (self._state.awaited_workloads.get(pod.shape.workload) for pod in candidate.pods)
        return next((found.problem for found in awaited if found and found.problem), "")

    def shortage(self, sources: Sequence[Candidate]) -> str:
        """On the way back, why the other side could not take the pods of these nodes."""
        if self._to_karpenter:
            return self._karpenter_shortage(sources)
        if self.returns_to_cluster_autoscaler():
            return ""
        room = Room()
        others = [found for found in self._state.state_nodes.values() if found.claim is None]
        for pod in (pod for source in sources for pod in source.pods):
            if not any(room.take(other, pod) for other in others):
                return f"no other node has room for pod {pod.key}, and no cluster-autoscaler runs; scale the group up"
        return ""

    def _karpenter_shortage(self, sources: Sequence[Candidate]) -> str:
        for pool in self._theirs:
            used = usage(self._state, pool)
            for resource, limit in pool.limits.items():
                needed = sum(source.requests.get(resource, 0) for source in sources)
                if used[resource] >= limit or used[resource] + needed > limit:
                    amounts = f"{format_amount(resource, used[resource])} of {format_amount(resource, limit)}"
                    counting = f"counting our nodes that have the label {keys.POOL}={pool.name}"
                    return f"Karpenter's pool {pool.name} has too little left of its {resource}: {amounts}, {counting}"
        return ""

    def returns_to_cluster_autoscaler(self) -> bool:
        if self._to_karpenter or not self._back:
            return False
        running = (pod.shape.labels for pod in self._state.pods.values() if pod.ready)
        return any("cluster-autoscaler" in labels.get(key, "") for labels in running for key in _NAME_LABELS)
