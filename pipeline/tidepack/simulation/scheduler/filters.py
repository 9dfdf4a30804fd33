"""The filter plugins. A filter returns the name of the plugin that rejects the node, or nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tidepack.simulation.apiserver.pods import PodInfo, Spread
from tidepack.simulation.apiserver.selectors import tolerated
from tidepack.simulation.scheduler.cache import Cache, NodeInfo

Filter = Callable[[NodeInfo], str]
SPREAD, POD_AFFINITY = "PodTopologySpread", "InterPodAffinity"


def tolerates_node(pod: PodInfo, node: NodeInfo) -> bool:
    if not (node.taints and pod.spec.tolerations):
        return not node.taints
    return all(tolerated(taint, pod.spec.tolerations) for taint in node.taints)


def node_rejection(pod: PodInfo, node: NodeInfo) -> str:
    """The filters that need no other node."""
    if not tolerates_node(pod, node):
        return "TaintToleration"
    if not pod.selects_node(node.name, node.labels):
        return "NodeAffinity"
    for number, protocol, address in pod.host_ports:
        for used in node.host_ports:
            if used[:2] == (number, protocol) and (address == used[2] or "0.0.0.0" in (address, used[2])):
                return "NodePorts"
    for resource, amount in pod.requests.items():
        if amount > node.allocatable[resource] - node.requested[resource]:
            return "NodeResourcesFit"
    return ""


def topology_filters(cache: Cache, pod: PodInfo) -> Iterator[Filter]:
    required = [spread for spread in pod.spreads if spread.constraint.when_unsatisfiable == "DoNotSchedule"]
    if required:
        nodes = [node for node in cache.nodes.values() if has_keys(node, required)]
        yield from (_spread_filter(cache, pod, spread, nodes) for spread in required)
    if any(not term.weight for term in pod.affinity):
        yield _affinity_filter(cache, pod)
    if forbidden := _forbidden_domains(cache, pod):
        yield lambda node: POD_AFFINITY if any(node.labels.get(k) in found for k, found in forbidden.items()) else ""


def has_keys(node: NodeInfo, spreads: Sequence[Spread]) -> bool:
    return all(spread.constraint.topology_key in node.labels for spread in spreads)


def counts_for_spread(pod: PodInfo, spread: Spread, node: NodeInfo) -> bool:
    if spread.constraint.node_affinity_policy == "Honor" and not pod.selects_node(node.name, node.labels):
        return False
    return spread.constraint.node_taints_policy != "Honor" or tolerates_node(pod, node)


def _spread_filter(cache: Cache, pod: PodInfo, spread: Spread, nodes: list[NodeInfo]) -> Filter:
    constraint, key = spread.constraint, spread.constraint.topology_key
    on_node, counts = cache.spread_counts(pod.namespace, spread.selector), Counter[str]()
    for node in nodes:
        if counts_for_spread(pod, spread, node):
            counts[node.labels[key]] += on_node.get(node, 0)
    least = min(counts.values()) if len(counts) >= constraint.min_domains else 0
    most = least + constraint.max_skew - spread.selector.matches(pod.labels)
    return lambda node: "" if key in node.labels and counts[node.labels[key]] <= most else SPREAD


def _affinity_filter(cache: Cache, pod: PodInfo) -> Filter:
    terms = [term for term in pod.affinity if not term.weight]
    wanted = [other for other in cache.matching_term(terms[0]) if all(cache.term_matches(t, other) for t in terms)]
    domains = {
        term.topology_key: {domain for other in wanted for domain in cache.domains(other, term.topology_key)}
        for term in terms
    }
    # The first pod of a group that wants its own company may go to any node that has the labels.
    first = not any(domains.values()) and all(cache.term_matches(term, pod) for term in terms)

    def check(node: NodeInfo) -> str:
        met = all(key in node.labels and (first or node.labels[key] in found) for key, found in domains.items())
        return "" if met else POD_AFFINITY

    return check


def _forbidden_domains(cache: Cache, pod: PodInfo) -> dict[str, set[str]]:
    """By the pod's own required anti-affinity, and by that of the pods which run already."""
    pairs = [(term, other) for term in pod.anti_affinity if not term.weight for other in cache.matching_term(term)]
    pairs += cache.repelling(pod)
    forbidden: dict[str, set[str]] = {}
    for term, other in pairs:
        forbidden.setdefault(term.topology_key, set()).update(cache.domains(other, term.topology_key))
    return forbidden
