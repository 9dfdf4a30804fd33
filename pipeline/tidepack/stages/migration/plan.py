"""The planning side of a migration: answers proposals, and keeps room reserved for every pod that is to move."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.migration import MIGRATING, TARGET, MigrationRequest, tainted_by
from tidepack.model.nodepools import NodePool
from tidepack.model.records import Kind
from tidepack.model.safeguards import NodeBackoff
from tidepack.planning.capacity.probes import probes
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.migration.sources import Room, as_candidate, remaining
from tidepack.planning.migration.target import plan_target
from tidepack.ports.store import Change, CommitGuards
from tidepack.stages.context import Context, log
from tidepack.stages.migration.proposals import answer
from tidepack.stages.migration.rules import MigrationRules
from tidepack.stages.migration.waves import lacks_room, moves_of
from tidepack.stages.provisioning.commit import guards, make_claims, placements, send_launches
from tidepack.stages.tasks import Task
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration

_REFUSED_SECONDS = 60  # before a node whose pods had nowhere to go is tried again


def plan(context: Context, name: str) -> str:
    with context.lease(Task.PLAN_MIGRATION, name) as held:
        if not held:
            return ""
        granted = context.store.granted()
        with context.view.current() as state:
            pool, working = state.pools.get(name), state.migrations.get(name)
            if pool is None or pool.migration is None:
                return ""
            proposal, request, last = pool.migration.proposal, pool.migration.running, state.migration_plans.get(name)
            if proposal and (last is None or last.id != proposal.id):
                context.apply([Change(Kind.MIGRATION_PLAN, name, last, answer(context, state, pool, proposal))])
                context.queue.send(Task.MIGRATE, name)
                return f"planned a migration of pool {name}"
            ending = request and working and working.outcome and working.outcome.id == request.id
            if request is None or request.back or ending or context.settings.dry_run or moves_of(state, name):
                return ""
            return _reserve(context, state, pool, request, granted)


def _reserve(
    context: Context, state: ClusterState, pool: NodePool, request: MigrationRequest, granted: Mapping[str, int]
) -> str:
    now, nodes = context.clock.time(), remaining(state, request)
    rules = MigrationRules(state, context.settings, now, pool, request.karpenter_pools, back=False)
    candidates = [rules.candidate(found) for found in nodes]
    lacking = [as_candidate(c.state_node, pool, (p for p in c.pods if lacks_room(state, p))) for c in candidates]
    # Until every node is tainted, more pods can land on them.
    if not all(found.node and tainted_by(found.node, MIGRATING) for found in nodes):
        return ""
    if restored := _restore(context, state, lacking):  # whatever else must wait, or pending pods would take the room
        return f"reserved room again for {counted(restored, 'pod')}"
    if rules.obstacle(len(request.nodes) + len(request.staying)) or rules.limits_obstacle():
        return ""
    sources = [found for found in lacking if found.pods and not (rules.blocker(found) or rules.delay(found))]
    return _launch(context, state, pool, sources, granted) if sources else ""


def _restore(context: Context, state: ClusterState, sources: Sequence[Candidate]) -> int:
    """A move that is called off gives its reservations up, and a loss of Redis takes them all.

    The NodeClaims still say where the pods were planned. A new plan for nodes that full would need more of them.
    """
    now, room, changes = context.clock.time(), Room(), []
    homes = {uid: claim.name for claim in state.claims.values() if claim.batch == TARGET for uid in claim.pods}
    used = set[str]()
    for pod in (pod for source in sources for pod in source.pods):
        if (home := homes.get(pod.uid)) and room.take(state.state_nodes[home], pod):
            reservation = transitions.reserve(pod, now, home)
            changes.append(Change(Kind.ASSIGNMENT, pod.uid, state.assignments.get(pod.uid), reservation))
            used.add(f"room:{home}")
    if changes:
        context.commit(changes, CommitGuards(context.view.position, sorted(used), sorted(used), []))
    return len(changes)


def _launch(
    context: Context, state: ClusterState, pool: NodePool, sources: Sequence[Candidate], granted: Mapping[str, int]
) -> str:
    now = context.clock.time()
    scheduling, proposal, refused = plan_target(state, context.planner, sources, now)
    planned = proposal.plan
    breakers, surplus = probes(state.breakers.values(), planned)
    if surplus and len(sources) > 1:  # one node's pods may need only the one launch that is allowed
        return _launch(context, state, pool, sources[:1], granted)
    if surplus:
        refused[sources[0].name] = "its pods need several nodes, and launches go one at a time since one did not start"
    backoffs = {
        name: NodeBackoff(1, now + _REFUSED_SECONDS, why, configuration(state)) for name, why in refused.items()
    }
    context.apply([Change(Kind.NODE_BACKOFF, n, state.node_backoffs.get(n), found) for n, found in backoffs.items()])
    if surplus or not proposal.pods:
        return ""
    made = make_claims(context, planned, f"The migration to pool {pool.name}", batch=TARGET)
    claims = [replace(c, pods=tuple(pod.uid for pod in n.pods)) for c, n in zip(made, planned.nodes, strict=True)]
    changes = [Change(Kind.PLANNED, claim.name, None, claim) for claim in claims]
    for home, pod in placements(planned):
        reservation = transitions.reserve(pod, now, home, planned.relaxed.get(pod.uid, ()))
        changes.append(Change(Kind.ASSIGNMENT, pod.uid, state.assignments.get(pod.uid), reservation))
    taken = [f"breaker:{key}" for key in breakers]
    if not context.commit(changes, guards(scheduling, planned, context.view.position, granted, taken)).committed:
        return ""
    send_launches(context, claims)
    pods = counted(len(proposal.pods), "pod")
    summary = f"migration to pool {pool.name}: {counted(len(claims), 'node')} for {pods}, ${planned.cost:,.2f}/h"
    log.info(summary)
    return summary
