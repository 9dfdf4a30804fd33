"""Drift: replaces nodes that have expired, or that differ from what their pool would launch now."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from tidepack.model import labels as keys
from tidepack.model.class_hashes import launches_alike
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork, ResolvedNodeClass
from tidepack.model.nodepools import DRIFTED, NodePool
from tidepack.model.resources import NODES
from tidepack.planning.disruption.budgets import Allowance
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.method import Decision, Method, ScanContext
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.disruption.static_pools import replacement
from tidepack.planning.static_pools import is_stand_in
from tidepack.state.capacity_reservations import reservation_drift
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode
from tidepack.state.static_pools import missing_nodes, nodes_by_static_pool

_MAX_NODES = 10  # in one move, and also the most that one scan tries one by one


class Drift(Method):
    reason = DRIFTED
    mandatory = True

    def __init__(self, scan: ScanContext) -> None:
        super().__init__(scan)
        self._limits = scan.budgets.limits(DRIFTED)

    def applies_to(self, candidate: Candidate) -> bool:
        claim = candidate.state_node.claim
        # A budget may forbid drift for days. The node is then left to consolidation.
        if claim is None or not self._limits[candidate.pool.name]:
            return False
        # If a wrong input makes every new node drift at once, this slows the loop of replacements down.
        if claim.move and self.scan.now < claim.initialized + self.scan.thresholds.min_node_age_seconds:
            return False
        return bool(self._cause(candidate))

    def blocker(self, candidate: Candidate) -> str:
        claim = candidate.state_node.claim
        # With terminationGracePeriod, pods can delay the replacement but not prevent it.
        if claim and claim.termination_grace is not None:
            return ""
        return self.scan.pod_blocker(candidate)

    def decisions(self, candidates: Sequence[Candidate], closed: frozenset[str]) -> Iterator[Decision]:
        scan = self.scan
        allowed, allowance = self.within_budgets(self._replaceable(candidates))
        problems: dict[str, str] = {}  # by pool, why the last node that was tried cannot be replaced
        for sources in self._sets_to_try(allowed, allowance):
            proposal, cause = self._proposal(sources, closed), self._cause(sources[0])
            if unbought := next((refusal for refusal in proposal.plan.refused if is_stand_in(refusal.pod)), None):
                problem = f"no replacement can be launched. {unbought.reason}"
            elif proposal.plan.refused:
                problem = f"its pods have nowhere to go. {proposal.plan.refused[0].reason}"
            elif scan.exceeds_breakers(proposal):
                problem = "its pods need several nodes, and launches go one at a time since a node did not start"
            else:
                yield self.decision(proposal, cause)
                continue
            if len(sources) == 1:
                scan.kept[sources[0].name] = f"{cause}, but {problem}"
                problems[sources[0].pool.name] = problem
        for candidate in allowed:
            if candidate.name not in scan.kept and (problem := problems.get(candidate.pool.name, "")):
                waiting = "it waits for its turn. Another node of its pool was just tried, and"
                scan.kept[candidate.name] = f"{self._cause(candidate)}, but {waiting} {problem}"

    def _proposal(self, sources: Sequence[Candidate], closed: frozenset[str]) -> Proposal:
        context, pool = self.scan.scheduling, sources[0].pool
        if pool.static:
            return replacement(context, sources[0], len(self._static_nodes[pool.name]), closed)
        launch = not self.scan.launches_paused
        return simulate_removal(context, sources, launch=launch, closed=closed, thorough=True, forced=True)

    @cached_property
    def _static_nodes(self) -> dict[str, list[StateNode]]:
        return nodes_by_static_pool(self.scan.state)

    def _replaceable(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """A static pool's node goes only for a new one of that pool. Records why those that cannot have one stay."""
        obstacles = {name: why for name in self._static_nodes if (why := self._static_obstacle(name))}
        for candidate in candidates:
            if obstacle := obstacles.get(candidate.pool.name):
                self.scan.kept[candidate.name] = f"{self._cause(candidate)}, but {obstacle}"
        return [candidate for candidate in candidates if candidate.pool.name not in obstacles]

    def _static_obstacle(self, name: str) -> str:
        pool, nodes = self.scan.state.pools[name], self._static_nodes[name]
        if self.scan.launches_paused:
            return "launches are paused"
        if pool.deleting or missing_nodes(self.scan.state, pool, nodes) < 0:
            return "its pool has more nodes than it wants, and those go first"
        if len(nodes) >= (limit := pool.stated_limits.get(NODES, len(nodes) + 1)):
            return f"its pool's limits.nodes of {limit} leaves no room for its replacement, which must come first"
        return ""

    def _sets_to_try(self, allowed: list[Candidate], allowance: Allowance) -> Iterator[list[Candidate]]:
        if not allowed:
            return
        # A move has one pool and one cause, so that its Events are true and a stall affects only that pool.
        pool, cause = allowed[0].pool.name, self._cause(allowed[0])
        alike = (c for c in allowed if c.pool.name == pool and self._cause(c) == cause)
        together = allowance.take(alike)[:_MAX_NODES]
        if len(together) > 1 and not allowed[0].pool.static:  # there, each node has its own move and replacement
            yield together
        # Then single nodes, in rotation, so that those which cannot be replaced do not hold the others up.
        start = self.scan.number * _MAX_NODES % len(allowed) if len(allowed) > _MAX_NODES else 0
        for candidate in (allowed[start:] + allowed[:start])[:_MAX_NODES]:
            yield [candidate]

    def _cause(self, candidate: Candidate) -> str:
        return drift_cause(self.scan.state, candidate.state_node.claim, self.scan.now)


