"""Reassigns the pods of a move among its destinations, so that each stays in its zone where it can."""

from collections import defaultdict
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.pods import Pod
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.scheduling.context import SchedulingContext


class _Placement(NamedTuple):
    zone: str
    pods: list[Pod]  # the plan's own list for one node
    position: int


def keep_zones(context: SchedulingContext, proposal: Proposal) -> None:
    """Swaps interchangeable pods within the plan, in place.

    The plan is valid once all pods have moved, but a PDB moves them one at a time. If two replicas traded zones,
    the first would break their spread and stay pending, and the PDB would then block the eviction of the second.
    """
    plan, table = proposal.plan, context.table
    current_zone = {
        pod.uid: source.state_node.labels.get(keys.ZONE, "") for source in proposal.sources for pod in source.pods
    }
    destinations = [
        (table.state_nodes[table.index[name]].labels.get(keys.ZONE, ""), pods) for name, pods in plan.existing.items()
    ]
    destinations += [(node.target.zone, node.pods) for node in plan.nodes]
    interchangeable = defaultdict[tuple[str, tuple[str, ...]], list[_Placement]](list)
    for zone, pods in destinations:
        for position, pod in enumerate(pods):
            if not pod.volume_claims:
                interchangeable[pod.shape.id, plan.relaxed.get(pod.uid, ())].append(_Placement(zone, pods, position))
    for placements in interchangeable.values():
        _reassign(placements, current_zone)


def _reassign(placements: list[_Placement], current_zone: dict[str, str]) -> None:
    unassigned, unfilled = defaultdict[str, list[Pod]](list), []
    for _, pods, position in placements:
        unassigned[current_zone[pods[position].uid]].append(pods[position])
    for zone, pods, position in placements:
        if unassigned[zone]:
            pods[position] = unassigned[zone].pop()
        else:
            unfilled.append((pods, position))
    changing_zone = (pod for pods in unassigned.values() for pod in pods)
    for (pods, position), pod in zip(unfilled, changing_zone, strict=True):
        pods[position] = pod
