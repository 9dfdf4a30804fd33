"""The planner's entry points. Pack workers, `tidepack plan` and consolidation all come through here."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.base import digest
from tidepack.model.pods import Pod, PodShape
from tidepack.model.policy import Policy
from tidepack.model.resources import summed
from tidepack.planning.capacity.class_rules import names_tenancy, with_partitions, with_tenancies
from tidepack.planning.capacity.launch_options import trim_options
from tidepack.planning.capacity.limits import CLUSTER, limits
from tidepack.planning.capacity.offerings import CompiledCatalog, Offerings
from tidepack.planning.capacity.purchasing import cost_bounds
from tidepack.planning.capacity.supply import prepaid_for, within_supply
from tidepack.planning.capacity.targets import Variant, reservations_key, variants
from tidepack.planning.disruption.trials import TrialCache
from tidepack.planning.many_pools.pool_index import FEW_POOLS, Pools
from tidepack.planning.many_pools.steps import StepwisePlanner, widen
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.rounds import SpreadDomains, name_nodes, plan_round
from tidepack.planning.rule_prices import PreferencePricing
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.filters import passing
from tidepack.planning.scheduling.groups import NO_DOMAIN
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse
from tidepack.state.nodes import PodIndex
from tidepack.state.snapshot import Snapshot
from tidepack.state.storage import Mount, pvc_keys

_MAX_OFFERING_SETS = 2000  # a long-lived worker starts afresh past this, so that it cannot grow for ever
_INITIALIZED = {keys.REGISTERED: "true", keys.INITIALIZED: "true"}


class Planner:
    """Keeps the compiled catalog, and consolidation's trial plans, from one snapshot to the next."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.trials = TrialCache()
        self._compiled: CompiledCatalog | None = None
        self._offerings: Offerings | None = None
        self._offerings_key = ""

    @property
    def has_started(self) -> bool:
        return self._compiled is not None

    def prepare(self, snapshot: Snapshot, pods: Iterable[Pod]) -> SchedulingContext:
        """Returns the context in which any of these pods can be planned on that snapshot."""
        if self._compiled is None or self._compiled.id != snapshot.catalog.id:
            self._compiled = CompiledCatalog(snapshot.catalog)
        pool_variants = _pool_variants(snapshot, pods)
        key = _offerings_key(snapshot, pool_variants) + snapshot.overlays.key
        if (
            self._offerings is None
            or self._offerings_key != key
            or len(self._offerings.offering_sets) > _MAX_OFFERING_SETS
        ):
            self._offerings = Offerings(self._compiled, snapshot, pool_variants, self.policy.reserved_enis)
            self._offerings_key = key
        return SchedulingContext(snapshot, self._offerings, self.policy)


def _pool_variants(snapshot: Snapshot, pods: Iterable[Pod]) -> dict[str, tuple[Variant, ...]]:
    shapes, claims = {}, set[str]()
    extra_keys = {term.key for pod_index in snapshot.pod_indexes for term in pod_index.inverse_anti_affinity}
    for pod in pods:
        shapes[pod.shape.id] = pod.shape
        if pod.volume_claims:
            claims.update(pvc_keys(pod.shape, pod.volume_claims))
    extra_keys |= snapshot.storage.topology_keys(claims)
    pools = (with_partitions(pool, snapshot.node_classes.get(pool.node_class)) for pool in snapshot.pools)
    asked = names_tenancy(shapes.values())
    return {pool.name: with_tenancies(pool, variants(pool, shapes.values(), extra_keys), asked=asked) for pool in pools}


def _offerings_key(snapshot: Snapshot, pool_variants: dict[str, tuple[Variant, ...]]) -> str:
    """A digest of everything that `Offerings` is built from."""
    resolved = None
    if snapshot.resolved is not None:
        resolved = {
            name: (found.spec_hash, found.problem, found.images, sorted({(s.zone, s.zone_id) for s in found.subnets}))
            for name, found in snapshot.resolved.items()
        }
    return digest(reservations_key(snapshot)) + digest(
        (snapshot.catalog.id, snapshot.pools, snapshot.node_classes, resolved, snapshot.daemons, pool_variants)
    )


def plan(context: SchedulingContext, request: PlanRequest, *, relax: bool = False) -> Plan:
    """Plans the request's pods.

    With `relax`, refused pods drop preferences until they fit or have none left, as the pipeline's relax tasks do.
    """
    request = replace(request, pods=list(request.pods))
    total = _plan(context, request, relax)
    if not total.nodes or request.moving:  # a move keeps its pods' preferences as they are met today
        return total
    if levels := _levels_that_fit_open_nodes(context, request, total):
        request = replace(request, levels={**request.levels, **levels})
        total = _plan(context, request, relax)
    pricing = PreferencePricing(context, request, total, lambda trial: _plan(context, trial, relax=True))
    if eased := pricing.overpriced_preferences():
        request = replace(request, eased={**request.eased, **eased})
        cheaper = _plan(context, request, relax)
        if cheaper.expected_cost < total.expected_cost and len(cheaper.refused) <= len(total.refused):
            return cheaper
    return total


