"""Answers a proposal with the plan that the command shows. The pipeline has the prices and the settings for it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.migration import FORMAT, Baseline, MigrationPlan, Origin, Proposal, SourceNode
from tidepack.model.nodepools import NodePool
from tidepack.model.resources import CPU, MEMORY, summed
from tidepack.planning.capacity.targets import pool_problem
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.migration.estimate import BOOT_SECONDS, drain_seconds
from tidepack.planning.migration.sources import foreign_nodes, in_order, is_spent, origin_of, price_of
from tidepack.planning.migration.target import plan_target
from tidepack.planning.plan import Plan
from tidepack.stages.binding import binds_directly
from tidepack.stages.context import Context
from tidepack.stages.migration.rules import MigrationRules
from tidepack.stages.nodeclaim.termination import removal_cap
from tidepack.stages.settings import parse_selector
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


def answer(context: Context, state: ClusterState, pool: NodePool, proposal: Proposal) -> MigrationPlan:
    now, settings, back = context.clock.time(), context.settings, proposal.back
    try:
        nodes = _nodes(state, pool, proposal)
    except ValueError as error:
        return MigrationPlan(proposal.id, str(error))
    rules = MigrationRules(state, settings, now, pool, proposal.karpenter_pools, back=back)
    unready = "" if back else pool_problem(pool, state.snapshot(now))
    if problem := rules.obstacle(len(nodes)) or unready:
        return MigrationPlan(proposal.id, problem)
    candidates = in_order(map(rules.candidate, nodes))
    staying = {found.name: blocker for found in candidates if (blocker := rules.blocker(found))}
    planned = Plan()
    if not back:
        target = plan_target(state, context.planner, [found for found in candidates if found.name not in staying], now)
        planned, staying = target.proposal.plan, staying | target.refused
    sources = [found for found in candidates if found.name not in staying]
    at_once = rules.nodes_at_once(len(candidates))
    seconds = drain_seconds(state, sources, max(at_once, 1), settings.evictions_per_minute, back=back)
    if back:
        windows = (len(sources) - 1) // max(removal_cap(state, settings, now).remaining(), 1)
        seconds = max(seconds, windows * settings.removal_window_seconds)
    kept_cost = sum(price_of(state, found) for found in nodes if found.name in staying)
    kept_cost += sum(found.price for found in state.state_nodes.values() if pool.static and found.pool == pool.name)
    return MigrationPlan(
        proposal.id,
        nodes=tuple(_source_node(found, staying.get(found.name, "")) for found in candidates),
        launches=tuple(Counter(node.types[0] for node in planned.nodes).most_common()),
        restarts=sum(len(source.pods) for source in sources),
        nodes_at_once=at_once,
        seconds=round(seconds + (BOOT_SECONDS if planned.nodes else 0)),
        cost_before=round(sum(price_of(state, found) for found in nodes), 6),
        cost_after=None if back else round(planned.cost + kept_cost, 6),
        closes_pool=rules.returns_to_cluster_autoscaler(),
        baseline=None if back or not nodes else _baseline(state, nodes, now),
        warnings=tuple(_warnings(context, state, nodes, proposal)),
    )


def _nodes(state: ClusterState, pool: NodePool, proposal: Proposal) -> list[StateNode]:
    if proposal.back:
        ours = (found for found in state.state_nodes.values() if found.node and found.pool == pool.name)
        return [found for found in ours if found.claim and not found.claim.leaving]
    if not (selector := parse_selector(proposal.selector)):
        raise ValueError("an empty selector would match every node")
    return [found for found in foreign_nodes(state, selector) if not is_spent(found)]


def _source_node(candidate: Candidate, stays: str) -> SourceNode:
    node = candidate.state_node.node
    assert node is not None
    return SourceNode(node.name, node.uid, len(candidate.pods), stays[:300])


def _baseline(state: ClusterState, nodes: Sequence[StateNode], now: float) -> Baseline:
    requests = summed(pod.shape.requests for found in nodes for pod in state.node_pods(found).all if pod.movable)
    cost = round(sum(price_of(state, found) for found in nodes), 6)
    cpu, memory = requests.get(CPU, 0) / 1000, requests.get(MEMORY, 0)
    return Baseline(FORMAT, int(now), origin_of(nodes), cost, len(nodes), cpu, memory)


def _warnings(context: Context, state: ClusterState, nodes: Sequence[StateNode], proposal: Proposal) -> Iterator[str]:
    if unpriced := [found for found in nodes if not price_of(state, found)]:
        example = unpriced[0].labels.get(keys.INSTANCE_TYPE, "one of no type")
        yield f"The costs leave out {counted(len(unpriced), 'node')} without a known price, such as {example}."
    if nodes and proposal.back:
        yield "The other side buys a node only once a pod is pending, so an evicted pod may wait for a node to boot."
    elif nodes and origin_of(nodes) is not Origin.KARPENTER:
        yield (
            "If cluster-autoscaler manages these nodes, lower their group's maximum to its present size first, and "
            "its minimum to the size that should remain. Otherwise it may buy nodes for the pods that move."
        )
    if nodes and not proposal.back and not binds_directly(state, context.settings):
        yield "New nodes are not held, so kube-scheduler places the moved pods. The cost will be above this plan's."
