"""Plans room for a gang's pods, and turns the plan into NodeClaims and assignments."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.gangs import GANG_ANNOTATION
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.planning.capacity.probes import probes
from tidepack.planning.gangs import GangPlan, beside_bound_pods, plan_gang
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.stages.gangs.step import Step
from tidepack.stages.metrics import Metric
from tidepack.stages.provisioning.commit import guards, make_claims, placements
from tidepack.stages.provisioning.karpenter import rival_for, rival_pools
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration


def obstacle(step: Step, pods: Sequence[Pod]) -> str:
    """Why the pods may not be planned at all."""
    settings = step.context.settings
    pools = [] if settings.dry_run else rival_pools(step.state, settings, step.now)
    for shape in {pod.shape.id: pod.shape for pod in pods}.values():
        if rival := rival_for(pools, shape):
            return f"Karpenter's pool {rival} can serve {step.gang.name}, and two autoscalers would both buy it nodes."
    return ""


def _outside_cluster_groups(state: ClusterState) -> Iterator[UnavailableOffering]:
    """Its first node ties a cluster placement group to a zone until its last is gone. EC2 is seldom asked."""
    for pool in state.pools.values():
        network = state.networks.get(pool.node_class)
        if (group := network and network.placement_group) and group.strategy == "cluster":
            inside = (claim for claim in state.claims.values() if claim.labels.get(keys.PLACEMENT_GROUP) == group.id)
            if (first := next(inside, None)) and (resolved := state.resolved.get(pool.node_class)):
                cause = f"its cluster placement group has nodes in {first.zone}"
                for zone in sorted({subnet.zone for subnet in resolved.subnets} - {first.zone}):
                    yield UnavailableOffering(ANY, zone, ANY, pool.name, math.inf, cause)


class Purchase:
    """It is valid until the state changes."""

    def __init__(self, step: Step, pods: Sequence[Pod], nodes: Collection[str], own: Sequence[NodeClaim]) -> None:
        """`nodes` are those on which the gang has room already, and `own` those that were bought for it."""
        self._step, self._own, state = step, [claim.name for claim in own], step.state
        # It uses no node that is starting for others, since their pods would be bound without waiting for the gang.
        closed = {name for name, node in state.state_nodes.items() if not node.is_open}.difference(self._own)
        request = beside_bound_pods(state, step.gang, pods)
        self._request = request._replace(
            zones={state.state_nodes[name].labels.get(keys.ZONE, "") for name in nodes} - {""} or request.zones,
            last=step.status.short_zones,
            closed=frozenset(closed.union(step.status.given_back)),
            launch=not state.pause.launches,
        )
        self._scheduling, self.found = self._plan(probing=False)
        if self.found.reason and state.breakers:  # a zone where nodes did not start is the last resort
            self._scheduling, self.found = self._plan(probing=True)
        step.context.metrics.observe(Metric.PLAN_SECONDS, step.context.clock.time() - step.now)

    def _plan(self, *, probing: bool) -> tuple[SchedulingContext, GangPlan]:
        step = self._step
        snapshot = step.state.snapshot(step.now, probing=probing)
        unavailable = [*snapshot.unavailable_offerings, *(a for a in step.status.avoided if a.until > step.now)]
        unavailable += _outside_cluster_groups(step.state)
        snapshot = dataclasses.replace(snapshot, unavailable_offerings=unavailable)
        scheduling = step.context.planner.prepare(snapshot, self._request.pods)
        return scheduling, plan_gang(scheduling, self._request)

    def make(self, granted: Mapping[str, int]) -> None:
        step, context, (plan, zone, _) = self._step, self._step.context, self.found
        gang, batch = step.gang, str(context.store.next_number("batch"))
        claims = make_claims(context, plan, f"The plan for {gang.name}", batch=batch)
        step.claims = [replace(claim, annotations=claim.annotations | {GANG_ANNOTATION: gang.key}) for claim in claims]
        new, configured, booked = {claim.name for claim in claims}, configuration(step.state), list[str]()
        for node, pod in placements(plan):
            if pod.uid in step.state.pods:
                unplanned, dropped = step.unplanned(pod.uid, batch), plan.relaxed.get(pod.uid, ())
                placed = transitions.place(unplanned, node, dropped, step.now, configured, new_node=node in new)
                step.assignments[pod.uid] = placed
            else:
                step.book(pod, node)
                booked.append(pod.uid)
        tried = [f"breaker:{key}" for key in probes(step.state.breakers.values(), plan)[0]]
        step.guards = guards(self._scheduling, plan, context.view.position, granted, tried)
        step.to_bind |= set(plan.existing)
        bookings = tuple(dict.fromkeys((*step.status.bookings, *booked)))
        step.update(zone=zone, claims=(*self._own, *sorted(new)), bookings=bookings, retry=None)
        if claims:
            nodes = f"{counted(len(claims), 'node')} in {zone}"
            message = f"Launching {nodes} for {gang.name}, at ${plan.cost:,.2f}/h. No pod is bound until all are ready."
            step.update(message=message, launches=step.status.launches + 1, ready=False, ready_since=0)
            step.record_event(self._request.pods[0], "Planned", message)