def _levels_that_fit_open_nodes(context: SchedulingContext, request: PlanRequest, total: Plan) -> dict[str, int]:
    """By UID, the preferences to drop for the pods that got a new node although an open one has room for them.

    No preference keeps kube-scheduler from using that room, so their new nodes would stay empty.
    """
    table = context.table
    if request.without or len(table.starting) == len(table.state_nodes) or context.policy.ignore_preferences:
        return {}
    bought = [pod for node in total.nodes for pod in node.pods]
    wanted = {key: len(context.preferences(shape)) for key, shape in {p.shape.id: p.shape for p in bought}.items()}
    if not (pods := [pod for pod in bought if wanted[pod.shape.id] > len(total.relaxed.get(pod.uid, ()))]):
        return {}
    closed = request.closed | {table.state_nodes[row].name for row in table.starting}
    if total.existing:
        after = _after(context.snapshot, Plan(existing=total.existing, shapes=total.shapes))
        context = SchedulingContext(after, context.offerings, context.policy)
    trial = _plan(context, replace(request, pods=pods, launch=False, closed=closed, thorough=False), relax=True)
    return {uid: len(dropped) for uid, dropped in trial.relaxed.items()}


def _plan(context: SchedulingContext, request: PlanRequest, relax: bool) -> Plan:
    return within_supply(context, request, lambda trial: _plan_in_its_pools(context, trial, relax))


def _plan_in_its_pools(context: SchedulingContext, request: PlanRequest, relax: bool) -> Plan:
    """Where there are many pools, it leaves out those that none of the pods may use."""
    if len(context.snapshot.pools) <= FEW_POOLS:
        return _plan_with_domains(context, request, relax)
    pools = context.pool_index.concerned(pod.shape for pod in request.pods)
    if len(pools) <= FEW_POOLS:
        total = _plan_with_domains(context.narrowed(pools), request, relax)
        widen(context, total.nodes)
        return total
    # Steps would shift the rows that `taken` refers to. Such a trial buys nothing, and has the pods of one node.
    return _plan_with_domains(context, request, relax, () if request.taken else pools)


def _plan_with_domains(context: SchedulingContext, request: PlanRequest, relax: bool, many: Pools = ()) -> Plan:
    """The pools in `many` are planned a few at a time."""
    recount = True
    while True:
        if many:
            total, uncounted = StepwisePlanner(context, request, many, _after, _merge).plan(
                relax=relax, recount=recount
            )
        else:
            total, spread_domains = _plan_rounds(context, request, relax, recount=recount)
            uncounted = _outside_domains(total, spread_domains)
        # A node bought for other pods may open a domain that a spread did not count. Then the plan is made again.
        if not uncounted:
            break
        recount = recount and not uncounted <= request.expected
        request = replace(request, expected=request.expected | uncounted)
    if total.nodes:
        ignored = request.without if request.replacing else ()
        if many:
            _trim_by_pool(context, total.nodes, ignored)
        else:
            trim_options(total.nodes, list(limits(context, ignored)))
    return total


def _trim_by_pool(context: SchedulingContext, nodes: list[NewNode], ignored: Collection[str]) -> None:
    counted = {CLUSTER: nodes}
    for node in nodes:
        counted.setdefault(node.target.pool.name, []).append(node)
    for limit in limits(context, ignored, pools=counted):
        if limit.most(own := counted.get(limit.pool, nodes)) > limit.left:
            trim_options(own, [limit])


class _Rounds(NamedTuple):
    plan: Plan
    spread_domains: list[SpreadDomains]


