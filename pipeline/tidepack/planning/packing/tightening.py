"""Lowers a packing's cost: takes a few wasteful nodes at a time, and packs their pods afresh into cheaper ones."""

from collections import Counter
from itertools import cycle, islice

import numpy as np
from numpy.random import Generator, default_rng

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.node_sets import NO_NODE, NodeSets, list_node_sets
from tidepack.planning.packing.problem import Bin, Problem
from tidepack.planning.packing.repair import Repair
from tidepack.planning.packing.trials import Trials

CLOSE_ENOUGH = 0.003  # the fraction over the bound at which the search stops
_MANY_NODES, _CLOSE_FOR_MANY = 30, 0.01  # repacking a few nodes cannot recover waste that is spread so thinly
_NODES = (6, 4, 9, 5)  # how many nodes successive rounds repack
_MAX_ROUNDS, _BRIEF_ROUNDS = 20, 2
_MAX_IDLE = 8  # rounds in a row that gain next to nothing; fewer near the bound
_CHEAPER = 1 - 1e-7  # a new cost must be lower by more than a rounding error
_TRIALS = 128
_MAX_OVERFLOW = 0.05  # beyond this, a repair is hopeless


def tighten(problem: Problem, bins: list[Bin], worth: Floats, *, brief: bool = False) -> list[Bin]:
    """Rounds are counted and the randomness is seeded, so that one input gives one result."""
    rng, ideal, idle = default_rng(0), float(worth @ problem.count), 0
    close = _CLOSE_FOR_MANY if brief or sum(bin.copies for bin in bins) >= _MANY_NODES else 0
    tried: set[tuple[bytes, float]] = set()
    for nodes in islice(cycle(_NODES), _BRIEF_ROUNDS if brief else _MAX_ROUNDS):
        cost = problem.cost(bins)
        if idle >= _MAX_IDLE or cost - ideal <= max((idle + 1) * CLOSE_ENOUGH, close) * cost:
            break
        idle += 1
        chosen = _wasteful(problem, bins, worth, nodes, rng)
        old = [bins[number]._replace(copies=copies) for number, copies in chosen.items()]
        count = np.sum([bin.content * bin.copies for bin in old], axis=0)
        items, budget = np.flatnonzero(count), problem.cost(old) * _CHEAPER
        if (task := (count.tobytes(), round(budget, 7))) in tried:
            continue
        tried.add(task)
        if new := _repack(problem.take(items, count[items]), worth[items], budget, max(chosen.total() + 1, 4), rng):
            bins = _replace(bins, chosen, problem.widen(items, new))
            if problem.cost(bins) < cost * (1 - CLOSE_ENOUGH / 10):
                idle = 0
    return bins


def _wasteful(problem: Problem, bins: list[Bin], worth: Floats, nodes: int, rng: Generator) -> Counter[int]:
    """Draws nodes at random, weighted by their waste, and returns how many copies of each bin it drew.

    Full nodes keep a small chance, since they may hold the pods that the others lack.
    """
    price = problem.price[[bin.kind for bin in bins]]
    waste = np.maximum(price - [bin.content @ worth for bin in bins], 0) + CLOSE_ENOUGH * price.mean()
    candidates = np.repeat(np.arange(len(bins)), [min(bin.copies, nodes) for bin in bins])
    return Counter(candidates[np.argsort(rng.exponential(size=len(candidates)) / waste[candidates])[:nodes]].tolist())


def _replace(bins: list[Bin], chosen: Counter[int], new: list[Bin]) -> list[Bin]:
    """Replaces the chosen nodes by the new ones, as many times as the bins have copies for."""
    times = min(bins[number].copies // copies for number, copies in chosen.items())
    kept = (bin._replace(copies=bin.copies - times * chosen[number]) for number, bin in enumerate(bins))
    return [bin for bin in kept if bin.copies] + [bin._replace(copies=times) for bin in new]


def _repack(problem: Problem, worth: Floats, budget: float, most_nodes: int, rng: Generator) -> list[Bin]:
    """Returns bins that cost less than the budget, or an empty list."""
    node_sets = list_node_sets(problem, worth, budget, most_nodes)
    if not len(node_sets.price):
        return []
    drawn = _promising(node_sets, budget, rng)
    trials = Trials(problem, node_sets.kinds[drawn], rng)
    best = list[Bin]()
    for trial in np.lexsort((node_sets.price[drawn], trials.overflow)).tolist():
        if node_sets.price[drawn[trial]] < budget and trials.overflow[trial] <= _MAX_OVERFLOW:
            kinds = node_sets.kinds[drawn[trial]]
            bins = Repair(problem, kinds[kinds != NO_NODE], trials.content(trial)[kinds != NO_NODE]).run()
            if not bins:
                break  # the rest overflow more
            best, budget = bins, problem.cost(bins) * _CHEAPER
    return best


def _promising(node_sets: NodeSets, budget: float, rng: Generator) -> Ints:
    """Picks a node set for each trial. Roomy sets seldom fail, and those that are roomy for their price gain most."""
    ranks = np.argsort(
        np.argsort([-node_sets.spare, node_sets.price / budget - node_sets.spare], kind="stable"), kind="stable"
    )
    return np.resize(np.argsort((1 + ranks.min(axis=0)) * rng.random(len(node_sets.price)))[:_TRIALS], _TRIALS)
