"""Takes a new Node in, and learns how much room its type really has."""

from operator import attrgetter

import msgspec
from msgspec.structs import replace

from tidepack.manifests.common import format_time
from tidepack.model import labels as keys
from tidepack.model.joining import taints_to_add
from tidepack.model.kubelet import machine
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import Observation, Shortfall, observation_key
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.observations import shortfalls
from tidepack.model.overlays import without_hugepages
from tidepack.model.records import Kind
from tidepack.model.resources import MEMORY, VOLUMES, Resources, format_amount
from tidepack.model.taints import UNREGISTERED_KEYS
from tidepack.ports.errors import OutageError
from tidepack.stages.binding import binds_directly
from tidepack.stages.context import ClusterContext, log
from tidepack.state import readiness
from tidepack.state.cluster import ClusterState

_OBSERVATION_SECONDS = 60 * 86400


def registration(context: ClusterContext, claim: NodeClaim, node: Node) -> NodePatch:
    """One patch swaps the taint for the hold, so the scheduler never sees the node open."""
    settings = context.settings
    with context.view.current() as state:
        direct = binds_directly(state, settings)
        added = taints_to_add(claim, state.node_classes.get(claim.node_class), node)
    # Without the taint, the node has been open already, and someone may have meant that.
    hold = direct and any(taint.key in UNREGISTERED_KEYS for taint in node.taints)
    deadline = context.clock.time() + settings.initialization_timeout_seconds + settings.hold_seconds
    taints = [taint for taint in node.taints if taint.key not in UNREGISTERED_KEYS]
    present = {(taint.key, taint.effect) for taint in taints}
    return NodePatch(
        labels={**claim.labels, keys.REGISTERED: "true", keys.CLAIM: claim.name},
        annotations={**claim.annotations, **({keys.HOLD: format_time(deadline)} if hold else {})},
        taints=(*taints, *(taint for taint in added if (taint.key, taint.effect) not in present)),
        finalizers=tuple(dict.fromkeys((*node.finalizers, keys.FINALIZER))),
        cordoned=True if hold else None,
    )


def initialization_blocker(claim: NodeClaim, node: Node, state: ClusterState | None = None) -> str:
    """What keeps the node from being initialized, however long it has waited."""
    return readiness.blocker(claim, node, state)


def observe_capacity(context: ClusterContext, claim: NodeClaim, node: Node) -> bool:
    """Keeps the lowest values on the node class, where they outlive the store. True if planners cannot see them yet."""
    with context.view.current() as state:
        node_class, kind = state.node_classes.get(claim.node_class), state.types.get(claim.instance_type)
        offered = node.allocatable | state.volume_limits.get(node.name, {})
        offered = without_hugepages(offered, state.overlays.promises(claim.pool, claim.instance_type))
    if node_class is None or node_class.launch_hash != claim.class_hash or not node.capacity.get(MEMORY):
        return False
    # A kubelet that keeps back more than we reckoned is as good as a smaller machine.
    kept_back = claim.capacity[MEMORY] - claim.allocatable[MEMORY]
    memory, now = min(node.capacity[MEMORY], node.allocatable.get(MEMORY, 0) + kept_back), context.clock.time()
    short = shortfalls(machine(kind, node_class.spec, context.settings.reserved_enis), offered) if kind else ()
    key, seen = observation_key(claim.instance_type, claim.image), Observation(memory, now, short, claim.class_hash)
    old = {name for name, found in node_class.observed.items() if found.time < now - _OBSERVATION_SECONDS}
    if key in node_class.observed and key not in old:
        seen = _lowest(node_class.observed[key], seen)
        if replace(seen, time=node_class.observed[key].time) == node_class.observed[key]:
            return False
    changes = dict.fromkeys(old) | {key: {"shortfalls": None} | msgspec.to_builtins(seen)}
    try:
        context.cluster.patch_status(Kind.NODE_CLASS, claim.node_class, {"observedCapacity": changes})
    except OutageError as error:  # that concerns the class, and must not keep this node from starting
        log.warning("the observed capacity was not recorded", nodeclass=claim.node_class, error=str(error))
        return False
    _report_shortfalls(context, claim, short, offered)
    return True


def _lowest(last: Observation, seen: Observation) -> Observation:
    by_resource = {found.resource: found for found in seen.shortfalls}
    for found in last.shortfalls if last.launch_hash == seen.launch_hash else ():
        by_resource[found.resource] = max(found, by_resource.get(found.resource, found), key=attrgetter("amount"))
    merged = tuple(found for _, found in sorted(by_resource.items()))
    return replace(seen, memory=min(last.memory, seen.memory), shortfalls=merged)


def _report_shortfalls(
    context: ClusterContext, claim: NodeClaim, short: tuple[Shortfall, ...], offered: Resources
) -> None:
    lower = [
        f"{format_amount(r, offered[r])} {r.replace(VOLUMES, 'volumes of ')} and not {format_amount(r, planned)}"
        for r in (found.resource for found in short)
        if offered[r] < (planned := claim.allocatable.get(r, 0))
    ]
    if lower:
        message = f"It offers {', '.join(lower)}. Nodes of its size in class {claim.node_class} are planned with that."
        context.record_event(claim, "CapacityCorrected", message)
