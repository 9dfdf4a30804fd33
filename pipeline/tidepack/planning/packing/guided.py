"""Builds whole nodes toward the linear programme's mix, and greedily where no whole node is left in it."""

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.filling import Filler
from tidepack.planning.packing.mix import Mix, MixProgramme, nodes_needed
from tidepack.planning.packing.problem import Bin, Problem

_GOLDEN = 0.6180339887  # its multiples spread evenly over [0, 1), which makes rounding fair without randomness
_FULL_ENOUGH = 0.999
_NEAR_BEST = 0.05  # among kinds this close to the best value, greedy packing takes the largest, for fewer nodes


def build_bulk(problem: Problem, programme: MixProgramme, left: Ints, tail_pods: int = 0) -> list[Bin]:
    """Builds whole nodes, and subtracts their pods from `left`.

    Each round builds half of the mix and solves again, which corrects the drift from rounding.
    """
    filler, bins, unfillable = Filler(problem), list[Bin](), list[int]()
    while left.sum() > tail_pods:
        programme.penalize(unfillable)
        mix, progress = programme.solve(left), len(bins) + len(unfillable)
        values, before = biased_worth(problem, mix, left), left.copy()
        for number in np.flatnonzero(mix.nodes > 0.999).tolist():
            built = build_type(problem, filler, programme.kinds[number], mix, number, before, values, left)
            bins += [bin._replace(kind=problem.cheapest(bin.content)) for bin in built]
            if not built and number not in unfillable:
                unfillable.append(number)
        if len(bins) + len(unfillable) == progress:
            break
    return bins


def build_type(
    problem: Problem,
    filler: Filler,
    kinds: Ints,
    mix: Mix,
    number: int,
    before: Ints,
    values: Floats,
    left: Ints,
    *,
    insist: bool = False,
) -> list[Bin]:
    """Builds half of the nodes that the mix has of type `number`, each with its share of the items sent there.

    It stops at a node whose share rounds to nothing, unless it must `insist` because no other type would do as well.
    """
    wanted, nodes, worth = mix.share[:, number] * before, float(mix.nodes[number]), mix.worth
    eligible = problem.eligible[:, kinds].astype(float)
    spread = eligible / np.maximum(eligible.sum(axis=1, keepdims=True), 1)
    by_rule = np.lexsort((-worth, problem.rules.group[:, :1].sum(axis=1), problem.mask))
    by_need = np.lexsort((-worth, ~problem.rules.has_rules))
    bins: list[Bin] = []
    stop = nodes - max(1, int(nodes / 2)) + 1e-6
    while nodes > stop and left.any():
        wanted = np.clip(wanted, 0, left)
        worth_by_kind = (wanted * worth) @ spread
        if not worth_by_kind.any():
            break
        kind = int(kinds[worth_by_kind.argmax()])
        # An item that only some of these kinds can take must do with fewer nodes.
        per_node = (
            wanted / np.maximum(nodes * (eligible @ worth_by_kind) / worth_by_kind.sum(), 1) * problem.eligible[:, kind]
        )
        # Rounding the running total keeps the sum right, and spreads the pods of one rule over the nodes.
        rounded = np.zeros_like(left)
        rounded[by_rule] = np.diff(np.floor(np.cumsum(per_node[by_rule]) + nodes * _GOLDEN % 1), prepend=0)
        content = filler.draft(kind, by_need, np.minimum(rounded, left))
        if insist and not content.any():
            content = filler.draft(kind, by_need, np.ceil(wanted).astype(np.int64))
        enough = _FULL_ENOUGH * mix.full[number] * (content @ values) / max(content @ worth, 1e-12)
        content = filler.improve(kind, content, left, values, enough)
        present = np.flatnonzero(content)
        # The programme ignores zones, so it may ask for a node that no single zone has the pods to fill.
        out_of_pods = (content == left * problem.eligible[:, kind]).mean() > 0.9 and len(present) > 4
        if not len(present) or (out_of_pods and content @ worth < 0.98 * mix.full[number]):
            break
        copies = max(1, int(min((wanted[present] / content[present]).min() / 2, nodes - stop + 0.01)))
        bins.append(Bin(kind, content, copies))
        left -= content * copies
        wanted = wanted - content * copies
        nodes -= copies
    return bins


def biased_worth(problem: Problem, mix: Mix, left: Ints) -> Floats:
    """Raises the worth of hard items a little, so that small items without rules are left for the last nodes."""
    rank = np.argsort(np.argsort(mix.worth, kind="stable"), kind="stable") / len(left)
    reach = problem.eligible.mean(axis=1)
    nodes = max(float(mix.nodes.sum()), 1)
    priority = np.minimum(nodes_needed(problem, left) / nodes, 1)[problem.rules.group].max(axis=1, initial=0)
    node_price = float(mix.worth @ left) / nodes
    return np.asarray(mix.worth * (1 + 0.002 * rank - 0.002 * reach) + 0.002 * priority**2 * node_price)


def build_greedily(problem: Problem, worth: Floats, left: Ints) -> list[Bin]:
    """Fills one node at a time. Each starts with the hardest item left, on the kind that promises the best value."""
    filler, bins, left = Filler(problem), list[Bin](), left.copy()
    order = np.lexsort((-worth, ~problem.rules.has_rules, problem.allowed.sum(axis=1)[problem.mask]))
    while left.any():
        first = order[(left[order] > 0).argmax()]
        held = promised_worth(problem, worth, left)
        yields = np.where(problem.eligible[first], held / problem.price, -1)
        kind = int(np.where(yields >= (1 - _NEAR_BEST) * yields.max(), held * (1 + 1e-9 * yields), -1).argmax())
        content = filler.draft(kind, order, left)
        content = filler.improve(kind, content, left, worth * np.where(np.arange(len(left)) == first, 1.05, 1))
        present = np.flatnonzero(content)
        copies = max(1, int((left[present] // content[present]).min()) - 1)
        bins.append(Bin(problem.cheapest(content), content, copies))
        left -= content * copies
    return bins


def promised_worth(problem: Problem, worth: Floats, left: Ints) -> Floats:
    """For each kind, the worth that a node holds if it gets an even mix of the pods that are left."""
    takes, eligible = _per_node(problem, left), problem.admits
    load = eligible @ (problem.size * takes[:, None])
    return np.asarray(np.minimum((problem.room / np.maximum(load, 1e-9)).min(axis=1), 1) * (eligible @ (worth * takes)))


def _per_node(problem: Problem, left: Ints) -> Floats:
    """How much of what is left one node could take, by the per-node rules alone."""
    needed = nodes_needed(problem, left)
    return np.asarray(left / needed[problem.rules.group].max(axis=1, initial=1))
