"""Learns that a pool's nodes keep a taint, gain a label or never get one, so that no more are bought in vain.

One odd node must not close a pool. So nothing is learned while another node of the pool is as expected, and a
correction is short-lived until a second node has confirmed it.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.arrivals import PoolCorrection
from tidepack.model.base import digest
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node
from tidepack.model.pods import PodShape
from tidepack.model.records import Event, Kind
from tidepack.model.requirements import satisfies
from tidepack.model.taints import Taint
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.status.announce import queue_events
from tidepack.state import readiness
from tidepack.state.cluster import ClusterState

_FIRST_SECONDS, _CONFIRMED_SECONDS = 300, 86400


def correction_for(
    state: ClusterState, settings: PipelineSettings, claim: NodeClaim, node: Node, now: float
) -> PoolCorrection | None:
    """The pool's correction with what this node adds to it. None if it adds nothing."""
    if not _is_current(state, claim) or readiness.blocker(claim, node):
        return None
    shapes = readiness.planned_shapes(state, claim)
    labels: dict[str, str | None] = dict(_unwanted_labels(claim, node, shapes))
    taints: list[Taint] = []
    if not claim.initialized and now > claim.registered + settings.initialization_timeout_seconds:
        labels |= dict.fromkeys(readiness.awaited_labels(state, claim, node, shapes))
        taints = [replace(taint, time_added=None) for taint in readiness.awaited_taints(state, claim, node, shapes)]
    if not (labels or taints) or any(map(_tells_of_a_fault, taints)):
        return None
    known, last = state.correction(claim.pool), state.pool_corrections.get(claim.pool)
    if known and not taints and labels.items() <= known.labels.items():
        return None
    found = PoolCorrection(
        _configuration(state, claim.pool),
        now + (_CONFIRMED_SECONDS if last else _FIRST_SECONDS),
        (*(known.taints if known else ()), *taints),
        (known.labels if known else {}) | labels,
    )
    return found if all(_shows(other, found) for other in _started_nodes(state, claim.pool)) else None


def _tells_of_a_fault(taint: Taint) -> bool:
    """Such a taint is never meant to stay. Its node is given up, and a breaker paces the next."""
    return taint.key.startswith("node.kubernetes.io/") or taint.key.endswith("not-ready")


def _unwanted_labels(claim: NodeClaim, node: Node, shapes: list[PodShape]) -> Iterator[tuple[str, str]]:
    """The labels that the node was not expected to have, and that keep one of these pods off."""
    labels = readiness.present_labels(node)
    for shape in shapes:
        gained = {
            k for k in shape.selected_labels & labels.keys() if k not in claim.labels and not keys.is_well_known(k)
        }
        if gained and not satisfies(shape.node_affinity, labels):
            yield from ((key, labels[key]) for key in sorted(gained))


def learn(context: Context, state: ClusterState, claim: NodeClaim, node: Node) -> bool:
    """Stores the correction that this node calls for, and tells the user. Returns whether there was one."""
    found = correction_for(state, context.settings, claim, node, context.clock.time())
    if found is None:
        return False
    differences = [f"keep the taint {taint}" for taint in found.taints]
    differences += [
        f"never get the label {k}" if v is None else f"gain the label {k}={v}" for k, v in found.labels.items()
    ]
    message = (
        f"Going by {node.name}, its nodes {' and '.join(differences)}. They are planned so from now on, until the "
        "pool, its node class or a DaemonSet changes, or a node shows otherwise."
    )
    event = Event(Kind.POOL, claim.pool, "NodesCorrected", message, uid=claim.pool_uid, warning=True)
    change = Change(Kind.POOL_CORRECTION, claim.pool, state.pool_corrections.get(claim.pool), found)
    if context.commit([change, *queue_events(f"correction-{digest(found)}", [event])]).committed:
        log.warning(message, pool=claim.pool)
    return True


def review_corrections(context: Context, state: ClusterState) -> None:
    """Learns from the nodes that are still starting, and ends the corrections that no longer hold."""
    now, changes, learned = context.clock.time(), [], set()
    for claim in state.claims.values():
        if claim.phase is Phase.REGISTERED and not claim.leaving and claim.pool not in learned:
            node = state.node_at(claim.provider_id)
            if node and learn(context, state, claim, node):
                learned.add(claim.pool)
    for pool, found in state.pool_corrections.items():
        nodes = list(_started_nodes(state, pool))
        stale = found.configuration != _configuration(state, pool) or not all(_shows(node, found) for node in nodes)
        if stale or (not nodes and now > found.until + _CONFIRMED_SECONDS):
            changes.append(Change(Kind.POOL_CORRECTION, pool, found, None))
        elif now > found.until and not (nodes or found.lapsed):
            changes.append(Change(Kind.POOL_CORRECTION, pool, found, replace(found, lapsed=True)))
    context.apply(changes)


def _configuration(state: ClusterState, name: str) -> str:
    pool = state.pools.get(name)
    node_class = pool and state.node_classes.get(pool.node_class)
    daemons = sorted(shape.id for shape in state.daemon_sets.values())
    return digest((pool and (pool.template_hash, pool.requirements), node_class and node_class.spec_hash, daemons))


def _is_current(state: ClusterState, claim: NodeClaim) -> bool:
    pool, node_class = state.pools.get(claim.pool), state.node_classes.get(claim.node_class)
    return bool(
        pool and node_class and (pool.template_hash, node_class.launch_hash) == (claim.pool_hash, claim.class_hash)
    )


def _started_nodes(state: ClusterState, pool: str) -> Iterator[Node]:
    for claim in state.claims.values():
        if claim.pool == pool and claim.initialized and _is_current(state, claim):
            yield from filter(None, [state.node_at(claim.provider_id)])


def _shows(node: Node, correction: PoolCorrection) -> bool:
    taints = {taint.key for taint in node.taints}
    return all(taint.key in taints for taint in correction.taints) and all(
        node.labels.get(key) == value for key, value in correction.labels.items()
    )
