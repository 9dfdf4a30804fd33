"""Checks that a move still holds. Its plan was made from the mirror, a while ago."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.migration import BACK_MOVE
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodepools import DRIFTED
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod, PodShape
from tidepack.model.requirements import satisfies
from tidepack.model.resources import available
from tidepack.model.taints import untolerated
from tidepack.planning.disruption.candidates import PodGuards
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.stages.context import ClusterContext
from tidepack.stages.disruption.replacements import max_unavailable
from tidepack.stages.migration.foreign import foreign_sources
from tidepack.stages.nodeclaim.eviction import has_returned, tolerates_removal
from tidepack.stages.nodeclaim.marks import current_node
from tidepack.stages.timers import report_blocked
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


class CalledOffError(Exception):
    def __init__(
        self, why: str, culprits: Sequence[str] | None = None, staying: Mapping[str, str] | None = None
    ) -> None:
        """`culprits` are the NodeClaims on which the next move would fail in the same way, if that is known.

        With `staying`, the rest of the move may still hold. It says which NodeClaims cannot go, if any, and why.
        """
        super().__init__(why)
        self.culprits, self.staying = culprits, staying


def object_to(staying: Mapping[str, str], *, lasting: bool = False) -> None:
    """Raises if there is a reason for any NodeClaim to stay. A `lasting` one would stop its next move too."""
    if staying:
        raise CalledOffError(next(iter(staying.values())), list(staying) if lasting else None, staying)


def remaining_sources(context: ClusterContext, command: DisruptionCommand) -> list[tuple[NodeClaim, Node]]:
    return remaining_nodes(context, command.sources)


def remaining_nodes(context: ClusterContext, names: Iterable[str]) -> list[tuple[NodeClaim, Node]]:
    """Those that are still there and not being removed."""
    claims = {name: context.cluster.claim(name) for name in names}
    ours = [(c, node) for c in claims.values() if c and not c.leaving and (node := current_node(context, c))]
    return ours + foreign_sources(context, (name for name, claim in claims.items() if claim is None))


def is_forced(command: DisruptionCommand, claim: NodeClaim) -> bool:
    """With terminationGracePeriod, pods can delay the replacement of an outdated node but not prevent it."""
    return command.reason == DRIFTED and claim.termination_grace is not None


def verify(
    context: ClusterContext, command: DisruptionCommand, claim: NodeClaim, node: Node, since: float = float("inf")
) -> list[Pod]:
    """Returns the pods that the move must see off. Those that are owed no room are left to the node's drain."""
    pods = _verified_pods(context, command, claim, node, since)
    return [pod for pod in pods if not _is_expendable(context, command, pod)]


def _is_expendable(context: ClusterContext, command: DisruptionCommand, pod: Pod) -> bool:
    return pod.movable and pod.shape.priority < context.settings.min_priority and pod.uid not in command.pods


def _verified_pods(
    context: ClusterContext, command: DisruptionCommand, claim: NodeClaim, node: Node, since: float = float("inf")
) -> list[Pod]:
    """Reads the node's pods from the API server, after the taint: the plan was made from a mirror, a while ago."""
    pods = context.cluster.pods_on(node.name)
    if node.protected:
        raise CalledOffError(f"{node.name} has do-not-disrupt")
    guards = PodGuards((), context.clock.time())
    if not is_forced(command, claim) and (blocker := guards.blocker(_still_guarded(command, pods))):
        raise CalledOffError(blocker)
    for pod in (pod for pod in pods if not _is_expendable(context, command, pod)):
        # No taint keeps such a pod's replacement from landing here again. It is then evicted in its turn.
        if pod.movable and pod.uid not in command.pods and not (tolerates_removal(pod) and has_returned(pod, since)):
            raise CalledOffError(f"pod {pod.key} has landed on {node.name}")
    return pods


def _still_guarded(command: DisruptionCommand, pods: Iterable[Pod]) -> list[Pod]:
    """A terminating pod is no obstacle if its successor has room, or if the move may have evicted it."""
    draining = command.step is CommandStep.DRAINING
    return [pod for pod in pods if not (pod.deleted and (draining or pod.uid in command.pods))]


def pdb_objections(
    context: ClusterContext, command: DisruptionCommand, sources: list[tuple[NodeClaim, Node]]
) -> dict[str, str]:
    """Returns the objection of a PDB for each NodeClaim that has one. Any other obstacle is raised."""
    budgets, guarded, staying = context.cluster.budgets(), {}, {}
    for claim, node in sources:
        try:
            pods = _still_guarded(command, _verified_pods(context, command, claim, node))
        except CalledOffError as why:
            staying[claim.name] = str(why)
            continue
        guarded[claim.name] = [] if is_forced(command, claim) else pods
    object_to(staying)
    with context.view.current() as state:
        guards = PodGuards(budgets, context.clock.time(), SurgeRules(state, context.settings))
        return {name: blocker for name, pods in guarded.items() if (blocker := guards.blocker(pods))}


