"""What each workload's preferences add to the cost of a plan. One is kept only while it is worth its price."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.pods import AffinityTerm, Pod, PodShape, Spread
from tidepack.model.resources import CPU, MEMORY, PODS, summed
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.filters import passing
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.planning.scheduling.preferences import Easing, Preference, capped, hardened

# $/h that a workload's preferences may always add. It buys a few small nodes, to keep a small service's replicas apart.
_ALLOWANCE = 0.75
_APART_FACTOR = 1.25  # beyond that, how many times the cost a spread or a pod affinity is worth
_NODE_FACTOR = 4  # and a choice of nodes, which must cover preferring on-demand to spot


@dataclass
class _Workload:
    """One controller's pods that have the same rules."""

    shape: PodShape
    cost: float = 0  # its share of the new nodes
    on_new_nodes: Counter[str] = field(default_factory=Counter)  # pods, by shape


class PreferencePricing:
    """`trial` makes a plan. It is called only for a workload whose nodes cost far more than its requests are worth."""

    def __init__(
        self, context: SchedulingContext, request: PlanRequest, plan: Plan, trial: Callable[[PlanRequest], Plan]
    ) -> None:
        self._context, self._request, self._plan, self._trial = context, request, plan, trial
        self._shapes = {pod.shape.id: pod.shape for pod in request.pods}

    def _suspects(self) -> list[tuple[_Workload, list[Pod]]]:
        if self._plan.expected_cost <= _ALLOWANCE or self._context.policy.ignore_preferences:
            return []
        context, workloads, of_shape = self._context, dict[Hashable, _Workload](), dict[str, _Workload]()
        for shape in self._shapes.values():
            if context.preferences(shape):
                rules = shape.spreads, shape.affinity, shape.anti_affinity, shape.preferred_nodes
                of_shape[shape.id] = workloads.setdefault((shape.workload, rules), _Workload(shape))
        for node in self._plan.nodes if workloads else ():
            asked = [(r, node.requests[r]) for r in (CPU, MEMORY) if node.requests.get(r)] or [(PODS, len(node.pods))]
            price = node.expected_prices()[0] / len(asked)
            for shape_id, count in Counter([pod.shape.id for pod in node.pods]).items():
                if workload := of_shape.get(shape_id):
                    requests = self._shapes[shape_id].requests
                    workload.cost += count * price * sum([requests.get(r, 0) / total for r, total in asked])
                    workload.on_new_nodes[shape_id] += count
        dear = (workload for workload in workloads.values() if workload.cost > _ALLOWANCE)
        return [
            (workload, [pod for pod in self._request.pods if of_shape.get(pod.shape.id) is workload])
            for workload in dear
            if workload.cost > _APART_FACTOR * self._ideal_cost(workload) + _ALLOWANCE
        ]

    def _ideal_cost(self, workload: _Workload) -> float:
        """What its pods would cost if a fraction of any node that they may run on could be bought."""
        context, offerings = self._context, self._context.offerings
        counts = workload.on_new_nodes.items()
        requests = summed({r: n * count for r, n in self._shapes[shape].requests.items()} for shape, count in counts)
        usable = passing(hardened(workload.shape, []), offerings) & context.available & ~offerings.reserved
        nodes = np.maximum.reduce([amount / np.maximum(offerings.room(r), 1e-9) for r, amount in requests.items()])
        return float((nodes * offerings.price)[usable].min(initial=np.inf))

    def _cost_alone(self, pods: list[Pod], easing: Easing) -> float:
        eased = dict.fromkeys((pod.uid for pod in pods), easing)
        return self._trial(replace(self._request, pods=pods, eased=eased, thorough=False)).expected_cost

    def overpriced_preferences(self) -> dict[str, Easing]:
        """By UID, the preferences to waive or loosen."""
        eased: dict[str, Easing] = {}
        for workload, pods in self._suspects():
            if easing := self._affordable(workload, pods, self._context.preferences(workload.shape)):
                eased |= dict.fromkeys((pod.uid for pod in pods), easing)
        return eased

    def _affordable(self, workload: _Workload, pods: list[Pod], wanted: list[Preference]) -> Easing:
        """Takes the preferences on one at a time, starting with the one that would be dropped last."""
        easing: dict[Preference, Preference | None] = dict.fromkeys(wanted)
        plain = cost = self._cost_alone(pods, tuple(easing.items()))
        if workload.cost <= _APART_FACTOR * plain + _ALLOWANCE:
            return ()
        # Node preferences go first, so that the others are priced on the nodes that the pods will get.
        for preference in sorted(wanted, key=lambda p: (_is_about_pods(p), -wanted.index(p))):
            factor = _APART_FACTOR if _is_about_pods(preference) else _NODE_FACTOR
            for weaker in _strengths(preference, len(pods)):
                tried = self._cost_alone(pods, tuple((easing | {preference: weaker}).items()))
                if tried <= max(factor * plain + _ALLOWANCE, cost):
                    easing[preference], cost = weaker, tried
                    break
            if not _is_about_pods(preference):
                plain = cost
        return tuple((preference, weaker) for preference, weaker in easing.items() if weaker is not preference)


def _is_about_pods(preference: Preference) -> bool:
    return isinstance(preference.rule, Spread | AffinityTerm)


def _strengths(preference: Preference, pods: int) -> Iterator[Preference]:
    """The preference, and then weaker forms. One that parts pods by host allows twice as many on a node each time."""
    yield preference
    rule = preference.rule
    if isinstance(rule, Spread | AffinityTerm) and rule.key == keys.HOSTNAME and preference.field != "affinity":
        most = rule.max_skew if isinstance(rule, Spread) else 1
        while (most := 2 * most) < pods:
            yield capped(preference, most)._replace(text=f"{preference.text}, eased to {most} pods on a node")
