"""A projection of a running cluster that keeps a record of its moves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.method import Decision
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.disruption.trials import SearchWidth
from tidepack.planning.headroom.purchase import missing_nodes
from tidepack.planning.plan import Refusal
from tidepack.planning.planner import Planner
from tidepack.reports.auditing.patience import after_waiting
from tidepack.reports.auditing.prices import drop_ended_commitments
from tidepack.reports.auditing.projection import USUAL_WIDTH, Projection
from tidepack.state.cluster import ClusterState


class Departure(NamedTuple):
    """One node's way out."""

    node: str
    pool: str
    reason: str
    pods: Sequence[Pod]
    new_nodes: float  # its share of those that its move launches


@dataclass
class Rollout(Projection):
    departures: list[Departure] = field(default_factory=list)

    @classmethod
    def starting_from(cls, state: ClusterState, planner: Planner, thresholds: Thresholds, now: float) -> "Rollout":
        """Unlike an audit's, it has the real NodeClaims and resolved classes, and leaves others' nodes alone."""
        own = ClusterState(state.records(), live=True)
        drop_ended_commitments(own, now)
        for name, pool in state.pools.items():
            own.set(Kind.POOL, name, after_waiting(pool, pool_size(state, name), now))
        for name, claim in state.claims.items():
            # No node expires in a projection, so one that has expired by now is made to differ from its pool.
            if drift_cause(state, claim, now) and not drift_cause(own, claim, now):
                own.set(Kind.NODE_CLAIM, name, replace(claim, pool_hash=""))
        protections = (pod.protected_until for pod in own.pods.values() if pod.protected_until < math.inf)
        rollout = cls(own, planner, thresholds, max([now, *protections]), dict.fromkeys(state.state_nodes, now))
        rollout._wait()
        return rollout

    def decisions(self, width: SearchWidth = USUAL_WIDTH) -> Iterator[Decision]:
        """As in the pipeline, the buffers get the room that they lack."""
        for new in missing_nodes(self.state, self.planner):
            self._record_launch(self._launch(new))
        return super().decisions(width)

    def apply(self, decision: Decision) -> None:
        proposal, known = decision.proposal, set(self.launched)
        share = len(proposal.plan.nodes) / max(len(proposal.sources), 1)
        self.departures += (Departure(s.name, s.pool.name, decision.reason, s.pods, share) for s in proposal.sources)
        super().apply(decision)
        for name in self.launched.keys() - known:
            self._record_launch(name)

    def _record_launch(self, name: str) -> None:
        """Gives the NodeClaim what a launch would have written, or it would drift at once."""
        claim = self.state.claims[name]
        resolved, arch = self.state.resolved[claim.node_class], claim.labels.get(keys.ARCH)
        image = next((image.id for image in resolved.images if image.arch == arch), "")
        subnet = next(subnet.id for subnet in resolved.subnets if subnet.zone == claim.zone)
        launched = replace(claim, image=image, subnet=subnet, security_groups=resolved.security_groups)
        self.state.set(Kind.NODE_CLAIM, name, launched)

    def refusals(self, name: str) -> list[Refusal]:
        """The pods of that node for which there is no room, and no node can be launched. Guards are not asked."""
        state = self.state
        node, pods = state.state_nodes[name], state.node_pods(state.state_nodes[name])
        moving = [pod for pod in pods.movable if pod.shape.priority >= self.planner.policy.min_priority]
        source = Candidate(node, state.pools[node.pool], moving, pods.disruption_cost, pods.requests)
        drifted = frozenset(other for other, claim in state.claims.items() if drift_cause(state, claim, self.now))
        context = self.planner.prepare(state.snapshot(), moving)
        return simulate_removal(context, [source], launch=True, closed=drifted, thorough=True, forced=True).plan.refused


def pool_size(state: ClusterState, pool: str) -> int:
    return sum(claim.pool == pool and bool(claim.initialized) for claim in state.claims.values())
