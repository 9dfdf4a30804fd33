"""The planner's entry points. Pack workers, `tidepack plan` and consolidation all come through here."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.base import digest
from tidepack.model.pods import Pod, PodShape
from tidepack.model.policy import Policy
from tidepack.model.resources import summed
from tidepack.planning.capacity.launch_options import trim_options
from tidepack.planning.capacity.limits import limits
from tidepack.planning.capacity.offerings import CompiledCatalog, Offerings
from tidepack.planning.capacity.purchasing import cost_bound
from tidepack.planning.capacity.targets import variants
from tidepack.planning.disruption.trials import TrialCache
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.rounds import plan_round
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.filters import passing
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse
from tidepack.planning.scheduling.volumes import after_mounting
from tidepack.state.nodes import PodIndex, StateNode
from tidepack.state.snapshot import Snapshot
from tidepack.state.storage import claim_keys

_MAX_OFFERING_SETS = 2000  # a long-lived worker starts afresh past this, so that it cannot grow for ever


class Planner:
    """Keeps the compiled catalog, and consolidation's trial plans, from one snapshot to the next."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.trials = TrialCache()
        self._compiled: CompiledCatalog | None = None
        self._offerings: tuple[str, Offerings] | None = None

    def prepare(self, snapshot: Snapshot, pods: Iterable[Pod]) -> SchedulingContext:
        """The set-up for planning any of these pods on that snapshot."""
        if self._compiled is None or self._compiled.id != snapshot.catalog.id:
            self._compiled = CompiledCatalog(snapshot.catalog)
        shapes, also = {}, {term.key for pod_index in snapshot.pod_indexes for term in pod_index.inverse_anti_affinity}
        for pod in pods:
            shapes[pod.shape.id] = pod.shape
            if pod.volume_claims:
                also |= snapshot.storage.topology_keys(claim_keys(pod.shape, pod.volume_claims))
        chosen = {pool.name: variants(pool, shapes.values(), also) for pool in snapshot.pools}
        resolved = {
            name: (r.spec_hash, r.problem, r.images, sorted({(s.zone, s.zone_id) for s in r.subnets}))
            for name, r in (snapshot.resolved or {}).items()
        }
        cloud = None if snapshot.resolved is None else resolved
        key = digest((snapshot.catalog.id, snapshot.pools, snapshot.node_classes, cloud, snapshot.daemons, chosen))
        if (
            self._offerings is None
            or self._offerings[0] != key
            or len(self._offerings[1].offering_sets) > _MAX_OFFERING_SETS
        ):
            self._offerings = key, Offerings(self._compiled, snapshot, chosen, self.policy.reserved_enis)
        return SchedulingContext(snapshot, self._offerings[1], self.policy)


def plan(context: SchedulingContext, request: PlanRequest, *, relax: bool = False) -> Plan:
    """Plans the pods at their present levels. With `relax` it also loops as the pipeline's follow-up tasks do."""
    request = replace(request, pods=list(request.pods))
    while True:
        total, unforeseen = _plan_rounds(context, request, relax)
        if not unforeseen:
            break
        # A node bought for other pods opens a domain that a spread did not reckon with.
        request = replace(request, expected=request.expected | unforeseen)
    if total.nodes:
        trim_options(total.nodes, list(limits(context, request.without if request.replacing else ())))
    return total


