"""Words the entries of the history."""

import re
from collections import Counter

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.model.history import FORMAT, Action, HistoryEntry
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.state.cluster import ClusterState

# These bound an entry's size.
_MESSAGE_LENGTH, _WORKLOADS = 600, 10
_TEMPLATE_HASH = re.compile("[4-9bcdf]{7,10}")  # for a pod that has lost its label of that name


def workload_of(pod: Pod) -> str:
    """As namespace/Kind/name. A ReplicaSet's pod counts as its Deployment's, and a bare pod stands for itself."""
    shape, (kind, _, name) = pod.shape, pod.shape.owner.partition("/")
    deployment, _, suffix = name.rpartition("-")
    if kind == "ReplicaSet" and (suffix == shape.labels.get("pod-template-hash") or _TEMPLATE_HASH.fullmatch(suffix)):
        return f"{shape.namespace}/Deployment/{deployment}"
    return f"{shape.namespace}/{shape.owner or f'Pod/{pod.name}'}"


def _entry(claim: NodeClaim | None, identity: object, time: float, action: str, message: str) -> HistoryEntry:
    if len(message) > _MESSAGE_LENGTH:
        message = message[: _MESSAGE_LENGTH - 1] + "…"
    entry = HistoryEntry(digest(identity), time, action, message, FORMAT)
    if claim is None:
        return entry
    return replace(
        entry,
        pool=claim.pool,
        claim=claim.name,
        node=claim.node,
        instance_id=claim.instance_id,
        instance_type=claim.instance_type,
    )


def event_entry(claim: NodeClaim, reason: str, message: str, now: float) -> HistoryEntry:
    if message == claim.reason:  # the entry of its launch says that already
        message = f"It was ready {now - claim.launched:.0f} s after its launch."
    return _entry(claim, (claim.name, reason, message if reason != "Initialized" else ""), now, reason, message)


def launch_entry(state: ClusterState, claim: NodeClaim) -> HistoryEntry:
    planned = (state.pods.get(uid) for uid in {*claim.pods, *(uid for uid, _ in state.reserved_on(claim.name))})
    pods = [pod for pod in planned if pod] or [pod for pod in state.pods_on.get(claim.node, {}).values() if pod.movable]
    counts = Counter(sorted(map(workload_of, pods)))
    price = price_of(state, claim)
    message = f"{claim.instance_type}, {claim.capacity_type}, in {claim.zone} at ${price:g}/h. {claim.reason}"
    return replace(
        _entry(claim, (claim.name, Action.LAUNCHED), claim.launched, Action.LAUNCHED, message),
        price=price,
        workloads=tuple(name for name, _ in counts.most_common(_WORKLOADS)),
    )


def termination_entry(state: ClusterState, claim: NodeClaim, now: float) -> HistoryEntry:
    """The bill takes the node's last seconds from this entry, as its NodeClaim is gone by then."""
    price, hours = price_of(state, claim), max(now - claim.launched, 0) / 3600
    reason, why = removal_cause(claim)
    age = f"{hours:.1f} h" if hours >= 1 else f"{hours * 60:.1f} min"
    message = f"It ran for {age}, about ${price * hours:,.2f}. {why}"
    entry = _entry(claim, (claim.name, Action.TERMINATED), now, Action.TERMINATED, message)
    return replace(entry, reason=reason, price=price, launched=claim.launched)


def pod_entry(pod: Pod, claim: NodeClaim | None, action: Action, reason: str, message: str, now: float) -> HistoryEntry:
    """A pod goes only once, so all that can be said of its end shares one id."""
    return replace(
        _entry(claim, pod.uid, now, action, message),
        reason=reason,
        node=pod.node,
        pod=pod.key,
        workloads=(workload_of(pod),),
        provisional=action in (Action.EVICTION_REQUESTED, Action.EVICTION_REFUSED),
    )


def removal_cause(claim: NodeClaim) -> tuple[str, str]:
    """One word, and a sentence."""
    reason, _, detail = claim.removal.partition(": ")
    return reason, f"The node was removed ({reason}): {detail.removesuffix('.')}."


def price_of(state: ClusterState, claim: NodeClaim) -> float:
    """Today's price of its offering, as `status` shows it."""
    node = state.state_nodes.get(claim.name)
    return node.list_price if node and node.claim and node.claim.launched else claim.price
