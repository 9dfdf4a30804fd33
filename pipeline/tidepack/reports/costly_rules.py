"""Finds the topology rules that make a plan far dearer than the same pods would be without them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.pods import AffinityTerm, Pod, PodShape, Spread
from tidepack.model.requirements import describe
from tidepack.model.resources import summed
from tidepack.planning.plan import Plan
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.reports.least_cost import least_cost

# Three small replicas in three zones cost three times one node. That is no surprise, so both must be passed.
_MIN_FACTOR, _MIN_EXCESS = 1.5, 0.25  # the second is in $/h
# In a large plan, one workload's cost can multiply and still be a small part of the whole.
_LARGE_FACTOR, _LARGE_EXCESS = 1.1, 5
_MAX_TRIALS = 5  # each is a plan of all the pods
_MIN_SHARE = 0.2  # of the excess, for a rule to be named
_FIELDS = {"spreads": "spread", "affinity": "pod affinity", "anti_affinity": "pod anti-affinity"}


class _Rule(NamedTuple):
    workload: str
    field: str
    term: Spread | AffinityTerm

    def __str__(self) -> str:
        term = self.term
        if isinstance(term, Spread):
            kind = "ScheduleAnyway" if term.soft else "DoNotSchedule"
            return f"the {kind} spread of {self.workload} on {term.key} (maxSkew {term.max_skew})"
        kind, whom = "preferred" if term.weight else "required", describe(term.selector.labels)
        return f"the {kind} {_FIELDS[self.field]} of {self.workload} to {whom} on {term.key}"


def costly_rules(context: SchedulingContext, planned: Plan) -> list[str]:
    """Returns a warning if the rules multiply the plan's cost. It names those that add the most."""
    on_new = [pod for node in planned.nodes for pod in node.pods]
    if not any(pod.shape.topology_keys for pod in on_new):
        return []
    # Most plans are near this bound, which spares them a second plan. Room on existing nodes may make it smaller.
    floor = least_cost(summed(pod.shape.requests for pod in on_new), context.offerings, context.available)
    if not context.snapshot.state_nodes and not _is_far_over(planned.cost, floor):
        return []
    pods = on_new + [pod for placed in planned.existing.values() for pod in placed]
    free = _cost_with(context, pods, None)
    if not _is_far_over(planned.cost, free):
        return []
    # Each suspect is tried as the only rule. Dropping it would show nothing where two rules need the same nodes.
    suspects = _suspects(context, planned)[:_MAX_TRIALS]
    added = {rule: min(_cost_with(context, pods, rule), planned.cost) - free for rule in suspects}
    costliest = sorted(suspects, key=lambda rule: -added[rule])
    named = [
        f"{rule} alone adds ${added[rule]:,.2f}/h"
        for rule in costliest
        if added[rule] >= _MIN_SHARE * (planned.cost - free)
    ]
    causes = "; ".join(named) or "several rules add up, among them " + " and ".join(map(str, costliest[:2]))
    return [f"Topology rules raise the cost from ${free:,.2f}/h to ${planned.cost:,.2f}/h: {causes}."]


def _is_far_over(cost: float, other: float) -> bool:
    thresholds = (_MIN_FACTOR, _MIN_EXCESS), (_LARGE_FACTOR, _LARGE_EXCESS)
    return any(cost >= max(factor * other, other + excess) for factor, excess in thresholds)


def _rules(shape: PodShape, pod: Pod) -> Iterator[_Rule]:
    workload = shape.workload if shape.owner else f"pod {pod.key}"
    return (_Rule(workload, field, term) for field in _FIELDS for term in getattr(shape, field))


def _suspects(context: SchedulingContext, planned: Plan) -> list[_Rule]:
    """The rules of the pods on new nodes, by how much money the nodes of those pods waste."""
    wasted: dict[_Rule, float] = defaultdict(float)
    for node in planned.nodes:
        waste = node.price - least_cost(node.requests, context.offerings, context.available)
        for rule in dict.fromkeys(rule for pod in node.pods for rule in _rules(pod.shape, pod)):
            wasted[rule] += waste
    return sorted(wasted, key=lambda rule: -wasted[rule])


def _cost_with(context: SchedulingContext, pods: list[Pod], only: _Rule | None) -> float:
    """The cost of a quick plan in which the pods have no topology rule but this one."""
    shapes: dict[str, PodShape] = {}
    for pod in pods:
        if (shape := pod.shape).id not in shapes:
            # Bare pods share a rule without sharing an owner.
            keeps = only is not None and (not shape.owner or shape.workload == only.workload)
            kept = [rule for rule in _rules(shape, pod) if keeps and only and rule[1:] == only[1:]]
            shapes[shape.id] = shape.changed(**{f: tuple(r.term for r in kept if r.field == f) for f in _FIELDS})
    request = PlanRequest([replace(pod, shape=shapes[pod.shape.id]) for pod in pods], thorough=False)
    return plan(context, request, relax=True).cost
