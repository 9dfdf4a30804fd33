"""A set of nodes to remove, with the plan for their pods."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.pods import Pod
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.plan import Plan
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest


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
    def disruption_cost(self) -> float:
        return sum(source.disruption_cost for source in self.sources)

    def saving(self, node_overhead_price: float = 0) -> float:
        """In dollars an hour."""
        fewer_nodes = len(self.sources) - len(self.plan.nodes)
        return self.current_cost - self.plan.cost + node_overhead_price * fewer_nodes

    def __str__(self) -> str:
        old = _count_types(source.state_node.labels.get(keys.INSTANCE_TYPE, "?") for source in self.sources)
        new = _count_types(node.types[0] for node in self.plan.nodes)
        action = f"replace {old} by {new}" if new else f"delete {old}"
        costs = f"${self.current_cost:,.2f}/h → ${self.plan.cost:,.2f}/h"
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
) -> Proposal:
    """Plans the nodes' pods as if the nodes were gone. The removal is possible if the plan refuses no pod.

    With `launch`, the plan may buy replacements. Nodes in `closed` stay, but take no pod.
    """
    pods = [pod for source in sources for pod in source.pods]
    without = frozenset(source.name for source in sources)
    request = PlanRequest(pods, without=without, launch=launch, closed=closed, thorough=thorough)
    # Preferences are relaxed only with `launch`. Otherwise a pod would lose one that a new node could have met.
    return Proposal(tuple(sources), plan(context, request, relax=launch) if pods else Plan())
