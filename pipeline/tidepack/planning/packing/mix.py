"""The linear programme with fractional nodes. It gives the mix of types, each item's worth and a lower bound."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Floats, Ints, covers, frontier, group_rows
from tidepack.planning.packing.cover import Cover
from tidepack.planning.packing.cover_rows import CoverRows
from tidepack.planning.packing.likely_types import likely_types
from tidepack.planning.packing.problem import NO_CAP, Problem
from tidepack.planning.packing.solver import LinearProgramme

_MAX_SIZES = 48  # more are bucketed, since solving time grows faster than the gain
_MAX_RULES = 8  # the per-node rules that need the most nodes get rows of their own


class Mix(NamedTuple):
    nodes: Floats  # of each type
    share: Floats  # [item, type]: the part of the item that goes there
    worth: Floats  # of one pod of each item
    full: Floats  # the worth that a node of each type holds at best
    rents: Floats  # what one more unit of each amount of the cover would save


class MixProgramme:
    """A type is a set of kinds with the same price and room, such as one instance type in several zones."""

    def __init__(
        self,
        problem: Problem,
        cover: Cover | None = None,
        *,
        charge_stranded_room: bool = False,
        few_types: bool = False,
    ) -> None:
        """Real small nodes strand room, and fractional ones do not. `charge_stranded_room` adds a surcharge for it.

        Without the surcharge, a cover or `few_types`, the items' worth adds up to a true lower bound.
        """
        rates = cover.rate[:, : cover.kinds].T if cover else np.zeros((len(problem.price), 0))
        first, type_of = group_rows(np.column_stack((problem.price, problem.room, rates)))
        mean_pod = np.maximum(problem.count @ problem.size / problem.count.sum(), 1e-9)
        price = problem.price[first]
        charge = price
        if charge_stranded_room:
            pods_per_node = (problem.room[first] / mean_pod).min(axis=1)
            charge = price * (1 + (2 + pods_per_node) ** -2)
        allowed = (problem.allowed.astype(np.float32) @ np.eye(len(first), dtype=np.float32)[type_of]) > 0
        self._eligible = allowed[problem.mask] & covers(problem.room[first], problem.size)
        rule_use, rule_cap = _binding_rules(problem)
        room = np.column_stack((problem.room[first], np.tile(rule_cap, (len(first), 1))))
        unit = np.maximum(np.column_stack((problem.size, rule_use)).max(axis=0), 1)
        self._size, self._room = np.column_stack((problem.size, rule_use)) / unit, room / unit
        # With fractional nodes, a type is useless beside one that gives more of everything for a dollar.
        eligibility = self._eligible[group_rows(np.packbits(self._eligible, axis=1).astype(np.int64)).first]
        per_dollar = room / charge[:, None]
        merits = [per_dollar, eligibility.T]
        if cover:  # and for a unit of each amount that covers it
            per_unit = np.divide(price[:, None], rates[first], np.zeros_like(rates[first]), where=rates[first] > 0)
            merits += [per_dollar * column[:, None] for column in per_unit.T]
        useful = frontier(np.column_stack(merits), np.zeros(len(first)))
        if few_types:
            charges = np.vstack((price, rates[first].T)) * charge / price
            offered = self._room[useful], self._eligible[:, useful], charges[:, useful]
            useful = useful[likely_types(self._size, problem.count, *offered)]
        self.kinds = [np.flatnonzero(type_of == number) for number in useful]
        self._price, self._charge = price[useful], charge[useful]
        self._room, self._eligible = self._room[useful], self._eligible[:, useful]
        mask = group_rows(allowed[:, useful]).of_row[problem.mask]
        # A pod that is limited to one a node costs at least its cheapest type, so that type is part of its bucket.
        one_per_node = (rule_use >= rule_cap).any(axis=1)
        least_type = np.where(one_per_node, np.where(self._eligible, self._price, np.inf).argmin(axis=1), 0)
        traits = np.column_stack((mask, rule_use, least_type, _size_buckets(problem.size)))
        self._bucket = group_rows(traits.astype(float)).of_row
        self._build(problem.count)
        self.cover_rows = (
            CoverRows(self._programme, cover, first[useful], self._charge / self._price) if cover else None
        )
        self.penalize([])

    def penalize(self, types: Sequence[int]) -> None:
        """Charges a tenth more for these types, because their nodes could not be filled."""
        self._cost = self._charge.copy()
        self._cost[list(types)] *= 1.1
        self._programme.set_costs(self._cost)

    def _build(self, count: Ints) -> None:
        buckets, (types, resources) = int(self._bucket.max()) + 1, self._room.shape
        pods = np.bincount(self._bucket, count)
        mean = np.column_stack([np.bincount(self._bucket, count * column) for column in self._size.T]) / pods[:, None]
        order = np.argsort(self._bucket, kind="stable")
        starts = np.searchsorted(self._bucket[order], np.arange(buckets))
        self._flows = np.nonzero(np.logical_or.reduceat(self._eligible[order], starts))
        bucket, kind = self._flows
        room_rows = buckets + np.arange(types * resources).reshape(types, resources)
        self._programme = LinearProgramme(np.zeros(buckets + types * resources))
        self._programme.add_columns(self._price, room_rows, self._room)
        self._programme.add_columns(
            np.zeros(len(bucket)),
            np.column_stack((bucket, room_rows[kind])),
            np.column_stack((np.ones(len(bucket)), -mean[bucket])),
        )

    def solve(self, count: Ints) -> Mix:
        pods_by_bucket = np.bincount(self._bucket, count).astype(float)
        self._programme.set_floors(pods_by_bucket)
        values, duals = self._programme.solve()
        types = len(self._price)
        flow = np.zeros((len(pods_by_bucket), types))
        flow[self._flows] = values[types : types + len(self._flows[0])]
        share = flow / np.maximum(flow.sum(axis=1, keepdims=True), 1e-9)
        # Scaled so that a full node is worth exactly its price. The bound then holds for the true sizes,
        # whatever the buckets and the solver's tolerances did.
        rates = duals[len(pods_by_bucket) :][: self._room.size].reshape(self._room.shape) + 1e-12
        relief, rents = self.cover_rows.read(duals) if self.cover_rows else (0, np.zeros(0))
        charged = values[:types] @ self._cost  # zero if only pods of no size are left
        full = np.maximum(self._cost - relief, 0) * (values[:types] @ self._price / charged if charged > 0 else 0)
        rates *= (full / np.maximum((rates * self._room).sum(axis=1), 1e-30))[:, None]
        worth = np.where(self._eligible, self._size @ rates.T, np.inf).min(axis=1)
        return Mix(values[:types], share[self._bucket], worth, full, rents)


def rough_worth(problem: Problem) -> Floats:
    """Estimates worth without the solver, by splitting each price evenly over the resources. It is a true bound too."""
    part = problem.size @ (1 / np.maximum(problem.room, 1)).T / problem.size.shape[1]
    return np.asarray(np.where(problem.eligible, part * problem.price, np.inf).min(axis=1))


def nodes_needed(problem: Problem, count: Ints) -> Floats:
    """For each per-node rule, the fewest nodes on which the pods that have the rule can meet it."""
    rules = problem.rules
    capped = rules.cap < NO_CAP
    total = np.bincount(rules.group[capped], (rules.uses * count[:, None])[capped], rules.groups)
    return np.asarray(total / _loosest_caps(problem))


def _loosest_caps(problem: Problem) -> Floats:
    rules = problem.rules
    capped = rules.cap < NO_CAP
    cap = np.ones(rules.groups)
    np.maximum.at(cap, rules.group[capped], rules.cap[capped])
    return cap


def _binding_rules(problem: Problem) -> tuple[Floats, Floats]:
    """Turns the rules that need the most nodes into resources. Returns each item's use, and what a node has."""
    needed, cap = nodes_needed(problem, problem.count), _loosest_caps(problem)
    fewest_nodes = (problem.count @ problem.size / np.maximum(problem.room.max(axis=0), 1)).max()
    chosen = np.argsort(-needed, kind="stable")[:_MAX_RULES]
    chosen = chosen[needed[chosen] > max(0.7 * fewest_nodes, 0.5 * needed.max(), 1)]
    rules = problem.rules
    capped_uses = np.where(rules.cap < NO_CAP, rules.uses, 0)
    use = (capped_uses[:, :, None] * (rules.group[:, :, None] == chosen)).sum(axis=1)
    return use.astype(float), cap[chosen]


def _size_buckets(size: Floats) -> Ints:
    """Groups items of similar size. Proportions decide which type suits an item, so they are kept finer than size."""
    first, bucket = group_rows(size)
    varied = size[:, size.min(axis=0) < size.max(axis=0)]
    if len(first) <= _MAX_SIZES:
        return bucket
    scale = np.log2(np.maximum(varied / varied.max(axis=0), 1e-9))
    overall = scale.max(axis=1, keepdims=True)
    features, step = np.column_stack((overall / 4, np.maximum(scale - overall, -12))), 0.125
    while len(first) > _MAX_SIZES and step < 32:
        first, bucket = group_rows(np.round(features / step))
        step *= 1.4
    return bucket
