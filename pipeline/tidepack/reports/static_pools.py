"""What `plan`, `audit` and `diff` make of static pools."""

from collections.abc import Iterator

from tidepack.manifests.common import at
from tidepack.manifests.crds.nodepools import check_same_mode
from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.nodepools import SCALED_IN
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.model.resources import summed
from tidepack.planning.disruption.candidates import Candidate, PodGuards
from tidepack.planning.disruption.drift import drift_cause
from tidepack.planning.disruption.method import Decision, ScanContext
from tidepack.planning.disruption.proposal import Proposal, simulate_removal
from tidepack.planning.disruption.static_pools import cheapest_to_lose, scale_in_blocker
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.planner import Planner
from tidepack.planning.static_pools import plan_replicas, shortage
from tidepack.state.cluster import ClusterState
from tidepack.state.static_pools import missing_nodes, nodes_by_static_pool, replica_count

_SCALED_OUT = "ScaledOut"


class StaticNodes:
    """The nodes that the files' static pools lack. They are put into the state, so that pods use their room first."""

    def __init__(self, state: ClusterState, planner: Planner) -> None:
        self.warnings: list[str] = []
        self._nodes: list[NewNode] = []
        for name, nodes in sorted(nodes_by_static_pool(state).items()):
            pool = state.pools[name]
            missing = missing_nodes(state, pool, nodes)
            if missing < 0:
                self.warnings.append(f"Pool {name} has {counted(-missing, 'node')} too many; the plan uses their room.")
            elif missing:
                planned = plan_replicas(planner.prepare(state.snapshot(), ()), pool, missing)
                if why := shortage(planned, pool):
                    self.warnings.append(f"Pool {name} would lack {counted(len(planned.refused), 'node')}, as {why}.")
                for node in planned.nodes:
                    state.set(Kind.NODE, node.name, _as_started(node))
                self._nodes += planned.nodes

    def add_to(self, planned: Plan) -> None:
        """They are bought whatever the pods need, so their price is part of the lower bound too."""
        for node in self._nodes:
            node.pods = planned.existing.pop(node.name, [])
            node.requests = summed(planned.shapes.get(pod.uid, pod.shape).requests for pod in node.pods)
            planned.nodes.append(node)
            planned.lower_bound += node.price


def _as_started(new: NewNode) -> Node:
    empty, names = new.as_state_node(len(new.options)), {keys.HOSTNAME: new.name, keys.NODE_NAME: new.name}
    return Node(
        new.name, {**new.target.labels, **empty.labels, **names}, empty.capacity, empty.allocatable, taints=empty.taints
    )


def scaling(scan: ScanContext) -> Iterator[Decision]:
    """For a projection: the launches and removals that bring each static pool to its replicas."""
    state, context = scan.state, scan.scheduling
    for name, nodes in sorted(nodes_by_static_pool(state).items()):
        pool = state.pools[name]
        missing = missing_nodes(state, pool, nodes)
        if missing > 0 and (planned := plan_replicas(context, pool, missing)).nodes:
            summary = f"launch {counted(len(planned.nodes), 'node')}, as pool {name} is below its replicas"
            yield Decision(_SCALED_OUT, summary, context, Proposal((), planned))
        elif missing < 0:
            guards = PodGuards(state.budgets.values(), scan.now, SurgeRules(state, context.policy))
            drifted = frozenset(node.name for node in nodes if drift_cause(state, node.claim, scan.now))
            ordered = cheapest_to_lose(state, [node for node in nodes if node.claim and not node.leaving], drifted)
            going = [(node, state.node_pods(node)) for node in ordered if not scale_in_blocker(state, node, guards)]
            sources = [Candidate(n, pool, p.movable, p.disruption_cost, p.requests) for n, p in going[:-missing]]
            if sources:
                proposal = simulate_removal(context, sources, launch=True, thorough=True, forced=True)
                summary = f"{proposal}, as pool {name} is above its replicas"
                if proposal.plan.refused:
                    summary += f"; {counted(len(proposal.plan.refused), 'pod')} would have nowhere to go"
                yield Decision(SCALED_IN, summary, context, proposal)


def check_modes(today: ClusterState, proposed: ClusterState) -> None:
    """Refuses what the API server would."""
    for name in sorted(today.pools.keys() & proposed.pools.keys()):
        with at(f"NodePool {name}"):
            check_same_mode(today.pools[name], proposed.pools[name])


def size_warnings(before: ClusterState, after: ClusterState) -> Iterator[str]:
    """`after` is where a projection of `before` has come to rest."""
    later = nodes_by_static_pool(after)
    for name, nodes in sorted(nodes_by_static_pool(before).items()):
        static, first, last = before.pools[name].static, replica_count(before, nodes), replica_count(after, later[name])
        if static and first != last:
            yield f"Pool {name} would go from {first:,} to {counted(last, 'node')}, whatever its budgets say."
        if static and last != static.replicas:
            why = "limits, or no type to launch," if last < static.replicas else "pods that may not be evicted"
            yield f"Pool {name} would not reach its {counted(static.replicas, 'replica')}: {why} keep it at {last:,}."
        stranded = [pod for node in nodes for pod in before.node_pods(node).movable if pod.uid not in after.pods]
        if stranded and first > last:
            yield f"{counted(len(stranded), 'pod')} of pool {name} would be left pending, such as {stranded[0].key}."
