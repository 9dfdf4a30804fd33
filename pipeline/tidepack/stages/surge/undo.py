"""Gives a detached pod back to its ReplicaSet when its node stays after all.

The sweep finds such pods in the mirror. So a called-off move, a pause and a loss of Redis all end by this one path.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.ports.cluster import Cluster
from tidepack.ports.errors import ConflictError, RefusedError
from tidepack.stages.context import ClusterContext
from tidepack.stages.nodeclaim.eviction import Evictions, workload_lease
from tidepack.stages.surge.handover import can_spare, give_back, reattach, record_event
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState


def strays(state: ClusterState) -> Iterator[str]:
    """The UIDs of the detached pods that no move and no drain accounts for."""
    return (uid for uid, pod in state.detached.items() if _is_stray(state, pod))


def _claim_under(state: ClusterState, pod: Pod) -> NodeClaim | None:
    return state.claim_of(node) if (node := state.nodes.get(pod.node)) else None


def _is_stray(state: ClusterState, pod: Pod) -> bool:
    claim = _claim_under(state, pod)
    return not (claim and (claim.leaving or any(claim.name in move.sources for move in state.commands.values())))


def undo(context: ClusterContext, uid: str) -> str:
    with context.lease(Task.UNDO_SURGE, uid) as held:
        with context.view.current() as state:
            pod = state.detached.get(uid)
            if not (held and pod and _is_stray(state, pod)):
                return ""
            claim, paused = _claim_under(state, pod), state.pause.disruption
        if claim and (stored := context.cluster.claim(claim.name)) and stored.leaving:  # the mirror is behind
            return ""
        with workload_lease(context, pod.shape.workload) as alone:
            return _undo(context, pod, paused=paused) if alone else ""


def _undo(context: ClusterContext, pod: Pod, *, paused: bool) -> str:
    try:
        reattach(context, pod, f"{pod.node} is no longer being emptied")
    except RefusedError as error:
        message = (
            f"Pod {pod.name} cannot be given back to its ReplicaSet: {error}. It is evicted once its successor is "
            "Ready, unless disruption is paused. `tidepack release` gives it back, and you may delete it."
        )
        record_event(context, pod, "SurgeStuck", message, warning=True)
        replica_set = context.cluster.replica_set(pod.shape.namespace, pod.shape.owner.partition("/")[2])
        if not paused and (replica_set is None or can_spare(replica_set, pod, context.clock.time())):
            Evictions(context).evict([pod])
        return message
    return f"pod {pod.key} is back in its ReplicaSet"


def release_pods(cluster: Cluster, pods: Iterable[Pod]) -> int:
    """For `tidepack release`. Returns how many it gave back."""
    return sum(_release(cluster, pod) for pod in pods)


def _release(cluster: Cluster, pod: Pod) -> bool:
    while True:
        with suppress(ConflictError):
            return give_back(cluster, pod, cluster.evict)
