"""A set of nodes to remove, with the plan for their pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.pods import Pod
from tidepack.planning.arrays import Floats
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.credits import added_credits
from tidepack.planning.plan import Plan, Refusal
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.filters import existing_nodes_for
from tidepack.planning.scheduling.no_worse import as_met_today
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.planning.scheduling.preferences import hardened
from tidepack.planning.scheduling.volumes import single_node_claim


@dataclass(frozen=True, eq=False)
class Proposal:
    sources: tuple[Candidate, ...]  # the nodes to remove
    plan: Plan

    @property
    def pods(self) -> list[Pod]:
        return [pod for source in self.sources for pod in source.pods]

    @property
    def current_cost(self) -> float:
        return sum(source.state_node.price for source in self.sources)

    @property
    def current_billed_cost(self) -> float:
        """What the bill would fall by if the nodes went and none came."""
        return max(self.current_cost - self.plan.lost_cover, 0)

    @property
    def disruption_cost(self) -> float:
        return sum(source.disruption_cost for source in self.sources)

    @property
    def current_credit_cost(self) -> float:
        return sum(source.state_node.credit_cost() for source in self.sources)

    def saving(self, node_overhead_price: float = 0) -> float:
        """In dollars an hour, CPU credits included, and with commitments applied before and after."""
        fewer_nodes = len(self.sources) - len(self.plan.nodes)
        credits = self.current_credit_cost - self.plan.credit_cost
        return self.current_billed_cost - self.plan.billed_cost + credits + node_overhead_price * fewer_nodes

    def __str__(self) -> str:
        old = _count_types(source.state_node.labels.get(keys.INSTANCE_TYPE, "?") for source in self.sources)
        new = _count_types(node.types[0] for node in self.plan.nodes)
        action = f"replace {old} by {new}" if new else f"delete {old}"
        costs = f"${self.current_cost:,.2f}/h → ${self.plan.cost:,.2f}/h"
        if self.plan.lost_cover or self.plan.billed_cost < self.plan.cost:
            costs += f" (${self.current_billed_cost:,.2f}/h → ${self.plan.billed_cost:,.2f}/h beyond commitments)"
        if self.current_credit_cost or self.plan.credit_cost:
            costs += f", and ${self.current_credit_cost:,.2f}/h → ${self.plan.credit_cost:,.2f}/h in CPU credits"
        return f"{action}, moving {counted(len(self.pods), 'pod')}: {costs}"


def _count_types(instance_types: Iterable[str]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(instance_types).most_common(4))


def simulate_removal(
    context: SchedulingContext,
    sources: Sequence[Candidate],
    *,
    launch: bool,
    closed: frozenset[str] = frozenset(),
    thorough: bool = False,
    forced: bool = False,
    taken: Mapping[str, Floats] | None = None,
) -> Proposal:
    """Plans the nodes' pods as if the nodes were gone. The removal is possible if the plan refuses no pod.

    With `launch`, the plan may buy replacements. Nodes in `closed` stay, but take no pod. The pods' preferences must
    be met no worse than today, unless the removal is `forced` and even a new node cannot meet them.
    """
    pods = [pod for source in sources for pod in source.pods]
    without = frozenset(source.name for source in sources)
    eased = as_met_today(context, ((source.name, source.pods) for source in sources))
    request = PlanRequest(
        pods,
        without=without,
        launch=launch,
        closed=closed,
        taken=taken or {},
        thorough=thorough,
        eased=eased,
        forced=forced,
    )
    planned = plan(context, request, relax=launch and forced) if pods else Plan()
    if planned.shapes and not (planned.refused or forced):
        planned.refused += _could_be_parted(context, planned, without)
    planned.added_credits = added_credits(context.table, planned)
    planned.lost_cover = context.ledger.coverage.lost_with(without)
    return Proposal(tuple(sources), planned)


def _could_be_parted(context: SchedulingContext, planned: Plan, without: frozenset[str]) -> Iterator[Refusal]:
    """The pods that share a ReadWriteOnce volume, and for which another node than their planned one has room.

    kube-scheduler does not know that they belong together. It could part them, and one of them would never start.
    """
    table = context.table
    for home, pods in (*planned.existing.items(), *((node.name, node.pods) for node in planned.nodes)):
        for pod in pods:
            if pod.volume_claims and (claim := single_node_claim(shape := planned.shapes[pod.uid])):
                roomy = existing_nodes_for(hardened(shape, []), table)
                for resource, amount in shape.requests.items():
                    roomy &= table.free(resource) >= amount
                if others := {table.state_nodes[row].name for row in roomy.nonzero()[0]} - without - {home}:
                    shared = f"It shares the ReadWriteOnce claim {claim} with other pods"
                    yield Refusal(pod, f"{shared}, and the scheduler could put it on {min(others)} without them.")
