"""Why a pod was refused: which rule ruled out which pool, and the nearest miss."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import Requirement, describe
from tidepack.model.resources import (
    ACCELERATORS,
    CPU,
    EFA,
    HUGEPAGES,
    INTERNAL,
    MEMORY,
    MIB,
    ODD_PINNING,
    PINNED_CPUS,
    POD_ENI,
    PODS,
    STORAGE,
    VOLUMES,
    format_amount,
)
from tidepack.model.taints import untolerated
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.class_rules import narrowing_clause
from tidepack.planning.capacity.limits import ACCOUNT, Limit
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.selector import OfferingSelector, distinct
from tidepack.planning.capacity.targets import needs_reservation, pool_problem
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.filters import FILTERS
from tidepack.planning.scheduling.filters.base import Miss
from tidepack.planning.scheduling.groups import Members, TopologyGroup
from tidepack.planning.scheduling.image_misses import image_miss
from tidepack.planning.scheduling.placement import Obstacle
from tidepack.planning.scheduling.pod_classes import PodClass
from tidepack.planning.scheduling.volume_binding import Supply
from tidepack.planning.scheduling.volumes import shared_claim

_MAX_POOLS = 6  # an Event holds 1 kB
_MAX_SHORTAGES = 4
_OF_THE_TYPE = (CPU, MEMORY, PODS, EFA, POD_ENI, *ACCELERATORS)  # another instance type would have these


class PoolRefusal(NamedTuple):
    """Why one pool cannot take a pod."""

    miss: Miss
    reason: str


def reason(
    context: SchedulingContext,
    selector: OfferingSelector,
    limits: Sequence[Limit],
    pod_class: PodClass,
    obstacles: Sequence[Obstacle],
    lacking: Supply | None = None,
) -> str:
    """The text that a refused pod gets: one sentence for each pool, the nearest miss first.

    `lacking` is a PVC of the pod that found no volume left on some node.
    """
    shape, pools, least = pod_class.shape, context.snapshot.pools, context.policy.min_priority
    if pod_class.volumes.pinned:
        return pod_class.volumes.pinned
    if lacking and not obstacles:
        return f"No free volume of the storage class {lacking.storage_class} is left where the pod can get a node."
    if shape.priority < least:
        return f"Its priority of {shape.priority} is below minPriority ({least}), so it gets no new node."
    if not pools:
        return "No existing node has room for it, and there is no NodePool to launch one."

    def obstacle(pool: NodePool) -> TopologyGroup | None:
        inside = context.offerings.in_pool(pool.name)
        return next((group for offering_set, group in obstacles if (offering_set.bits & inside).any()), None)

    refusals = {pool.name: pool_refusal(context, selector, limits, pod_class, pool, obstacle(pool)) for pool in pools}
    nearest_first = sorted(refusals, key=lambda name: -refusals[name].miss)
    sentences = [f"Pool {name}: {refusals[name].reason}." for name in nearest_first[:_MAX_POOLS]]
    if more := len(context.offerings.variants) - len(sentences):  # a narrowed context lacks some of them
        sentences.append(f"{more} more pools suit it less.")
    return " ".join(sentences)


def pool_refusal(
    context: SchedulingContext,
    selector: OfferingSelector,
    limits: Sequence[Limit],
    pod_class: PodClass,
    pool: NodePool,
    obstacle: TopologyGroup | None,
) -> PoolRefusal:
    """Narrows the pool's offerings step by step, and reports the step that leaves none."""
    offerings, shape = context.offerings, pod_class.shape
    candidates = offerings.in_pool(pool.name)
    if problem := pool_problem(pool, context.snapshot):
        return PoolRefusal(Miss.NODE_CLASS, problem)
    has_match = (candidates & offerings.labels.satisfying(shape.node_affinity)).any()
    if not (has_match or untolerated(pool.taints, shape.tolerations)) and (why := image_miss(offerings, pool, shape)):
        return PoolRefusal(Miss.LABELS, why)
    # A pool that is tainted against the pod is not meant for it. The first filter says so, even if the pool is empty.
    if not candidates.any() and not untolerated(pool.taints, shape.tolerations, soft=True):
        if needs_reservation(pool):
            return PoolRefusal(Miss.NO_OFFERING, "it allows only reserved capacity, and no active reservation suits it")
        more = narrowing_clause(context.snapshot.node_classes[pool.node_class])
        return PoolRefusal(
            Miss.NO_OFFERING, f"its requirements match no instance type that has a price, a zone and an image{more}"
        )
    for rule in FILTERS:
        if not (passed := candidates & rule.passing(shape, offerings)).any():
            return PoolRefusal(rule.miss, rule.reason(shape, pool, offerings, candidates))
        candidates = passed
    for name, terms in (("spread", shape.spreads), ("affinity", shape.affinity)):
        for term in terms:
            if not (candidates := candidates & offerings.labels.meeting(Requirement(term.key, excludes=True))).any():
                return PoolRefusal(Miss.LABELS, f"its nodes lack the label {term.key}, which the pod's {name} needs")
    if not (candidates := candidates & offerings.kubelet_starts).any():
        return PoolRefusal(
            Miss.NODE_CLASS, "its node class's kubelet settings leave no room on any type that the pod allows"
        )
    if not (fitting := candidates & offerings.viable & offerings.holding(shape.requests)).any():
        return PoolRefusal(Miss.SIZE, _size_miss(offerings, candidates, shape))
    if not (candidates := fitting & pod_class.rules.offerings.bits).any():
        return PoolRefusal(Miss.DAEMON_SET, _daemon_miss(context, fitting, shape))
    return _launch_verdict(context, selector, limits, pod_class, pool, obstacle, candidates)


