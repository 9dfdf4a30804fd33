"""Plans a gang: all of its pods in one zone, and its like pods in one placement group."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.gangs import REQUEST
from tidepack.model.pods import Pod, PodShape
from tidepack.model.requirements import Requirement
from tidepack.planning.plan import Plan, Refusal
from tidepack.planning.planner import Planner, context_after, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import Gang, gang_of, zone_of

_ZONES_NAMED = 6


class GangRequest(NamedTuple):
    pods: Sequence[Pod]
    zones: Collection[str] = ()  # it must go to one of these; empty is any
    near: Collection[str] = ()  # zones that come first
    last: Collection[str] = ()  # zones that come after the others, whatever they cost
    closed: frozenset[str] = frozenset()
    launch: bool = True


class GangPlan(NamedTuple):
    plan: Plan  # if no zone holds all the pods, that of the zone which holds most
    zone: str
    reason: str = ""  # why it is not whole


def plan_gang(context: SchedulingContext, request: GangRequest) -> GangPlan:
    zones = sorted(request.zones or zones_of(context))
    plans = {zone: _plan_in(context, request, zone) for zone in zones}
    if not plans:
        reason = "No pool can launch a node in any zone."
        return GangPlan(Plan(refused=[Refusal(pod, reason) for pod in request.pods]), "", reason)

    def rank(zone: str) -> tuple[float, ...]:
        found = plans[zone]
        lightest = min((node.target.pool.weight for node in found.nodes), default=float("inf"))
        dropped = sum(map(len, found.relaxed.values()))
        return len(found.refused), dropped, -lightest, zone in request.last, zone not in request.near, _cost(found)

    best = min(zones, key=rank)
    return GangPlan(plans[best], best, _reason(plans, len(request.pods)) if plans[best].refused else "")


def _cost(found: Plan) -> float:
    return round(found.expected_cost, 9)  # so that equal zones are taken by name


def zones_of(context: SchedulingContext) -> set[str]:
    on_nodes = {node.labels.get(keys.ZONE, "") for node in context.snapshot.state_nodes}
    return (on_nodes | {target.zone for target in context.offerings.targets}) - {""}


def _reason(plans: Mapping[str, Plan], pods: int) -> str:
    """Zones that fail alike are named together, and those that come nearest come first."""
    zones: dict[str, list[str]] = {}
    for zone in sorted(plans, key=lambda zone: len(plans[zone].refused))[:_ZONES_NAMED]:
        refused = plans[zone].refused
        why = refused[0].reason.replace(zone, "that zone").removesuffix(".")
        zones.setdefault(f"{len(refused):,} of {counted(pods, 'pod')} would have no node: {why}", []).append(zone)
    return " ".join(f"In {', '.join(names)}, {why}." for why, names in zones.items())


def _plan_in(context: SchedulingContext, request: GangRequest, zone: str) -> Plan:
    pods = confined(request.pods, Requirement.of(keys.ZONE, "In", [zone]))
    found = _plan(context, request, pods)
    if split := _split_shapes(context, found):
        tries = []
        for group in sorted(set().union(*split.values()), reverse=True):  # no group comes last
            only = Requirement.of(keys.PLACEMENT_GROUP, "In" if group else "DoesNotExist", [group])
            inside = confined((pod for pod in pods if pod.shape.id in split), only)
            tries.append(_plan(context, request, inside + [pod for pod in pods if pod.shape.id not in split]))
        found = min(tries, key=lambda tried: (len(tried.refused), _cost(tried)))
    return _with_own_pods(found, {pod.uid: pod for pod in request.pods})


def _plan(context: SchedulingContext, request: GangRequest, pods: list[Pod]) -> Plan:
    return plan(context, PlanRequest(pods, launch=request.launch, closed=request.closed), relax=True)


def confined(pods: Iterable[Pod], only: Requirement) -> list[Pod]:
    """The pods with one more rule for their nodes."""
    shapes: dict[str, PodShape] = {}
    result = []
    for pod in pods:
        if (shape := pod.shape).id not in shapes:
            # kube-scheduler does not know the rule, so a spread over its key still counts the other domains.
            hidden = only.key not in shape.selected_labels
            spreads = (replace(s, honor_affinity=False) if hidden and s.key == only.key else s for s in shape.spreads)
            shapes[shape.id] = shape.changed(node_affinity=(*shape.node_affinity, ((only,),)), spreads=tuple(spreads))
        result.append(replace(pod, shape=shapes[shape.id]))
    return result


def _split_shapes(context: SchedulingContext, found: Plan) -> dict[str, set[str]]:
    """The shapes whose pods are in more than one placement group, and those groups. No group counts as one."""
    table, groups = context.table, dict[str, set[str]]()
    placed = [(node.target.labels, node.pods) for node in found.nodes]
    for labels, pods in placed + [(table.state_nodes[table.index[n]].labels, on) for n, on in found.existing.items()]:
        for pod in pods:
            groups.setdefault(pod.shape.id, set()).add(labels.get(keys.PLACEMENT_GROUP, ""))
    return {shape: ids for shape, ids in groups.items() if len(ids) > 1}


def _with_own_pods(found: Plan, own: Mapping[str, Pod]) -> Plan:
    for node in found.nodes:
        node.pods = [own[pod.uid] for pod in node.pods]
    found.existing = {name: [own[pod.uid] for pod in pods] for name, pods in found.existing.items()}
    found.refused = [refusal._replace(pod=own[refusal.pod.uid]) for refusal in found.refused]
    return found


def beside_bound_pods(state: ClusterState, gang: Gang, pods: Sequence[Pod]) -> GangRequest:
    """Only pods of their own size tie them to a zone. The scheduler may have put a launcher where there is no GPU."""
    sizes = {frozenset(pod.shape.requests.items()) for pod in pods}
    alike = {zone_of(state, pod) for pod in gang.bound if frozenset(pod.shape.requests.items()) in sizes}
    return GangRequest(pods, zones=alike - {""}, near={zone_of(state, pod) for pod in gang.bound})


def in_own_zone(state: ClusterState, pods: Iterable[Pod]) -> list[Pod]:
    """For a forced move: the successor of a gang's pod stays in the zone of its predecessor."""
    kept = []
    for pod in pods:
        zone = zone_of(state, pod) if gang_of(state, pod.shape) else ""
        kept += confined([pod], Requirement.of(keys.ZONE, "In", [zone])) if zone else [pod]
    return kept


