"""What `status` and `explain node` say of the target layout and of steering."""

from tidepack.manifests.common import format_time
from tidepack.model.base import counted
from tidepack.model.disruption import NEXT_RANK
from tidepack.reports.base import Report
from tidepack.stages.disruption.soft_taints import surplus_keys
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


class NodeInTarget(Report):
    role: str  # stays, replaceable, next, surplus or leaving
    since: str | None
    soft_taints: int
    summary: str


class SurplusNode(Report):
    claim: str
    node: str | None
    hourly_price: float
    pods: int
    since: str
    waits_for: str


class TargetStatus(Report):
    nodes: int
    hourly_cost: float
    surplus: list[SurplusNode]


class ExcessStatus(Report):
    bound: float
    total: float
    by_cause: dict[str, float]


class SteeringStatus(Report):
    tainted_nodes: int
    pods_with_deletion_cost: int
    refused: dict[str, str]


_MEANINGS = {
    "stays": "it stays",
    "leaving": "it is leaving",
    "replaceable": "it costs more than its pods need, so a cheaper node may replace it",
    "next": "it stays, but would be among the first to go if the load fell further",
    "surplus": "it is surplus, as its pods fit on the nodes that stay",
}


def node_in_target(state: ClusterState, state_node: StateNode) -> NodeInTarget:
    target = state.node_targets.get(state_node.name)
    if state_node.leaving or target is None:
        role, since = "leaving" if state_node.leaving else "stays", None
    else:
        role = "surplus" if target.surplus else "next" if target.rank == NEXT_RANK else "replaceable"
        since = format_time(target.since)
    taints = len(surplus_keys(state_node.node)) if state_node.node else 0
    notes = [note for note in (since and f"since {since}", taints and counted(taints, "soft taint")) if note]
    return NodeInTarget(role, since, taints, f"{_MEANINGS[role]} ({', '.join(notes)})" if notes else _MEANINGS[role])


def excess_status(state: ClusterState) -> ExcessStatus | None:
    """None while no scan works it out, as during a pause."""
    if (excess := state.excess) is None:
        return None
    return ExcessStatus(excess.bound, round(sum(excess.by_cause.values()), 3), excess.by_cause)


def steering_status(state: ClusterState) -> SteeringStatus:
    return SteeringStatus(
        tainted_nodes=sum(bool(surplus_keys(node)) for node in state.nodes.values()),
        pods_with_deletion_cost=sum(bool(pod.our_deletion_cost) and not pod.deleted for pod in state.pods.values()),
        refused={key: refusal.reason for key, refusal in sorted(state.steering_refusals.items())},
    )