def _launch_verdict(
    context: SchedulingContext,
    selector: OfferingSelector,
    limits: Sequence[Limit],
    pod_class: PodClass,
    pool: NodePool,
    obstacle: TopologyGroup | None,
    suitable: Bits,
) -> PoolRefusal:
    """Says why no node was launched although the pod could run on the `suitable` offerings."""
    offerings = context.offerings
    if pool.static:
        return PoolRefusal(Miss.LIMIT, "it is static, and none of its nodes can take the pod; raise its replicas")
    if not (candidates := suitable & context.available).any():
        unavailable = context.snapshot.unavailable_offerings
        cause = next(entry.cause for entry in unavailable if (offerings.covered_by(entry) & suitable).any())
        return PoolRefusal(
            Miss.UNAVAILABLE, f"every type that fits is unavailable for now ({cause}) and will be tried again"
        )
    shortages = _shortages(offerings, limits, candidates)
    for limit in limits:
        if not (candidates := candidates & (limit.supply >= 1)).any():
            named = "; ".join(shortages) if limit.pool == ACCOUNT else ""
            return PoolRefusal(Miss.LIMIT, named or f"{limit}, and no type that fits is within what is left")
    if selector.purchase(offerings.offering_set(candidates), pod_class.shape.requests) is None:
        found = {key: distinct(offerings, key, candidates) for key in pool.min_values}
        key = min(found, key=lambda key: found[key] - pool.min_values[key])
        asked = f"minValues asks for {pool.min_values[key]} values of {key} in one launch"
        return PoolRefusal(Miss.MIN_VALUES, f"{asked}, and the types that fit have {found[key]} in all")
    if obstacle:
        return PoolRefusal(Miss.TOPOLOGY, "; ".join([_topology_miss(pod_class, obstacle), *shortages]))
    counting = (limit for limit in limits if limit.cost[candidates].any())
    if binding := min(counting, key=lambda limit: limit.supply[candidates].min(), default=None):
        return PoolRefusal(Miss.LIMIT, f"{binding}, too little for the types it must keep open")
    return PoolRefusal(
        Miss.MIN_VALUES, "its minValues cannot be met within the one domain that a topology rule leaves the pod"
    )


def _shortages(offerings: Offerings, limits: Sequence[Limit], candidates: Bits) -> list[str]:
    """Names the quotas and subnets that have room for none of these offerings, that of the cheapest ones first."""
    found = []
    for limit in limits:
        counted = candidates & (limit.cost > 0)
        if limit.pool == ACCOUNT and counted.any() and not limit.supply[counted].any():
            least = int(limit.cost[counted].min())
            found.append((offerings.price[counted].min(), f"{limit}, and a node for the pod takes at least {least}"))
    return [text for _, text in sorted(found, key=itemgetter(0))[:_MAX_SHORTAGES]]


