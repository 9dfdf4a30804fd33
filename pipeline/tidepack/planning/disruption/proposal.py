"""A set of nodes to remove, with the plan for their pods."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.pods import Pod
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.plan import Plan
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest

_MAX_MOVED_PODS = 2000
ALL_POOLS = "*"  # in an allowance: the most nodes of all pools together


@dataclass(frozen=True, eq=False)
class Proposal:
    sources: tuple[Candidate, ...]
    plan: Plan

    @property
    def pods(self) -> list[Pod]:
        return [pod for source in self.sources for pod in source.pods]

    @property
    def before(self) -> float:
        return sum(source.state_node.price for source in self.sources)

    def saving(self, overhead: float = 0) -> float:
        return self.before - self.plan.cost + overhead * (len(self.sources) - len(self.plan.nodes))

    def __str__(self) -> str:
        def listed(types: list[str]) -> str:
            return ", ".join(f"{count} × {name}" for name, count in Counter(types).most_common(4))

        old = listed([source.state_node.labels.get(keys.INSTANCE_TYPE, "?") for source in self.sources])
        action = (
            f"replace {old} by {listed([n.types[0] for n in self.plan.nodes])}" if self.plan.nodes else f"delete {old}"
        )
        return f"{action}, moving {counted(len(self.pods), 'pod')}: ${self.before:,.2f}/h → ${self.plan.cost:,.2f}/h"


def simulate(
    context: SchedulingContext,
    sources: Sequence[Candidate],
    *,
    launch: bool,
    closed: frozenset[str] = frozenset(),
    thorough: bool = False,
) -> Proposal:
    """It is possible if its plan refuses no pod."""
    pods = [pod for source in sources for pod in source.pods]
    without = frozenset(source.name for source in sources)
    # Without launching, relaxing would trade away a preference that a node of its own meets.
    request = PlanRequest(pods, without=without, launch=launch, closed=closed, thorough=thorough)
    return Proposal(tuple(sources), plan(context, request, relax=launch) if pods else Plan())


def within(allowance: Mapping[str, int], candidates: Sequence[Candidate]) -> list[Candidate]:
    """The first of them that one move may take."""
    taken, chosen, pods = Counter[str](), list[Candidate](), 0
    for candidate in candidates:
        if len(chosen) >= allowance.get(ALL_POOLS, len(candidates)):
            break
        if taken[candidate.pool.name] < allowance.get(candidate.pool.name, 0) and pods < _MAX_MOVED_PODS:
            taken[candidate.pool.name] += 1
            pods += len(candidate.pods)
            chosen.append(candidate)
    return chosen