def _plan_rounds(context: SchedulingContext, request: PlanRequest, relax: bool) -> tuple[Plan, set[int]]:
    """Also returns the bought offerings that lie outside the domains of some spread."""
    total, current, step, rounds = Plan(), context, request, 0
    named: Counter[str] = Counter()
    spread_domains: list[tuple[Partition, list[int]]] = []
    while True:
        part, deferred, waiting, domains, must_relax = plan_round(current, step)
        if must_relax:
            step = _relaxed(step, must_relax)
            continue
        rounds += bool(part.nodes)
        spread_domains += domains
        for node in part.nodes:
            while not node.name or node.name in context.table.index:
                named[node.target.pool.name] += 1
                node.name = f"{node.target.pool.name}-{named[node.target.pool.name]}"
        relaxing = [refusal.pod for refusal in part.refused if relax and refusal.can_relax]
        again = [*deferred, *relaxing]
        # Later pods may be the company, or even out the spread, that a refused pod was waiting for. And once a pod
        # is placed, its preferences no longer keep others away.
        if again or (request.launch and (part.nodes or part.existing)):
            again += [refusal.pod for refusal in part.refused if refusal.pod.uid in waiting]
        retried = {pod.uid for pod in again}
        part.refused = [refusal for refusal in part.refused if refusal.pod.uid not in retried]
        _merge(total, part)
        if not again:
            break
        step = replace(_relaxed(step, relaxing), pods=again)
        if part.nodes or part.existing:
            current = SchedulingContext(_after(current.snapshot, part), context.offerings, context.policy)
    if rounds > 1 and request.thorough:  # the bounds of the parts do not add up to a bound of the whole
        bought = [pod for node in total.nodes for pod in node.pods]
        pod_classes = collapse(context, replace(step, pods=bought))[0]
        total.lower_bound = cost_bound(context.offerings, {pod_class: len(pod_class.pods) for pod_class in pod_classes})
    chosen = np.array(list({node.options[0] for node in total.nodes}), np.int64)
    outside = (
        chosen[~np.isin(partition.of_offering[chosen], [NO_DOMAIN, *known])] for partition, known in spread_domains
    )
    return total, {offering for found in outside for offering in found.tolist()}


def _relaxed(request: PlanRequest, pods: Iterable[Pod]) -> PlanRequest:
    return replace(request, levels={**request.levels, **{pod.uid: request.levels.get(pod.uid, 0) + 1 for pod in pods}})


def _merge(total: Plan, part: Plan) -> None:
    planned = {node.name: node for node in total.nodes}
    for name, pods in part.existing.items():
        if node := planned.get(name):
            node.pods = node.pods + pods
            node.requests = summed((node.requests, *(_shape(part, pod).requests for pod in pods)))
            _keep_valid_options(node, [_shape(part, pod) for pod in pods])
        else:
            total.existing.setdefault(name, []).extend(pods)
    total.nodes += part.nodes
    total.refused += part.refused
    total.relaxed |= part.relaxed
    total.shapes |= part.shapes
    total.lower_bound = max(total.lower_bound, part.lower_bound)
    total.solver_failed |= part.solver_failed


def _shape(plan: Plan, pod: Pod) -> PodShape:
    return plan.shapes.get(pod.uid, pod.shape)


def _keep_valid_options(node: NewNode, newcomers: list[PodShape]) -> None:
    """The essential options hold the newcomers, as `as_host` offered no more; the others may not."""
    offerings = node.offerings
    valid = offerings.holding(node.requests)
    for shape in {shape.id: shape for shape in newcomers}.values():
        valid &= passing(shape, offerings)
        for key in shape.topology_keys:
            codes = offerings.labels.column(key).codes
            valid &= codes == codes[node.options[0]]
    for _, runs in offerings.daemons:
        valid &= runs == runs[node.options[0]]
    node.options = node.options[: node.essential] + tuple(o for o in node.options[node.essential :] if valid[o])


def _after(snapshot: Snapshot, plan: Plan) -> Snapshot:
    """The snapshot with the plan carried out."""
    pod_index, state_nodes = PodIndex(), {state_node.name: state_node for state_node in snapshot.state_nodes}
    mounts: dict[str, str] = {}
    for node in plan.nodes:
        state_node = node.as_state_node(node.essential)
        state_nodes[node.name] = replace(state_node, labels={**state_node.labels, **_SETTLED, keys.HOSTNAME: node.name})
        for daemon in node.offerings.daemons_of(node.options[0]):
            pod_index.add(node.name, daemon)
    for name, pods in (*plan.existing.items(), *((node.name, node.pods) for node in plan.nodes)):
        shapes = [_shape(plan, pod) for pod in pods]
        state_nodes[name] = replace(
            state_nodes[name], used=summed((state_nodes[name].used, *(shape.requests for shape in shapes)))
        )
        for pod in pods:
            pod_index.add(name, pod.shape)
            if pod.volume_claims:
                mounts |= dict.fromkeys(
                    claim_keys(pod.shape, pod.volume_claims), state_nodes[name].labels.get(keys.ZONE, "")
                )
    pod_indexes, storage = (*snapshot.pod_indexes, pod_index), after_mounting(snapshot.storage, mounts)
    return replace(
        snapshot, state_nodes=list[StateNode](state_nodes.values()), pod_indexes=pod_indexes, storage=storage
    )


_SETTLED = {keys.REGISTERED: "true", keys.INITIALIZED: "true"}
