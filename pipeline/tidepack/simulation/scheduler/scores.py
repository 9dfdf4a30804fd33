"""The score plugins, with kube-scheduler's weights and its integer arithmetic. Each gives a node 0 to 100."""

import math
from collections import Counter
from collections.abc import Callable

from tidepack.manifests.core.podspec import SpreadConstraint
from tidepack.simulation.apiserver.pods import PodInfo, Spread
from tidepack.simulation.apiserver.selectors import Selector, matches_term, tolerated
from tidepack.simulation.scheduler.cache import Cache, NodeInfo
from tidepack.simulation.scheduler.filters import counts_for_spread, has_keys

_HOSTNAME = "kubernetes.io/hostname"
_DEFAULT_SPREADS = (
    SpreadConstraint(_HOSTNAME, 3, "ScheduleAnyway"),
    SpreadConstraint("topology.kubernetes.io/zone", 5, "ScheduleAnyway"),
)
_REQUIRED_AFFINITY_WEIGHT = 1

# A plugin returns no scores when it has nothing to say about the pod.
Plugin = Callable[[Cache, PodInfo, list[NodeInfo]], list[int]]


def taint_toleration(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    if not any(node.soft_taints for node in nodes):
        return []
    counts = [sum(not tolerated(taint, pod.spec.tolerations) for taint in node.soft_taints) for node in nodes]
    return [100 - score for score in _normalized(counts)]


def node_affinity(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    if not (terms := pod.preferred_nodes):
        return []
    return _normalized([sum(t.weight for t in terms if matches_term(t.preference, n.name, n.labels)) for n in nodes])


def _normalized(scores: list[int]) -> list[int]:
    highest = max(scores) or 1
    return [100 * score // highest for score in scores]


def topology_spread(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    own = [spread for spread in pod.spreads if spread.constraint.when_unsatisfiable == "ScheduleAnyway"]
    spreads = own if pod.spreads else _default_spreads(cache, pod)
    raw = {node: 0.0 for node in nodes if not own or has_keys(node, own)}
    if not spreads or not raw:
        return []
    for spread in spreads:
        key, on_node = spread.constraint.topology_key, cache.spread_counts(pod.namespace, spread.selector)
        in_domain = Counter[str | None]()
        for node, count in on_node.items() if key != _HOSTNAME else ():
            if has_keys(node, own) and counts_for_spread(pod, spread, node):
                in_domain[node.labels.get(key)] += count
        weight = math.log((len(raw) if key == _HOSTNAME else len({node.labels.get(key) for node in raw})) + 2)
        for node in raw:
            if key in node.labels:
                count = on_node.get(node, 0) if key == _HOSTNAME else in_domain.get(node.labels[key], 0)
                raw[node] += count * weight + (spread.constraint.max_skew - 1)
    rounded = {node: math.floor(score + 0.5) for node, score in raw.items()}
    lowest, highest = min(rounded.values()), max(rounded.values())
    scores = {node: 100 * (highest + lowest - score) // highest if highest else 100 for node, score in rounded.items()}
    return [scores.get(node, 0) for node in nodes]


def _default_spreads(cache: Cache, pod: PodInfo) -> list[Spread]:
    """A pod that has no constraint is spread among its controller's pods. Services are not simulated."""
    kind, name = pod.owner
    if kind not in ("ReplicaSet", "StatefulSet"):
        return []
    owner = cache.api[f"{kind.lower()}s"].items.get(f"{pod.namespace}/{name}")
    if owner is None or not (selector := Selector.in_spec(owner)).expressions:
        return []
    return [Spread(constraint, selector) for constraint in _DEFAULT_SPREADS]


def pod_affinity(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    pulls: list[tuple[str, PodInfo, int]] = []
    for terms, sign in ((pod.affinity, 1), (pod.anti_affinity, -1)):
        for term in (term for term in terms if term.weight):
            pulls += [(term.topology_key, other, sign * term.weight) for other in cache.matching_term(term)]
    for other in cache.with_affinity():
        weighted = [(term, term.weight or _REQUIRED_AFFINITY_WEIGHT) for term in other.affinity]
        weighted += [(term, -term.weight) for term in other.anti_affinity if term.weight]
        pulls += [(term.topology_key, other, weight) for term, weight in weighted if cache.term_matches(term, pod)]
    by_key: dict[str, Counter[str | None]] = {}
    for key, other, weight in pulls:
        for domain, count in cache.domains(other, key).items():
            by_key.setdefault(key, Counter())[domain] += weight * count
    if not by_key:
        return []
    raw = [sum(domains[node.labels.get(key)] for key, domains in by_key.items()) for node in nodes]
    lowest, span = min(raw), max(raw) - min(raw)
    return [int(100 * ((score - lowest) / span)) for score in raw] if span else []


def least_allocated(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    def free(node: NodeInfo, resource: str) -> int:
        left = node.allocatable[resource] - node.scoring_requested[resource] - pod.scoring_requests[resource]
        return left * 100 // node.allocatable[resource] if left > 0 else 0

    return [(free(node, "cpu") + free(node, "memory")) // 2 for node in nodes]


def balanced_allocation(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    def used(node: NodeInfo, resource: str) -> float:
        return min((node.requested[resource] + pod.requests[resource]) / (node.allocatable[resource] or 1), 1)

    if not pod.requests["cpu"] and not pod.requests["memory"]:
        return []
    return [int((1 - abs((used(node, "cpu") - used(node, "memory")) / 2)) * 100) for node in nodes]


PLUGINS: dict[Plugin, int] = {
    taint_toleration: 3,
    node_affinity: 2,
    topology_spread: 2,
    pod_affinity: 2,
    least_allocated: 1,
    balanced_allocation: 1,
}


def total_scores(cache: Cache, pod: PodInfo, nodes: list[NodeInfo]) -> list[int]:
    totals = [0] * len(nodes)
    for plugin, weight in PLUGINS.items():
        for index, score in enumerate(plugin(cache, pod, nodes)):
            totals[index] += weight * score
    return totals
