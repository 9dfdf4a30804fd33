"""With `binding: scheduler`, launches a little less than a large plan, and puts the other nodes' pods on standby.

Wherever kube-scheduler departs from a plan it leaves gaps, and pods that fit in none of them need a second round of
nodes in any case. Pods on standby fill those gaps, and the second round is bought for whichever pods are then left.
"""

from itertools import cycle
from operator import attrgetter

from tidepack.planning.plan import NewNode, Plan

_SHARE = 0.1  # of the nodes' cost, which is about what the scheduler leaves over from a mixed burst
_FEWEST_PODS = 100  # a smaller batch often lands whole, and a second round would cost it a boot for little gain
_FEWEST_SHAPES = 3  # on a node; replicas that have nodes to themselves land as planned


def put_on_standby(plan: Plan) -> set[str]:
    """Takes nodes out of the plan, and adds their pods to nodes like them. Returns those pods' UIDs."""
    mixed = [node for node in plan.nodes if _is_mixed(node)]
    if sum(len(node.pods) for node in mixed) < _FEWEST_PODS:
        return set()
    groups: dict[tuple[int, str], list[NewNode]] = {}
    for node in mixed:
        offerings, chosen = node.offerings, node.options[0]
        groups.setdefault((int(offerings.target[chosen]), offerings.type_of(chosen).arch), []).append(node)
    standby = set()
    for nodes in groups.values():
        left_out = _take_cheapest(nodes)
        pods = [pod for node in left_out for pod in node.pods]
        for pod, node in zip(pods, cycle(nodes)):
            node.pods = [*node.pods, pod]
            standby.add(pod.uid)
        plan.nodes = [node for node in plan.nodes if not any(node is other for other in left_out)]
    return standby


def _is_mixed(node: NewNode) -> bool:
    """Whether it has many kinds of pod, and only such as kube-scheduler is free to put on another node at once."""
    if any(pod.node or pod.volume_claims or pod.shape.other_scheduler for pod in node.pods):
        return False
    return len({frozenset(pod.shape.requests.items()) for pod in node.pods}) >= _FEWEST_SHAPES


def _take_cheapest(nodes: list[NewNode]) -> list[NewNode]:
    """Removes and returns the cheapest nodes, as many as come nearest to the share. The last always stays."""
    nodes.sort(key=attrgetter("price"))
    left, taken = _SHARE * sum(node.price for node in nodes), []
    while nodes[0].price / 2 <= left:
        left -= nodes[0].price
        taken.append(nodes.pop(0))
    return taken
