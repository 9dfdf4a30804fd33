"""Takes a new Node in, and learns how much memory its type really has."""

import msgspec

from tidepack.manifests.common import format_time
from tidepack.model import labels as keys
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import Observation, observation_key
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.records import Kind
from tidepack.model.resources import MEMORY, is_extended
from tidepack.model.taints import TRANSIENT, UNREGISTERED
from tidepack.ports.errors import OutageError
from tidepack.stages.context import ClusterContext, log

_OBSERVATION_SECONDS = 60 * 86400


def registration(context: ClusterContext, claim: NodeClaim, node: Node) -> NodePatch:
    """One patch swaps the taint for the hold, so the scheduler never sees the node open."""
    settings = context.settings
    # Without the taint, the node has been open already, and someone may have meant that.
    hold = settings.binding == "direct" and any(taint.key == UNREGISTERED.key for taint in node.taints)
    deadline = context.clock.time() + settings.initialization_timeout_seconds + settings.hold_seconds
    taints = [taint for taint in node.taints if taint.key != UNREGISTERED.key]
    present = {(taint.key, taint.effect) for taint in taints}
    return NodePatch(
        labels={**claim.labels, keys.REGISTERED: "true", keys.CLAIM: claim.name},
        annotations={**claim.annotations, **({keys.HOLD: format_time(deadline)} if hold else {})},
        taints=(*taints, *(taint for taint in claim.taints if (taint.key, taint.effect) not in present)),
        finalizers=tuple(dict.fromkeys((*node.finalizers, keys.FINALIZER))),
        cordoned=True if hold else None,
    )


def initialization_blocker(claim: NodeClaim, node: Node) -> str:
    """What still keeps the node from being initialized."""
    if not node.ready:
        return "it is not Ready"
    passing = TRANSIENT | {taint.key for taint in claim.startup_taints}
    if taint := next((taint for taint in node.taints if taint.key in passing), None):
        return f"it has the taint {taint}"
    missing = (r for r, amount in claim.requests.items() if is_extended(r) and node.allocatable.get(r, 0) < amount)
    return next((f"it does not offer the {resource} that its pods need" for resource in missing), "")


def observe_capacity(context: ClusterContext, claim: NodeClaim, node: Node) -> bool:
    """Keeps the lowest value on the node class, where it outlives the store. True if planners cannot see it yet."""
    with context.view.current() as state:
        node_class = state.node_classes.get(claim.node_class)
    if node_class is None or node_class.launch_hash != claim.class_hash or not node.capacity.get(MEMORY):
        return False
    # A kubelet that keeps back more than we reckoned is as good as a smaller machine.
    kept_back = claim.capacity[MEMORY] - claim.allocatable[MEMORY]
    memory, now = min(node.capacity[MEMORY], node.allocatable.get(MEMORY, 0) + kept_back), context.clock.time()
    key = observation_key(claim.instance_type, claim.image)
    old = {name for name, seen in node_class.observed.items() if seen.time < now - _OBSERVATION_SECONDS}
    if key in node_class.observed and key not in old and node_class.observed[key].memory <= memory:
        return False
    changes = dict.fromkeys(old) | {key: msgspec.to_builtins(Observation(memory, now))}
    try:
        context.cluster.patch_status(Kind.NODE_CLASS, claim.node_class, {"observedCapacity": changes})
    except OutageError as error:  # that concerns the class, and must not keep this node from starting
        log.warning("the observed capacity was not recorded", nodeclass=claim.node_class, error=str(error))
        return False
    return True