def _daemon_miss(context: SchedulingContext, fitting: Bits, shape: PodShape) -> str:
    """Names the first DaemonSet on these offerings that keeps the pod off its nodes."""
    namespaces = context.snapshot.namespaces
    for daemon, runs in context.offerings.daemons:
        if not (runs & fitting).any():
            continue
        name = f"DaemonSet {daemon.namespace}/{daemon.owner.partition('/')[2]}"
        for port in shape.host_ports:
            if Members(port=port).include(daemon, namespaces):
                return f"{name} takes host port {port.port}/{port.protocol} on its nodes, and the pod wants it too"
        if any(term.selector.selects(daemon, namespaces) for term in shape.anti_affinity):
            return f"{name} runs on its nodes, and the pod's anti-affinity rules out a node with such a pod"
        if any(not term.weight and term.selector.selects(shape, namespaces) for term in daemon.anti_affinity):
            return f"{name} runs on its nodes, and its anti-affinity repels the pod"
        if any(rule.key == keys.HOSTNAME and rule.selector.selects(daemon, namespaces) for rule in shape.spreads):
            return f"{name} runs on its nodes, and counts against the pod's spread by hostname"
    return "a DaemonSet on its nodes clashes with the pod's host ports, spread or anti-affinity"


def _size_miss(offerings: Offerings, candidates: Bits, shape: PodShape) -> str:
    """Names the type that comes nearest to holding the pod, and the resource that it lacks most."""
    resources = list(shape.requests)
    covered = np.clip(offerings.rooms(resources) / np.array(list(shape.requests.values()), float), 0, 1)
    nearest = int(np.where(candidates, covered.min(axis=1) + 1e-3 * covered.sum(axis=1), -1).argmax())
    resource, name = resources[int(covered[nearest].argmin())], offerings.type_of(nearest).name
    if covered[nearest].min() == 1:
        return f"its DaemonSets alone do not fit on {name}"
    if resource == ODD_PINNING:
        return "its kubelet has full-pcpus-only and would reject a pinned container with an odd number of CPUs"
    room = max(int(offerings.room(resource)[nearest]), 0)
    room -= room % MIB if resource in (MEMORY, STORAGE) else 0
    noun = "pinned CPUs" if resource == PINNED_CPUS else resource.replace(VOLUMES, "volumes of ")
    asked, has = format_amount(resource, shape.requests[resource]), format_amount(resource, room)
    if resource == STORAGE:
        return (
            f"the pod asks for {asked} {STORAGE}, and its nodes have at most {has} free; raise "
            f"spec.blockDeviceMappings[].ebs.volumeSize in EC2NodeClass {offerings.target_of(nearest).pool.node_class}"
        )
    if resource.startswith(HUGEPAGES):
        return (
            f"the pod asks for {asked} {resource}, and its nodes have at most {has} free; raise "
            f"spec.hugepages in EC2NodeClass {offerings.target_of(nearest).pool.node_class}"
        )
    if not (offerings.capacity(resource).any() or resource in _OF_THE_TYPE or resource.startswith(INTERNAL)):
        return (
            f"the pod asks for {asked} {resource}, which tidepack cannot provide on a new node; remove "
            f"resources.limits.{resource} from the pod's containers, or add a node that has it"
        )
    return f"no type is large enough; the pod asks for {asked} {noun}, and the nearest, {name}, has {has} free"


def _topology_miss(pod_class: PodClass, group: TopologyGroup) -> str:
    members, key = group.members, group.partition.key
    if members.with_term or members.with_tenancy:
        return f"in every {key} that it can launch in, another pod's anti-affinity repels this one"
    if claim := shared_claim(members.selectors):
        mode, where = ("is ReadWriteOnce", "node") if key == keys.HOSTNAME else ("gets a zonal volume", "zone")
        return f"its volume claim {claim} {mode}, and the pod cannot share a {where} with the claim's other pods"
    whom = " and ".join(describe(selector.labels) for selector in members.selectors)
    if group in pod_class.rules.affinity:
        where = "node" if key == keys.HOSTNAME else key
        return f"the pod's affinity needs a {where} with a pod matching {whom}, and none of those can take it"
    if members.spread:
        return f"a node in any {key} open to the pod would break its spread over pods matching {whom}"
    if any(group is separation.everyone for separation in pod_class.rules.separations):
        return f"the pod's anti-affinity rules out every {key} that it can launch in, as each has another tenant's pod"
    return f"the pod's anti-affinity rules out every {key} that it can launch in, as each has a pod matching {whom}"
