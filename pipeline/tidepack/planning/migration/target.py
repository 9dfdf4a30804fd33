"""One plan for the pods of all the nodes that a migration drains."""

from collections.abc import Sequence
from typing import NamedTuple

from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.disruption.zones import keep_zones
from tidepack.planning.planner import Planner
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import kept_for_gangs


class Target(NamedTuple):
    scheduling: SchedulingContext
    proposal: Proposal
    refused: dict[str, str]  # why each of the nodes that it leaves out stays


def plan_target(state: ClusterState, planner: Planner, sources: Sequence[Candidate], now: float) -> Target:
    """A node is drained whole or not at all, so one pod with nowhere to go takes its node out of the plan."""
    pods = [pod for source in sources for pod in source.pods]
    scheduling = planner.prepare(state.snapshot(now), pods)
    # A pod that went to another autoscaler's node, or to a drifted one, would have to move again.
    closed = frozenset(
        name for name, found in state.state_nodes.items() if not found.claim or drift_cause(state, found.claim, now)
    )
    closed |= kept_for_gangs(state)
    source_of = {pod.uid: source.name for source in sources for pod in source.pods}
    refused: dict[str, str] = {}
    while True:
        proposal = simulate_removal(scheduling, sources, launch=True, closed=closed, thorough=True, forced=True)
        if not proposal.plan.refused:
            keep_zones(scheduling, proposal)
            return Target(scheduling, proposal, refused)
        for pod, reason, _ in proposal.plan.refused:
            refused.setdefault(source_of[pod.uid], f"pod {pod.key} has nowhere to go. {reason.rstrip('.')}")
        sources = [source for source in sources if source.name not in refused]
