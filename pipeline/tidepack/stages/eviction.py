"""Tainting a node and evicting its pods: the one path that every removal takes."""

from tidepack.model import labels as keys
from tidepack.model.claims import Claim
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, MEMORY
from tidepack.model.taints import DISRUPTED, untolerated
from tidepack.ports import Eviction
from tidepack.stages.context import Context, log
from tidepack.stages.metrics import Metric

_CRITICAL = 2_000_000_000
_STUCK_SECONDS = 60  # past its grace period, a pod's kubelet is not coming back


def current_node(context: Context, claim: Claim) -> Node | None:
    """From the API server, and by provider id: a new instance may reuse a dead node's name."""
    with context.view.current() as state:
        mirrored = state.node_at(claim.provider_id)
    name = mirrored.name if mirrored else claim.node
    node = context.cluster.node(name) if name else None
    return node if node and node.provider_id == claim.provider_id else None


def is_tainted(node: Node) -> bool:
    return any(taint.key == DISRUPTED.key for taint in node.taints)


def taint(context: Context, node: Node, *, leaving: bool) -> Node:
    """A node that is `leaving` for certain is also taken out of load balancers."""
    if is_tainted(node) and (not leaving or keys.NO_LOAD_BALANCERS in node.labels):
        return node
    taints = node.taints if is_tainted(node) else (*node.taints, DISRUPTED)
    return context.cluster.patch_node(
        node, NodePatch({keys.NO_LOAD_BALANCERS: keys.GROUP} if leaving else {}, taints=taints)
    )


def untaint(context: Context, node: Node) -> Node:
    if not is_tainted(node):
        return node
    return context.cluster.patch_node(node, NodePatch(taints=tuple(t for t in node.taints if t.key != DISRUPTED.key)))


def to_drain(pods: list[Pod], now: float) -> list[Pod]:
    """A pod that tolerates the taint would only come back, so it stays until the node is gone."""
    return [
        pod
        for pod in pods
        if not pod.shape.is_static
        and untolerated([DISRUPTED], pod.shape.tolerations)
        and not (pod.deleted and now > pod.deleted + _STUCK_SECONDS)
    ]


def evict(context: Context, pods: list[Pod], deadline: float = 0, *, voluntary: bool = False) -> tuple[int, bool]:
    """Asks the first wave of these to go.

    With a `deadline`, a pod is deleted when only its own grace period is left, whatever protects it.
    Returns how many have started to go, and whether the cap on `voluntary` evictions held others back.
    """
    now, started, capped = context.clock.time(), 0, False
    wave = {pod.uid for pod in first_wave(pods)}
    # Largest first, as they were planned: their successors need the room most.
    for pod in sorted(pods, key=lambda p: (-p.shape.requests.get(CPU, 0), -p.shape.requests.get(MEMORY, 0))):
        if deadline and now >= deadline - pod.grace and not 0 < pod.deleted <= max(deadline, now) + 2:
            context.cluster.delete_pod(pod, max(int(deadline - now), 1))
        elif pod.deleted or pod.uid not in wave or pod.protected_until > now:
            continue
        elif capped := voluntary and not _spend(context, 1):
            break
        elif context.cluster.evict(pod) is Eviction.BLOCKED:
            if voluntary:  # or one blocked pod, asked again at every look, would use up the whole cap
                _spend(context, -1)
            continue
        started += 1
        log.debug("evicted", pod=pod.key, node=pod.node)
    context.metrics.count(Metric.EVICTIONS, by=started)
    return started, capped


def _spend(context: Context, evictions: int) -> bool:
    rate = context.tuning.evictions_per_minute
    # A small burst, so that no sixty seconds hold much more than the cap.
    return not context.store.take("evictions", max(rate / 10, 1), rate / 60, evictions)


def first_wave(pods: list[Pod]) -> list[Pod]:
    """The waves are: ordinary pods, DaemonSets', critical ones, critical DaemonSets'."""
    first = min(map(_wave, pods), default=None)
    return [pod for pod in pods if _wave(pod) == first]


def _wave(pod: Pod) -> tuple[bool, bool]:
    return pod.shape.priority >= _CRITICAL, pod.shape.is_daemon
