"""Why a pod was refused: which rule ruled out which pool, and the nearest miss."""

from collections.abc import Sequence

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import NOTHING, Clause, Requirement, describe
from tidepack.model.resources import MEMORY, MIB, ODD_PINNING, PINNED_CPUS, STORAGE, VOLUMES, format_amount
from tidepack.model.taints import untolerated
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.limits import Limit
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.capacity.selector import OfferingSelector, distinct
from tidepack.planning.capacity.targets import NEW_NODE, unusable
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import TopologyGroup
from tidepack.planning.scheduling.pod_classes import PodClass

_MAX_POOLS = 6  # an Event holds 1 kB


def reason(
    context: SchedulingContext,
    selector: OfferingSelector,
    limits: Sequence[Limit],
    pod_class: PodClass,
    obstacles: Sequence[tuple[OfferingSet, TopologyGroup]],
) -> str:
    shape, pools, least = pod_class.shape, context.snapshot.pools, context.policy.min_priority
    if shape.priority < least:
        return f"Its priority of {shape.priority} is below minPriority ({least}), so it gets no new node."
    if not pools:
        return "No existing node has room for it, and there is no NodePool to launch one."

    def obstacle(pool: NodePool) -> TopologyGroup | None:
        inside = context.offerings.in_pool(pool.name)
        return next((group for offering_set, group in obstacles if (offering_set.bits & inside).any()), None)

    # The pool that came nearest is named first.
    verdicts = sorted(
        ((*verdict(context, selector, limits, pod_class, pool, obstacle(pool)), pool.name) for pool in pools),
        key=lambda v: -v[0],
    )
    text = " ".join(f"Pool {name}: {why}." for _, why, name in verdicts[:_MAX_POOLS])
    return text + (f" {len(pools) - _MAX_POOLS} more pools suit it less." if len(pools) > _MAX_POOLS else "")


def verdict(
    context: SchedulingContext,
    selector: OfferingSelector,
    limits: Sequence[Limit],
    pod_class: PodClass,
    pool: NodePool,
    obstacle: TopologyGroup | None,
) -> tuple[int, str]:
    """How far the pod got with this pool, and what stopped it."""
    offerings, shape = context.offerings, pod_class.shape
    bits = offerings.in_pool(pool.name)
    if problem := unusable(pool, context.snapshot):
        return 3, problem
    if taint := untolerated(pool.taints, shape.tolerations, soft=True):
        return 0, f"the pod does not tolerate its taint {taint}"
    if not bits.any():
        return 1, "its requirements match no instance type that has a price, a zone and an image"
    for clause in (*shape.node_affinity, *((option,) for option in shape.preferred_nodes)):
        if not (narrowed := bits & offerings.labels.satisfying([clause])).any():
            return 2, _selector_miss(offerings, bits, clause)
        bits = narrowed
    for name, rules in (("spread", shape.spreads), ("affinity", shape.affinity)):
        for rule in rules:
            if not (bits := bits & offerings.labels.meeting(Requirement(rule.key, excludes=True))).any():
                return 2, f"its nodes lack the label {rule.key}, which the pod's {name} needs"
    if not (bits := bits & offerings.kubelet_starts).any():
        return 3, "its node class's kubelet settings leave no room on any type that the pod allows"
    if not (fitting := bits & offerings.viable & offerings.holding(shape.requests)).any():
        return 4, _size_miss(offerings, bits, shape)
    if not (bits := fitting & pod_class.rules.offerings.bits).any():
        return 5, "a DaemonSet on its nodes clashes with the pod's host ports, spread or anti-affinity"
    if not (stocked := bits & context.available).any():
        cause = next(
            unavailable.cause
            for unavailable in context.snapshot.unavailable_offerings
            if (offerings.covered_by(unavailable) & bits).any()
        )
        return 7, f"every type that fits failed to launch a moment ago ({cause}) and will be tried again"
    for limit in limits:
        if not (stocked := stocked & (limit.supply >= 1)).any():
            return 8, f"{limit}, and no type that fits is within what is left"
    if selector.purchase(offerings.offering_set(stocked), shape.requests) is None:
        key, least = min(pool.min_values.items(), key=lambda pair: distinct(offerings, pair[0], stocked) - pair[1])
        found = distinct(offerings, key, stocked)
        return (
            6,
            f"minValues asks for {least} values of {key} in one launch, and the types that fit have {found} in all",
        )
    if obstacle:
        return 9, _topology_miss(pod_class, obstacle)
    if binding := next((limit for limit in limits if limit.cost[stocked].any()), None):
        return 8, f"{binding}, too little for the types it must keep open"
    return 6, "its minValues cannot be met within the one domain that a topology rule leaves the pod"


def _selector_miss(offerings: Offerings, bits: Bits, clause: Clause) -> str:
    misses = []
    for option in [option for option in clause if option != NOTHING][:3]:
        left = bits
        for requirement in option:
            if not (narrowed := left & offerings.labels.meeting(requirement)).any():
                codes, values = offerings.labels.column(requirement.key)
                found = sorted(v for code in np.unique(codes[left]).tolist() if (v := values[code]) and v != NEW_NODE)
                offered = ", ".join(found[:5]) + (", …" if len(found) > 5 else "")
                misses.append(f"{requirement}, but it offers {offered or 'no such label'}")
                break
            left = narrowed
    needs = "; or ".join(misses) or "a node affinity term that can match, and has only empty or invalid ones"
    return f"the pod or its volume needs {needs}"


def _size_miss(offerings: Offerings, bits: Bits, shape: PodShape) -> str:
    resources = list(shape.requests)
    covered = np.clip(offerings.rooms(resources) / np.array(list(shape.requests.values()), float), 0, 1)
    nearest = int(np.where(bits, covered.min(axis=1) + 1e-3 * covered.sum(axis=1), -1).argmax())
    resource, name = resources[int(covered[nearest].argmin())], offerings.type_of(nearest).name
    if covered[nearest].min() == 1:
        return f"its DaemonSets alone do not fit on {name}"
    if resource == ODD_PINNING:
        return "its kubelet has full-pcpus-only and would reject a pinned container with an odd number of CPUs"
    room = max(int(offerings.room(resource)[nearest]), 0)
    room -= room % MIB if resource in (MEMORY, STORAGE) else 0
    noun = "pinned CPUs" if resource == PINNED_CPUS else resource.replace(VOLUMES, "volumes of ")
    asked, has = format_amount(resource, shape.requests[resource]), format_amount(resource, room)
    return f"no type is large enough; the pod asks for {asked} {noun}, and the nearest, {name}, has {has} free"


def _topology_miss(pod_class: PodClass, group: TopologyGroup) -> str:
    members, key = group.members, group.partition.key
    if members.with_term:
        return f"in every {key} that it can launch in, another pod's anti-affinity repels this one"
    whom = " and ".join(describe(selector.labels) for selector in members.selectors)
    if group in pod_class.rules.affinity:
        where = "node" if key == keys.HOSTNAME else key
        return f"the pod's affinity needs a {where} with a pod matching {whom}, and none of those can take it"
    if members.spread:
        return f"a node in any {key} open to the pod would break its spread over pods matching {whom}"
    return f"the pod's anti-affinity rules out every {key} that it can launch in, as each has a pod matching {whom}"