def drift_cause(state: ClusterState, claim: NodeClaim | None, now: float) -> str:
    """Why the node is out of date, or "" if it is not."""
    if claim is None or (pool := state.pools.get(claim.pool)) is None:
        return ""
    node_class, resolved = state.node_classes.get(pool.node_class), state.resolved.get(pool.node_class)
    network = state.networks.get(pool.node_class)
    if difference := _pool_drift(claim, pool) or _node_class_drift(claim, node_class, resolved, network):
        return difference
    if resolved and not resolved.problem and (difference := reservation_drift(state, claim)):
        return difference
    if pool.expire_after is not None and now > claim.created + pool.expire_after:
        return "it has expired"
    return ""


def _pool_drift(claim: NodeClaim, pool: NodePool) -> str:
    """Capacity is never compared, because it varies between instances of one type."""
    if claim.pool_hash != pool.template_hash:
        return "its pool's template has changed"
    for requirement in pool.requirements:
        if not requirement.allows(claim.labels.get(requirement.key)):
            return f"its pool now requires {requirement}"
    return ""


def _node_class_drift(
    claim: NodeClaim, node_class: NodeClass | None, resolved: ResolvedNodeClass | None, network: ResolvedNetwork | None
) -> str:
    if node_class is None or resolved is None or resolved.problem or resolved.spec_hash != node_class.spec_hash:
        return ""  # the node class is not ready, so no replacement could be launched
    if not launches_alike(node_class, claim.class_hash):
        return "its node class has changed"
    if claim.image not in {image.id for image in resolved.images if image.arch == claim.labels.get(keys.ARCH)}:
        return f"its image {claim.image} is no longer selected"
    if claim.subnet not in {subnet.id for subnet in resolved.subnets}:
        return f"its subnet {claim.subnet} is no longer selected"
    if set(claim.security_groups) != set(resolved.security_groups):
        return "its security groups have changed"
    group = network and network.selected_by(node_class.spec.placement_group_selector)
    if group and (own := claim.labels.get(keys.PLACEMENT_GROUP)) != group.id:
        return f"its placement group {own} is no longer selected"
    return ""
