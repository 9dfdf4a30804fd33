"""Translates the pods that need new nodes into a packing problem, and the packer's answer back into offerings."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidepack.model.resources import CPU, PODS, Resources
from tidepack.planning.arrays import Floats, Ints, contenders, frontier, group_rows
from tidepack.planning.capacity.lifetimes import is_finite, lifetime_factors
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.capacity.packing_cache import KnownPackings, NodeLoad, Shortlist
from tidepack.planning.capacity.prepaid import PaidPrices, Prepaid
from tidepack.planning.capacity.selector import Purchase
from tidepack.planning.packing.cover import Cover
from tidepack.planning.packing.covered import covered_bound, pack_covered
from tidepack.planning.packing.packer import lower_bound, pack
from tidepack.planning.packing.problem import LEAST_PRICE, NO_CAP, NodeRules, Problem, RuleUsage
from tidepack.planning.scheduling.colocation import ColocatedPods
from tidepack.planning.scheduling.groups import TopologyGroup
from tidepack.planning.scheduling.pod_classes import PodClass

_SHORT_LIST = 128  # offerings


class Item(NamedTuple):
    """Pods, or sets of colocated pods, that are the same to the packer."""

    offering_set: OfferingSet
    requests: Resources
    rule_usage: Mapping[Hashable, RuleUsage]
    colocations: list[ColocatedPods]

    @property
    def total(self) -> int:
        return sum(colocated.count for colocated in self.colocations)


class Order(NamedTuple):
    """The new nodes to launch, still as counts of items."""

    items: list[Item]
    loads: list[NodeLoad]
    solver_failed: bool
    prepaid: Prepaid | None = None


class _Translation(NamedTuple):
    problem: Problem
    offering_of_kind: Ints
    cover: Cover | None


def order_nodes(
    offerings: Offerings,
    colocations: Sequence[ColocatedPods],
    cost: Floats,
    prepaid: Prepaid | None = None,
    *,
    thorough: bool,
    by_lifetime: bool,
) -> Order:
    """Packs the pods onto new nodes at the least cost. A pod that must be alone gets the cheapest node that it can.

    With `by_lifetime`, pods that run to completion get nodes of their own, at what those cost until they are empty.
    """
    sharing = [colocated for colocated in colocations if not colocated.purchase.alone]
    finite = [colocated for colocated in sharing if by_lifetime and is_finite(colocated)]
    items = _items([colocated for colocated in sharing if not (finite and is_finite(colocated))])
    # Only trials repeat, and what is left of the cover differs from one to the next.
    known = KnownPackings() if thorough or prepaid else offerings.packings.valid_for(cost)
    paid = prepaid.priced(cost) if prepaid else None
    loads, failed = _pack(offerings, items, cost, known, thorough, paid) if items else ([], False)
    if finite:
        own, factor = _items(finite), lifetime_factors(offerings, finite)
        paid = prepaid.after(loads).priced(cost, factor=factor) if prepaid else None
        own_loads, own_failed = _pack(offerings, own, cost * factor, KnownPackings(), thorough, paid)
        loads += [load._replace(items=tuple((len(items) + i, n) for i, n in load.items)) for load in own_loads]
        items, failed = items + own, failed or own_failed
    for item in _items([colocated for colocated in colocations if colocated.purchase.alone]):
        if prepaid:
            apart = item._replace(rule_usage={"alone": RuleUsage(1, 1)})
            own_loads, _ = _pack(offerings, [apart], cost, KnownPackings(), thorough, prepaid.after(loads).priced(cost))
            loads += [load._replace(items=((len(items), 1),)) for load in own_loads]
        else:
            full_cost = cost + offerings.credits.of(item.requests.get(CPU, 0))
            cheapest = int(np.where(item.offering_set.bits, full_cost, np.inf).argmin())
            loads.append(NodeLoad(cheapest, ((len(items), 1),), item.total))
        items.append(item)
    return Order(items, loads, failed, prepaid)


def _pack(
    offerings: Offerings,
    items: Sequence[Item],
    cost: Floats,
    known: KnownPackings,
    thorough: bool,
    paid: PaidPrices | None,
) -> tuple[list[NodeLoad], bool]:
    """Returns the nodes, and whether the solver failed."""
    if (key := _packing_key(items)) in known.loads:
        return list(known.loads[key]), False
    problem, kinds, cover = _problem(offerings, items, cost, known, paid)
    packed, failed = pack_covered(problem, cover, thorough=thorough) if cover else pack(problem, thorough=thorough)
    loads = [NodeLoad(int(kinds[node.kind]), node.items, node.copies) for node in packed]
    if not failed:
        known.loads[key] = tuple(loads)
    return loads, failed


def _packing_key(items: Sequence[Item]) -> Hashable:
    """All that `_problem` reads from the items. Rules are numbered, since each snapshot has its own groups."""
    numbers: dict[Hashable, int] = {}
    return tuple(
        (
            item.offering_set,
            tuple(item.requests.items()),
            item.total,
            tuple((numbers.setdefault(group, len(numbers)), usage) for group, usage in item.rule_usage.items()),
        )
        for item in items
    )


def cost_bounds(offerings: Offerings, pods: Mapping[PodClass, int], prepaid: Prepaid | None) -> tuple[float, float]:
    """The bound at list prices, in which only reservations are free, and the bound of what is added to the bill."""
    listed = cost_bound(offerings, pods, prepaid and prepaid.without_commitments())
    return listed, cost_bound(offerings, pods, prepaid) if prepaid and prepaid.coverage.commitments else listed


def cost_bound(offerings: Offerings, pods: Mapping[PodClass, int], prepaid: Prepaid | None = None) -> float:
    """A price below which no new nodes can hold these pods, whichever pools and domains they are placed in.

    Without `prepaid`, it applies no commitment and takes every reservation to have room for all.
    """
    if not pods:
        return 0
    singles = []
    for pod_class, count in pods.items():
        allowed, caps = pod_class.rules.offerings, pod_class.rules.node_caps
        usage = {rule.group: RuleUsage(1, rule.cap) for rule in caps if rule.counts_itself}
        singles.append(ColocatedPods((), pod_class.shape.requests, allowed, Purchase(allowed), usage, count))
    price = np.maximum(offerings.price, LEAST_PRICE)
    paid = prepaid.priced(price, tie_breaks=False) if prepaid else None
    problem, _, cover = _problem(offerings, _items(singles), price, KnownPackings(), paid, least=True)
    return covered_bound(problem, cover) if cover else lower_bound(problem)


def _items(colocations: Sequence[ColocatedPods]) -> list[Item]:
    """Merges the entries that have the same offerings, requests and per-node rules."""
    totals: dict[TopologyGroup, int] = {}
    caps: dict[TopologyGroup, int] = {}
    for colocated in colocations:
        for group, usage in colocated.rule_usage.items():
            totals[group] = totals.get(group, 0) + usage.uses * colocated.count
            caps[group] = min(caps.get(group, NO_CAP), usage.cap)
    items: dict[Hashable, Item] = {}
    for colocated in colocations:
        # A per-node rule is left out if it would hold even with all of its pods on one node.
        rule_usage: dict[Hashable, RuleUsage] = {
            g: usage for g, usage in colocated.rule_usage.items() if totals[g] > caps[g]
        }
        offering_set = colocated.purchase.offering_set
        key = offering_set, frozenset(colocated.requests.items()), frozenset(rule_usage.items()) if rule_usage else None
        if key in items:
            items[key].colocations.append(colocated)
        else:
            items[key] = Item(offering_set, colocated.requests, rule_usage, [colocated])
    return list(items.values())


def _problem(
    offerings: Offerings,
    items: Sequence[Item],
    price: Floats,
    known: KnownPackings,
    paid: PaidPrices | None,
    *,
    least: bool = False,
) -> _Translation:
    """Builds the packer's arrays, leaving out the offerings and resources that cannot change the result."""
    price = paid.price if paid else price
    requests = [item.requests for item in items]
    resources = sorted(set[str]().union(*requests))
    size = np.array([[own.get(resource, 0) for own in requests] for resource in resources], float).T
    count = np.array([item.total for item in items])
    offering_sets = {
        offering_set: number for number, offering_set in enumerate(dict.fromkeys(item.offering_set for item in items))
    }
    if (key := (tuple(offering_sets), tuple(resources))) not in known.shortlists:
        known.shortlists[key] = _shortlist(offerings, *key, price, paid)
    shortlist = known.shortlists[key]
    # Room beyond the whole batch is worth nothing. Without it, most large types drop out of a small batch.
    room, price = np.clip(shortlist.room, 0, count @ size), price[shortlist.offerings]
    rows, room, price = offerings.credits.in_steps(shortlist.offerings, resources, room, price, least=least)
    shortlist = Shortlist(shortlist.offerings[rows], room, shortlist.allowed[:, rows], shortlist.group[rows])
    allowed = shortlist.allowed
    offered = (room >= size.min(axis=0)).all(axis=1)
    # An offering is dropped if one that costs no more has as much room and admits the same items. That is quickest
    # among offerings that admit exactly the same items, so a long list has it done there first.
    kinds = np.flatnonzero(offered)
    merits = np.column_stack((room, paid.merits(shortlist.offerings, price))) if paid else room
    if len(kinds) > _SHORT_LIST:
        parts = (kinds[shortlist.group[kinds] == number] for number in np.unique(shortlist.group[kinds]))
        kinds = np.sort(np.concatenate([part[frontier(merits[part], price[part])] for part in parts]))
    kinds = kinds[frontier(np.column_stack((merits[kinds], allowed[:, kinds].T)), price[kinds])]
    # A resource that cannot run out on any kind is left out, but the packer needs at least one.
    binding = (room[kinds] < count @ size).any(axis=0)
    if not binding.any():
        binding[resources.index(PODS)] = True
    problem = Problem(
        size[:, binding],
        count,
        np.array([offering_sets[item.offering_set] for item in items]),
        NodeRules.of([item.rule_usage for item in items]),
        allowed[:, kinds],
        room[kinds][:, binding],
        price[kinds],
    )
    return _Translation(
        problem, shortlist.offerings[kinds], paid.cover(shortlist.offerings[kinds], problem.price) if paid else None
    )


def _shortlist(
    offerings: Offerings,
    offering_sets: Sequence[OfferingSet],
    resources: Sequence[str],
    price: Floats,
    paid: PaidPrices | None,
) -> Shortlist:
    """Leaves out each offering for which a cheaper one has as much room and is in exactly the same sets."""
    allowed, room = np.array([offering_set.bits for offering_set in offering_sets]), offerings.rooms(resources)
    offered = np.flatnonzero(allowed.any(axis=0))
    first, mask_group = group_rows(np.packbits(allowed[:, offered], axis=0).T.astype(np.int64))
    parts = (offered[mask_group == number] for number in range(len(first)))
    merits = np.column_stack((room, offerings.credits.merits(np.arange(len(room)))))
    if paid:
        merits = np.column_stack((merits, paid.prepaid.merits(np.arange(len(room)))))
    kept = np.sort(np.concatenate([part[contenders(merits[part], price[part])] for part in parts]))
    return Shortlist(kept, room[kept], allowed[:, kept], mask_group[np.searchsorted(offered, kept)])
