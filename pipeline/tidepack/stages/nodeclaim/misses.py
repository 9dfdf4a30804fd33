"""Checks planned pods against their real node, and finds what was mispredicted if it cannot run one."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.model.requirements import describe, satisfies
from tidepack.model.resources import INTERNAL, VOLUMES, Resources, available, format_amount, summed
from tidepack.model.taints import CORDON, untolerated
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.stages.context import Context
from tidepack.state.cluster import ClusterState
from tidepack.state.readiness import present_labels
from tidepack.state.storage import pvc_keys

_ALL_PREFERENCES = 1000


class Checked(NamedTuple):
    accepted: list[Pod]
    rejected: list[Pod]


def place_again(context: Context, state: ClusterState, state_node: str, uids: Collection[str]) -> Checked:
    """The Binding API checks nothing, so the planner places the pods once more, on the node as it really is."""
    pods = [state.pods[uid] for uid in uids]
    if not pods:
        return Checked([], [])
    with state.without_assignments(uids):
        scheduling = context.planner.prepare(state.snapshot(), pods)
        others = frozenset(state.state_nodes) - {state_node}
        checked = plan(
            scheduling, PlanRequest(pods, dict.fromkeys(uids, _ALL_PREFERENCES), launch=False, closed=others)
        )
    return Checked(checked.existing.get(state_node, []), [refusal.pod for refusal in checked.refused])


def mispredicted(state: ClusterState, claim: NodeClaim, node: Node, pod: Pod) -> str:
    """The causes, as a clause. It is empty if the node is as planned, and only the pods around it have changed."""
    return ", and ".join(_causes(state, claim, node, pod))


def _causes(state: ClusterState, claim: NodeClaim, node: Node, pod: Pod) -> Iterator[str]:
    shape, labels = pod.shape, present_labels(node)
    if taint := untolerated((taint for taint in node.taints if taint.key != CORDON.key), shape.tolerations):
        yield f"the node has the taint {taint}"
    for clause in shape.node_affinity:
        if not satisfies([clause], labels):
            yield f"the node's labels do not meet {' or '.join(map(describe, clause[:2]))}"
    if (found := state.state_nodes.get(claim.name)) is None:
        return
    requests = summed((shape.requests, state.storage.attachments(pvc_keys(shape, pod.volume_claims))))
    short = [r for r in requests if found.used.get(r, 0) > available(found.allocatable, r)]
    for resource in short:
        if (offered := available(found.allocatable, resource)) < claim.allocatable.get(resource, 0):
            noun = resource.replace(VOLUMES, "volumes of ").removeprefix(INTERNAL)
            planned = format_amount(resource, claim.allocatable[resource])
            yield f"the node offers {format_amount(resource, offered)} {noun} and not {planned}"
    yield from _daemon_causes(state, claim, labels, short)


def _daemon_causes(state: ClusterState, claim: NodeClaim, labels: dict[str, str], short: list[str]) -> Iterator[str]:
    daemons = state.daemons
    for workload, admitted in sorted(daemons.admitted.items()):
        if not (admitted.requests.keys() & short and satisfies(admitted.node_affinity, labels)):
            continue
        if growth := describe_growth(daemons.templates[workload].requests, admitted.requests, short):
            yield f"the pods of {admitted.owner} in {admitted.namespace} ask for {growth}"
        if claim.pool in daemons.pools.get(workload, ()):
            yield f"the node gained a label that {admitted.owner} in {admitted.namespace} selects"


def describe_growth(expected: Resources, found: Resources, resources: list[str] | None = None) -> str:
    """Such as `1 cpu and not 100m`. It is empty if no request is larger than expected."""
    grown = (r for r in sorted(found if resources is None else resources) if found.get(r, 0) > expected.get(r, 0))
    return ", ".join(
        f"{format_amount(r, found[r])} {r} and not {format_amount(r, expected.get(r, 0))}"
        for r in grown
        if not r.startswith(INTERNAL)
    )