def unplanned_gangs(state: ClusterState) -> Iterator[tuple[Gang, list[Pod]]]:
    """For files: each gang with the pods that need room. Those of a request stand in for pods that are not made yet."""
    names = {gang_of(state, next(iter(pods.values())).shape) for pods in state.pending.values()} - {""}
    names |= {f"{REQUEST}/{name}" for name, found in state.provisioning_requests.items() if not found.finished}
    for gang in (Gang(state, key) for key in sorted(names)):
        if pods := gang.waiting if gang.pods else gang.placeholders:
            yield gang, pods


def plan_with_gangs(context: SchedulingContext, state: ClusterState, pods: Sequence[Pod]) -> Plan:
    """For files: plans each gang as the pipeline would, and then the other pods, which stay off the gangs' nodes."""
    total, closed, gangs = Plan(), frozenset[str](), list(unplanned_gangs(state))
    if placeholders := [pod for gang, own in gangs if not gang.pods for pod in own]:  # they may select other labels
        context = Planner(context.policy).prepare(context.snapshot, [*pods, *placeholders])
    for gang, own in gangs:
        if incomplete := gang.why_incomplete(0) if gang.pods else "":
            total.refused += (Refusal(pod, incomplete) for pod in own)
            continue
        needed = max(gang.size - len(gang.bound), 0)
        request = beside_bound_pods(state, gang, own)._replace(closed=closed)
        found = plan_gang(context, request._replace(pods=own[:needed])) if needed else None
        if found and found.reason:
            total.refused += (Refusal(pod, no_zone(gang, found.reason)) for pod in own)
            continue
        if own[needed:]:  # it can do without these, so the zone is chosen for the others
            whole = plan_gang(context, request._replace(zones=[found.zone]) if found else request)
            left = {refusal.pod.uid for refusal in whole.plan.refused}
            if found and any(pod.uid in left for pod in own[:needed]):
                found.plan.refused += (Refusal(pod, whole.reason) for pod in own[needed:])
            else:
                found = whole
        assert found is not None
        _add(total, found.plan)
        closed |= {node.name for node in found.plan.nodes}
        context = context_after(context, found.plan)
    others = PlanRequest([pod for pod in pods if not gang_of(state, pod.shape)], closed=closed)
    rest = plan(context, others, relax=True)
    _add(rest, total)
    return rest


def no_zone(gang: Gang, reason: str) -> str:
    return f"No zone has room for all of {gang.name}. {reason}"


def _add(total: Plan, part: Plan) -> None:
    """The two share no new node, so their bounds add up."""
    for name, pods in part.existing.items():
        total.existing.setdefault(name, []).extend(pods)
    total.nodes += part.nodes
    total.refused += part.refused
    total.relaxed |= part.relaxed
    total.shapes |= part.shapes
    total.lower_bound += part.lower_bound
    total.solver_failed |= part.solver_failed
