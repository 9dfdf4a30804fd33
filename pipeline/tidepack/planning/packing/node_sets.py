"""Lists small sets of nodes that have enough room in total for a problem, and cost less than a budget."""

from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.packing.mix import nodes_needed
from tidepack.planning.packing.problem import Problem

NO_NODE = -1
_BEAM = 256
_MAX_MASKS = 6
_ROUNDING = 1e-5  # of the budget; the search counts in single precision, and the caller checks exactly


class NodeSets(NamedTuple):
    kinds: Ints  # a row for each set, padded with NO_NODE
    price: Floats
    spare: Floats  # the fraction by which its room exceeds the load, in the scarcest resource


def list_node_sets(problem: Problem, worth: Floats, budget: float, most_nodes: int) -> NodeSets:
    """A beam search. It adds one node at a time, most expensive first, and keeps the sets that may end up cheapest."""
    masks, disjoint = _masks(problem)
    need, supply = _measures(problem, worth, masks)
    kinds = np.flatnonzero((problem.price < budget) & problem.eligible.any(axis=0))
    price, supply, tolerance = problem.price[kinds], supply[:, :, kinds], _ROUNDING * budget
    # Each measure is counted in money at its best rate, so what a set lacks is the least that it must still spend.
    rate = (price / np.maximum(supply, 1e-9)).min(axis=2, initial=1e9, keepdims=True)
    supply, lack = (supply * rate).astype(np.float32), (need[:, :, None] * rate).astype(np.float32)
    load = np.maximum(lack[:-1, 0], 1e-9)
    node_sets, spent, owed, last = np.full((1, most_nodes), NO_NODE), np.zeros(1), np.zeros(1), np.array([len(kinds)])
    found = []
    for place, places_left in enumerate(range(most_nodes, 0, -1)):
        launchable = (spent[:, None] + price < budget) & (price * places_left + tolerance >= owed[:, None])
        node_set, last = np.nonzero(launchable & (np.arange(len(kinds)) <= last[:, None]))
        node_sets, spent, lack = (
            node_sets[node_set],
            spent[node_set] + price[last],
            lack.take(node_set, 2) - supply.take(last, 2),
        )
        node_sets[:, place] = kinds[last]
        owed, nodes_short = _over_all_masks(lack.max(axis=0), disjoint), _over_all_masks(lack[-1] / rate[-1], disjoint)
        done = np.flatnonzero(owed <= tolerance)
        found.append((node_sets[done], spent[done], -(lack[:-1, 0, done] / load).max(axis=0)))
        within_reach = owed <= np.minimum(budget - spent, price[last] * (places_left - 1)) + tolerance
        kept = np.flatnonzero(within_reach & (nodes_short < places_left - 0.5))
        kept = kept[np.argsort((spent + owed)[kept], kind="stable")[:_BEAM]]
        node_sets, spent, owed, last, lack = node_sets[kept], spent[kept], owed[kept], last[kept], lack[:, :, kept]
    return NodeSets(*map(np.concatenate, zip(*found, strict=True)))


def _over_all_masks(by_mask: Floats, disjoint: list[int]) -> Floats:
    """Combines what each mask lacks. One node can serve several masks, so only disjoint masks add up."""
    by_mask = np.maximum(by_mask, 0)
    return np.asarray(np.maximum(by_mask.max(axis=0), by_mask[disjoint].sum(axis=0)))


def _masks(problem: Problem) -> tuple[Bits, list[int]]:
    """Returns the mask of all kinds followed by the narrowest masks of items, and which of them are disjoint."""
    used = problem.allowed[np.unique(problem.mask)]
    narrow = used[(used != used.any(axis=0)).any(axis=1)]
    masks = np.vstack((used.any(axis=0), narrow[np.argsort(narrow.sum(axis=1), kind="stable")[:_MAX_MASKS]]))
    disjoint: list[int] = []
    for number in range(1, len(masks)):
        if not (masks[disjoint] & masks[number]).any():
            disjoint.append(number)
    return masks, disjoint


def _measures(problem: Problem, worth: Floats, masks: Bits) -> tuple[Floats, Floats]:
    """What the items confined to a mask need, [measure, mask], and what a node supplies, [measure, mask, kind].

    The measures are the resources, their blend by worth, and last the nodes that the per-node rules call for.
    """
    confined = ~(problem.allowed[problem.mask] & ~masks[:, None]).any(axis=2) * problem.count
    unit = np.maximum(problem.size.max(axis=0), 1)
    blend = np.maximum(np.linalg.lstsq(problem.size / unit, worth)[0], 0) / unit
    load = confined @ problem.size
    nodes = [np.ceil(nodes_needed(problem, count).max(initial=count.any())) for count in confined]
    room = np.vstack((problem.room.T, problem.room @ blend, np.ones(len(problem.price))))
    return np.vstack((load.T, load @ blend, nodes)), room[:, None] * masks
