"""Steers pods towards the target layout with soft taints and deletion costs, and lifts both when steering is off."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from tidepack.model.base import counted
from tidepack.model.disruption import NodeTarget
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod
from tidepack.model.taints import SURPLUS, SURPLUS_KEYS
from tidepack.planning.disruption.deletion_costs import deletion_costs
from tidepack.ports.errors import ConflictError, RefusedError
from tidepack.stages import scope
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.metrics import Metric
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_REFUSED_SECONDS = 600  # an object whose patch was refused is left alone for so long


def may_need_steering(state: ClusterState, settings: PipelineSettings, targets: Mapping[str, NodeTarget]) -> bool:
    if settings.dry_run:
        return False
    wrong_taints = any(_wrong_taints(state, settings, targets))
    return wrong_taints or settings.deletion_costs or any(pod.our_deletion_cost for pod in state.pods.values())


def steer(context: ClusterContext) -> str:
    """What does not fit in the rate or the lease is left to the task that the next scan sends."""
    settings, written = context.settings, 0
    with context.lease(Task.STEER) as held:
        if not held:
            return ""
        with context.view.current() as state:
            taints = list(_wrong_taints(state, settings, state.node_targets))
            costs = sorted(_wrong_costs(state, settings), key=lambda pair: pair[1])  # the pods that go first
        writes: list[tuple[str, str, Callable[[], object]]] = [
            *(("node", node.uid, partial(_taint, context, node, rank)) for node, rank in taints),
            *(("pod", pod.uid, partial(context.cluster.set_deletion_cost, pod, cost)) for pod, cost in costs),
        ]
        stop, rate = context.clock.time() + settings.task_deadline_seconds / 2, settings.steering_writes_per_minute
        refused = context.store.leased([f"unsteerable:{uid}" for _, uid, _ in writes]) if writes else []
        for (kind, uid, write), skipped in zip(writes, refused, strict=True):
            if skipped:
                continue
            if context.clock.time() > stop or context.store.take("steering", max(rate / 6, 1), rate / 60):
                break
            try:
                with suppress(ConflictError):
                    write()
                    written += 1
                    context.metrics.count(Metric.STEERING_WRITES, kind)
            except RefusedError as error:
                context.once_per(_REFUSED_SECONDS, f"unsteerable:{uid}")
                log.warning("a steering patch was refused", error=str(error))
    return f"patched {counted(written, 'object')}" if written else ""


def _wrong_taints(
    state: ClusterState, settings: PipelineSettings, targets: Mapping[str, NodeTarget]
) -> Iterator[tuple[Node, int]]:
    """Each node that has other surplus taints than it should, with how many it should have."""
    steering = settings.soft_taints and not state.pause.disruption
    for name, state_node in state.state_nodes.items():
        if state_node.claim and (node := state_node.node) and not state_node.leaving:
            rank = targets[name].rank if steering and name in targets else 0
            if sum(taint.key in SURPLUS_KEYS for taint in node.taints) != rank:
                yield node, rank


def _taint(context: ClusterContext, mirrored: Node, rank: int) -> None:
    node = context.cluster.node(mirrored.name)
    if node and node.uid == mirrored.uid:
        taints = (*(taint for taint in node.taints if taint.key not in SURPLUS_KEYS), *SURPLUS[:rank])
        if set(taints) != set(node.taints):
            context.cluster.patch_node(node, NodePatch(taints=taints))


def _wrong_costs(state: ClusterState, settings: PipelineSettings) -> Iterator[tuple[Pod, int]]:
    """Each pod whose deletion cost should change, with the new one. A cost of 0 removes ours."""
    wanted: dict[str, int] = {}
    if settings.deletion_costs and not state.pause.disruption:
        for pods in state.pods_of.values():
            if scope.in_scope(state, settings, next(iter(pods.values())).shape):
                wanted |= deletion_costs(state, pods.values())
    for uid, pod in state.pods.items():
        if pod.our_deletion_cost != wanted.get(uid, 0) and not pod.deleted:
            yield pod, wanted.get(uid, 0)