def _plan_rounds(context: SchedulingContext, request: PlanRequest, relax: bool, *, recount: bool) -> _Rounds:
    """Plans in rounds until no pod is worth another try. Each round sees the earlier rounds' nodes as existing ones.

    With `recount`, the last rounds stop counting the expected domains, since the plan may have opened others instead.
    """
    total, current, buying_rounds = Plan(), context, 0
    names_used: Counter[str] = Counter()  # by pool
    spread_domains: list[SpreadDomains] = []
    while True:
        result = plan_round(current, request)
        if result.must_relax:
            request = request.relaxed(result.must_relax)
            continue
        part = result.plan
        if part.nodes:
            buying_rounds += 1
        spread_domains += result.spread_domains
        name_nodes(part.nodes, names_used, context.table.index)
        relaxing = [refusal.pod for refusal in part.refused if relax and refusal.can_relax]
        again = [*result.deferred, *relaxing]
        # Later pods may meet a refused pod's affinity or even out its spread. And once a pod is placed, its
        # preferences no longer keep others away.
        go_on = bool(again) or (request.launch and bool(part.nodes or part.existing))
        if recount and request.expected and not go_on:
            request, go_on = replace(request, expected=frozenset()), True
        if go_on:
            again += [refusal.pod for refusal in part.refused if refusal.pod.uid in result.waiting]
        retried = {pod.uid for pod in again}
        part.refused = [refusal for refusal in part.refused if refusal.pod.uid not in retried]
        _merge(total, part)
        if not again:
            break
        request = replace(request.relaxed(relaxing), pods=again)
        if part.nodes or part.existing:
            current = SchedulingContext(_after(current.snapshot, part), context.offerings, context.policy)
    if buying_rounds > 1 and request.thorough:  # the bounds of the parts do not add up to a bound of the whole
        on_new_nodes = [pod for node in total.nodes for pod in node.pods]
        pod_classes = collapse(context, replace(request, pods=on_new_nodes)).classes
        counts = {pod_class: len(pod_class.pods) for pod_class in pod_classes}
        total.lower_bound, total.billed_bound = cost_bounds(context.offerings, counts, prepaid_for(context, request))
    return _Rounds(total, spread_domains)


def _outside_domains(plan: Plan, spread_domains: Iterable[SpreadDomains]) -> set[int]:
    """The plan's offerings that lie in a domain which some spread did not count."""
    chosen = {node.options[0] for node in plan.nodes}
    outside: set[int] = set()
    for partition, counted in spread_domains:
        known = {NO_DOMAIN, *counted}
        outside.update(offering for offering in chosen if int(partition.of_offering[offering]) not in known)
    return outside


def _merge(total: Plan, part: Plan) -> None:
    """Adds a round's plan to the total. The round's existing nodes include the new ones of earlier rounds."""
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
    total.billed_bound = max(total.billed_bound, part.billed_bound)
    total.solver_failed |= part.solver_failed


def _shape(plan: Plan, pod: Pod) -> PodShape:
    return plan.shapes.get(pod.uid, pod.shape)


def _keep_valid_options(node: NewNode, added: list[PodShape]) -> None:
    """Drops the launch options that do not suit the pods that a later round added to the node.

    The essential options always suit them, since that round saw only the room and labels that those have in common.
    """
    offerings = node.offerings
    valid = offerings.holding(node.requests)
    for shape in {shape.id: shape for shape in added}.values():
        valid &= passing(shape, offerings)
        for key in shape.topology_keys:
            codes = offerings.labels.column(key).codes
            valid &= codes == codes[node.options[0]]
    for _, runs in offerings.daemons:
        valid &= runs == runs[node.options[0]]
    node.options = node.options[: node.essential] + tuple(o for o in node.options[node.essential :] if valid[o])


def context_after(context: SchedulingContext, planned: Plan) -> SchedulingContext:
    """The context as it will be once the plan is carried out."""
    return SchedulingContext(_after(context.snapshot, planned), context.offerings, context.policy)


def _after(snapshot: Snapshot, plan: Plan) -> Snapshot:
    """The snapshot as it will be once the plan is carried out."""
    pod_index, nodes = PodIndex(), {node.name: node for node in snapshot.state_nodes}
    for new in plan.nodes:
        node = new.as_state_node(new.essential)
        names = {keys.HOSTNAME: new.name, keys.NODE_NAME: new.name}
        nodes[new.name] = replace(node, labels={**new.target.labels, **node.labels, **_INITIALIZED, **names})
        for daemon in new.offerings.daemons_of(new.options[0]):
            pod_index.add(new.name, daemon)
    for name, pods in (*plan.existing.items(), *((new.name, new.pods) for new in plan.nodes)):
        used = summed((nodes[name].used, *(_shape(plan, pod).requests for pod in pods)))
        mounts = list(nodes[name].mounts)
        for pod in pods:
            pod_index.add(name, pod.shape)
            if pod.volume_claims:
                mounts += (Mount(key, pod.uid, planned=True) for key in pvc_keys(pod.shape, pod.volume_claims))
        nodes[name] = replace(nodes[name], used=used, mounts=tuple(mounts))
    return replace(snapshot, state_nodes=list(nodes.values()), pod_indexes=(*snapshot.pod_indexes, pod_index))
