"""Pairs a move's pods with its slots so that each stays in its zone where it can."""

from collections import defaultdict

from tidepack.model import labels as keys
from tidepack.model.pods import Pod
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.scheduling.context import SchedulingContext

_Seat = tuple[str, list[Pod], int]  # a zone, and a place in the plan's list of one node's pods


def keep_zones(context: SchedulingContext, proposal: Proposal) -> None:
    """Swaps equal pods within the plan.

    The plan is right once all have moved, but a PDB moves them one at a time. If two replicas traded zones,
    the first would break their spread and stay pending, and the PDB would then hold the second.
    """
    plan, table = proposal.plan, context.table
    home = {pod.uid: source.state_node.labels.get(keys.ZONE, "") for source in proposal.sources for pod in source.pods}
    nodes = [
        (table.state_nodes[table.index[name]].labels.get(keys.ZONE, ""), pods) for name, pods in plan.existing.items()
    ]
    equals = defaultdict[tuple[str, tuple[str, ...]], list[_Seat]](list)
    for zone, pods in nodes + [(node.target.zone, node.pods) for node in plan.nodes]:
        for place, pod in enumerate(pods):
            if not pod.volume_claims:
                equals[pod.shape.id, plan.relaxed.get(pod.uid, ())].append((zone, pods, place))
    for seats in equals.values():
        waiting, spare = defaultdict[str, list[Pod]](list), []
        for _, pods, place in seats:
            waiting[home[pods[place].uid]].append(pods[place])
        for zone, pods, place in seats:
            if waiting[zone]:
                pods[place] = waiting[zone].pop()
            else:
                spare.append((pods, place))
        for (pods, place), pod in zip(spare, (pod for left in waiting.values() for pod in left), strict=True):
            pods[place] = pod