def check_owners(context: ClusterContext, sources: list[tuple[NodeClaim, Node]]) -> None:
    """An evicted pod must be able to come back on another node, and its workload must be able to spare it.

    This reads only the cluster, so it holds even if Redis has lost what earlier moves did.
    """
    with context.view.current() as state:
        pods = [(claim, pod) for claim, node in sources for pod in state.pods_on.get(node.name, {}).values()]
        pods = [(claim, pod) for claim, pod in pods if pod.shape.priority >= context.settings.min_priority]
        pods = [(claim, pod) for claim, pod in pods if pod.movable]
        samples = {pod.shape.workload: pod.shape for _, pod in pods}
        # Pods on NotReady nodes were not lost to a move, and must not keep a change from reaching the other nodes.
        down = {name for name, node in state.nodes.items() if not node.ready}
        ready = {
            key: sum(p.movable and (p.ready or p.node in down) for p in state.pods_of.get(key, {}).values())
            for key in samples
        }
        guards = PodGuards(state.budgets.values(), context.clock.time())
    workloads = {key: context.cluster.workload(shape.namespace, shape.owner) for key, shape in samples.items()}
    staying: dict[str, str] = {}
    for claim, pod in pods:
        key, owner = pod.shape.workload, pod.shape.owner
        workload = workloads[key]
        if workload is None:
            continue
        if workload.node_name:
            why = f"{owner} sets nodeName, so pod {pod.key} would come back to {workload.node_name}"
        elif workload.failing:
            why = f"{owner} cannot create pods now, so pod {pod.key} would not be replaced"
        elif (
            pod.ready
            and workload.replicas - ready[key] >= max_unavailable(workload.replicas)
            and not guards.is_covered(pod)
        ):
            why = f"{owner} has only {ready[key]} of {workload.replicas} pods Ready, so it cannot spare pod {pod.key}"
        else:
            continue
        staying.setdefault(claim.name, why)
    object_to(staying, lasting=True)


def lost_room(state: ClusterState, command: DisruptionCommand, uids: Iterable[str]) -> str:
    """Why one of these pods no longer has a reservation on a node with the room for it, or "" if all have."""
    return next((why for _, why in lost_reservations(state, command, uids)), "")


def lost_reservations(
    state: ClusterState, command: DisruptionCommand, uids: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """The UID of each of these pods that has lost its room, and how."""
    if command.id.startswith(BACK_MOVE):  # the other autoscaler finds the room
        return
    for uid in (uid for uid in uids if uid in state.pods and state.pods[uid].movable):
        reservation = state.assignments.get(uid)
        state_node = state.state_nodes.get(reservation.node) if reservation and reservation.reservation else None
        if not reservation or not reservation.reservation or not state_node or not state_node.usable:
            yield uid, "a node that was to take its pods is gone"
            continue
        over = (
            r
            for r in reservation.reservation.requests
            if r in state_node.allocatable and state_node.used.get(r, 0) > state_node.allocatable[r]
        )
        pod = state.successor(state.pods[uid])
        # Once evictions have begun, successors that the scheduler placed are counted twice for a moment.
        if command.step is not CommandStep.DRAINING and (resource := next(over, None)):
            yield uid, f"{state_node.name} no longer has the {resource} for its pods"
        elif pod.shape.id != reservation.reservation.id and not _suits(state_node, reservation.reservation, pod.shape):
            yield uid, f"the successor of pod {pod.key} would no longer fit on {state_node.name}"


def _suits(state_node: StateNode, reserved: PodShape, successor: PodShape) -> bool:
    """For a successor that is not as reserved: its template has changed, or a sibling has shown a new admission."""
    for resource, amount in successor.requests.items():
        more = amount - reserved.requests.get(resource, 0)
        if more > 0 and state_node.used.get(resource, 0) + more > available(state_node.allocatable, resource):
            return False
    if successor.tolerations != reserved.tolerations and untolerated(state_node.taints, successor.tolerations):
        return False
    return successor.node_affinity == reserved.node_affinity or satisfies(successor.node_affinity, state_node.labels)


def report_waiting(context: ClusterContext, command: DisruptionCommand, blocker: str) -> None:
    with context.view.current() as state:
        claims = [claim for name in command.sources if (claim := state.claims.get(name)) and not claim.leaving]
    for claim in claims:
        message = f"Move {command.id} waits, because {blocker}. It is called off after moveTimeoutSeconds."
        report_blocked(context, claim, "DrainBlocked", message)
