"""Puts parcels to the packer, and asks it for the bound."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tidepack.model.resources import Resources
from tidepack.planning.arrays import Floats, Ints, frontier, group_rows
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.capacity.selector import Purchase
from tidepack.planning.packing.packer import lower_bound, pack
from tidepack.planning.packing.problem import NO_CAP, NodeRules, Problem, RuleUsage
from tidepack.planning.scheduling.colocation import ColocatedPods
from tidepack.planning.scheduling.groups import TopologyGroup
from tidepack.planning.scheduling.pod_classes import PodClass

_LEAST_PRICE = 1e-9  # the packer divides by prices, and an offering may be free


class Item(NamedTuple):
    """Parcels that the packer need not tell apart."""

    offering_set: OfferingSet
    requests: Resources
    rule_usage: Mapping[Hashable, RuleUsage]
    colocations: list[ColocatedPods]

    @property
    def total(self) -> int:
        return sum(colocated.count for colocated in self.colocations)


class NodeLoad(NamedTuple):
    """Equal new nodes."""

    offering: int
    items: tuple[tuple[int, int], ...]  # item and count
    copies: int


class Order(NamedTuple):
    items: list[Item]
    loads: list[NodeLoad]
    solver_failed: bool


def order_nodes(offerings: Offerings, colocations: Sequence[ColocatedPods], price: Floats, *, thorough: bool) -> Order:
    items = _items([colocated for colocated in colocations if not colocated.purchase.alone])
    loads, failed = [], False
    if items:
        problem, kinds = _problem(offerings, items, price)
        packed, failed = pack(problem, thorough=thorough)
        loads = [NodeLoad(int(kinds[node.kind]), node.items, node.copies) for node in packed]
    for item in _items([colocated for colocated in colocations if colocated.purchase.alone]):
        loads.append(
            NodeLoad(int(np.where(item.offering_set.bits, price, np.inf).argmin()), ((len(items), 1),), item.total)
        )
        items.append(item)
    return Order(items, loads, failed)


def cost_bound(offerings: Offerings, pods: Mapping[PodClass, int]) -> float:
    """No new nodes of the allowed pools hold these pods for less, whatever zones, weights or company are chosen."""
    singles = [
        ColocatedPods((), pod_class.shape.requests, allowed, Purchase(allowed), rule_usage, count)
        for pod_class, count in pods.items()
        for allowed in [pod_class.rules.offerings]
        for rule_usage in [
            {rule.group: RuleUsage(1, rule.cap) for rule in pod_class.rules.node_caps if rule.counts_itself}
        ]
    ]
    price = np.maximum(offerings.price, _LEAST_PRICE)
    return lower_bound(_problem(offerings, _items(singles), price)[0]) if singles else 0


def _items(colocations: Sequence[ColocatedPods]) -> list[Item]:
    totals: dict[TopologyGroup, int] = {}
    caps: dict[TopologyGroup, int] = {}
    for colocated in colocations:
        for group, usage in colocated.rule_usage.items():
            totals[group] = totals.get(group, 0) + usage.uses * colocated.count
            caps[group] = min(caps.get(group, NO_CAP), usage.cap)
    items: dict[Hashable, Item] = {}
    for colocated in colocations:
        # A rule that all of its pods on one node would not break is no rule.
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


def _problem(offerings: Offerings, items: Sequence[Item], price: Floats) -> tuple[Problem, Ints]:
    """Also returns each kind's offering."""
    requests = [item.requests for item in items]
    resources = sorted(set[str]().union(*requests))
    size = np.array([[own.get(resource, 0) for own in requests] for resource in resources], float).T
    count = np.array([item.total for item in items])
    offering_sets = {
        offering_set: number for number, offering_set in enumerate(dict.fromkeys(item.offering_set for item in items))
    }
    allowed = np.array([offering_set.bits for offering_set in offering_sets])
    # Room beyond the whole batch is worth nothing. Without it, most large types drop out of a small batch.
    room = np.clip(offerings.rooms(resources), 0, count @ size)
    offered = np.flatnonzero(allowed.any(axis=0) & (room >= size.min(axis=0)).all(axis=1))
    first, mask_group = group_rows(np.packbits(allowed[:, offered], axis=0).T.astype(np.int64))
    parts = (offered[mask_group == number] for number in range(len(first)))
    kinds = np.sort(np.concatenate([part[frontier(room[part], price[part])] for part in parts]))
    kinds = kinds[frontier(np.column_stack((room[kinds], allowed[:, kinds].T)), price[kinds])]
    binding = (room[kinds] < count @ size).any(axis=0)
    binding[resources.index("pods")] |= not binding.any()
    problem = Problem(
        size[:, binding],
        count,
        np.array([offering_sets[item.offering_set] for item in items]),
        NodeRules.of([item.rule_usage for item in items]),
        allowed[:, kinds],
        room[kinds][:, binding],
        price[kinds],
    )
    return problem, kinds
