"""Packs under a cover: first the nodes that use it up, then the other pods at the prices that remain."""

from dataclasses import replace

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.packing.cover import Cover
from tidepack.planning.packing.covered_exact import Found, billed, search
from tidepack.planning.packing.exact import has_few_subsets
from tidepack.planning.packing.filling import Filler
from tidepack.planning.packing.guided import biased_worth, build_type, promised_worth
from tidepack.planning.packing.mix import MixProgramme, nodes_needed, rough_worth
from tidepack.planning.packing.packer import Packed, Packing, lower_bound, pack
from tidepack.planning.packing.problem import LEAST_PRICE, Bin, Problem
from tidepack.planning.packing.solver import SolverError

_STEPS, _QUICK_STEPS = 1_000_000, 100_000  # of the exact search: some tens of milliseconds, and a few
_SAME_PRICE = 1.01  # a kind whose price rises by less as the batch buys it is packed like any other
_STRANDED = 1.25  # real nodes hold less than their room, so a batch may need that many times more of them
_FEW_PODS = 500  # up to here a node that is not tightened matters, and a second packing takes little time
_WORTHWHILE = 1.1  # a node that is filled on its own must hold pods worth this many times its price
_MAX_MISSES = 4  # kinds that promise a gain and cannot be filled to give one


def pack_covered(problem: Problem, cover: Cover, *, thorough: bool = True) -> Packing:
    """A cover is a price and never a limit: nodes beyond it are bought at their full price."""
    if cover.uniform:
        return pack(problem, thorough=thorough)
    everything, packings = np.arange(len(problem.count)), []
    if found := _search(problem, cover, thorough):
        packings.append(Packing([Packed.of(bin, everything) for bin in found.bins], solver_failed=False))
        if found.proven:
            return packings[0]
    builder = _Builder(problem, cover, thorough)
    packings.append(builder.run())
    if thorough and builder.bins and problem.count.sum() <= _FEW_PODS:
        packings.append(_on_best_kinds(problem, cover, pack(problem)))
    return min(packings, key=lambda p: billed(problem, cover, [n.kind for n in p.nodes], [n.copies for n in p.nodes]))


def covered_bound(problem: Problem, cover: Cover) -> float:
    """No packing adds less than this to the bill."""
    if (found := _search(problem, cover, thorough=True)) and found.proven:
        return max(found.cost, 0)
    saving, refund = cover.relaxed(_rents(problem, cover))
    return max(lower_bound(problem.at_prices(np.maximum(problem.price - saving, LEAST_PRICE))[0]) - refund, 0)


def _search(problem: Problem, cover: Cover, thorough: bool) -> Found | None:
    if not has_few_subsets(problem.count):
        return None
    return search(problem, cover, _rents(problem, cover), _STEPS if thorough else _QUICK_STEPS)


def _rents(problem: Problem, cover: Cover) -> Floats:
    try:
        return MixProgramme(problem, cover, few_types=True).solve(problem.count).rents
    except SolverError:  # any rents give a true bound
        return np.zeros_like(cover.amount)


class _Builder:
    """A kind is scarce while the pods that are left could use its cover up, as its price is then not fixed."""

    def __init__(self, problem: Problem, cover: Cover, thorough: bool) -> None:
        self._problem, self._start, self._thorough = problem, cover, thorough
        self._cover, self._left, self._failed = cover, problem.count.copy(), False
        self.bins: list[Bin] = []
        self._worth = np.zeros(len(problem.count))  # by the last solution of the mix programme
        self._set_prices()

    def run(self) -> Packing:
        try:
            self._follow_the_mix()
        except SolverError:
            self._failed = True
        rest = self._exact_rest()
        if rest is None:
            self._use_the_remainder()
            rest = self._packed_rest()
        nodes = [Packed.of(bin, np.arange(len(self._left))) for bin in self.bins] + rest
        return _on_best_kinds(self._problem, self._start, Packing(nodes, self._failed))

    def _set_prices(self) -> None:
        """What the next node of each kind costs, and a price that holds even if all the pods get that kind."""
        problem, left = self._problem, self._left
        load = problem.admits @ (problem.size * left[:, None])
        nodes = np.maximum((load / np.maximum(problem.room, 1)).max(axis=1), nodes_needed(problem, left).max())
        nodes = np.minimum(np.ceil(_STRANDED * nodes), problem.admits @ left).clip(min=1)
        self._next = np.maximum(problem.price - self._cover.saving_each(), LEAST_PRICE)
        self._scarce: Bits = problem.price - self._cover.saving_each(nodes) > _SAME_PRICE * self._next
        self._lasting = np.where(self._scarce, problem.price, self._next)

    def _add(self, bins: list[Bin]) -> None:
        self.bins += bins
        kinds, copies = [bin.kind for bin in bins], [bin.copies for bin in bins]
        self._cover = self._cover.after(np.bincount(kinds, copies, self._cover.kinds).astype(float))
        self._set_prices()

    def _follow_the_mix(self) -> None:
        """Builds the mix's whole nodes of the scarce kinds, half of them in each round."""
        if not self._scarce.any():
            return
        problem, left = self._problem, self._left
        programme = MixProgramme(problem, self._cover, charge_stranded_room=True, few_types=True)
        assert programme.cover_rows is not None
        built, unfillable = np.zeros(len(programme.kinds)), list[int]()
        while left.any():
            programme.cover_rows.count(built)
            mix, before, new = programme.solve(left), left.copy(), list[Bin]()
            self._worth, (saving, _) = mix.worth, self._cover.relaxed(mix.rents)
            filler = Filler(replace(problem, price=np.maximum(problem.price - saving, LEAST_PRICE)))
            values = biased_worth(problem, mix, left)
            for number in np.flatnonzero(mix.nodes > 0.999).tolist():
                kinds = programme.kinds[number]
                if number in unfillable or not self._scarce[kinds].any():
                    continue
                if bins := build_type(problem, filler, kinds, mix, number, before, values, left, insist=True):
                    built[number] += sum(bin.copies for bin in bins)
                    new += bins
                else:
                    unfillable.append(number)
            if not new:
                return
            self._add(new)

    def _exact_rest(self) -> list[Packed] | None:
        items = np.flatnonzero(self._left)
        if not len(items):
            return []
        if not self.bins:  # the caller has tried this
            return None
        found = _search(self._problem.take(items, self._left[items]), self._cover, self._thorough)
        return [Packed.of(bin, items) for bin in found.bins] if found and found.proven else None

    def _use_the_remainder(self) -> None:
        """Fills single nodes of scarce kinds, while each costs less than its pods would on other nodes."""
        problem, left, missed = self._problem, self._left, list[int]()
        if not self._scarce.any():
            return
        # The programme finds the pods worthless if fractions of covered nodes would hold them all.
        worth = np.maximum(self._worth, rough_worth(replace(problem, price=self._lasting)))
        filler = Filler(replace(problem, price=self._next))
        order = np.lexsort((-worth, ~problem.rules.has_rules, problem.allowed.sum(axis=1)[problem.mask]))
        while left.any() and len(missed) < _MAX_MISSES:
            # The yield for the price that the cover takes off, so that it goes to the kinds that use it best.
            gain = promised_worth(problem, worth, left) - _WORTHWHILE * self._next
            yields = np.where(self._scarce & (gain > 0), gain / (problem.price - self._next).clip(min=LEAST_PRICE), 0)
            yields[missed] = 0
            if not yields.any():
                return
            kind = int(yields.argmax())
            content = filler.improve(kind, filler.draft(kind, order, left), left, worth)
            if content @ worth > _WORTHWHILE * self._next[kind]:
                left -= content
                self._add([Bin(kind, content)])
            else:
                missed.append(kind)

    def _packed_rest(self) -> list[Packed]:
        items = np.flatnonzero(self._left)
        if not len(items):
            return []
        rest, kinds = self._problem.take(items, self._left[items]).at_prices(self._lasting)
        brief = bool(self.bins) and self._problem.count.sum() > _FEW_PODS
        nodes, failed = pack(rest, thorough=self._thorough, brief=brief)
        self._failed |= failed
        return [Packed(int(kinds[n.kind]), tuple((int(items[i]), c) for i, c in n.items), n.copies) for n in nodes]


def _on_best_kinds(problem: Problem, cover: Cover, packing: Packing) -> Packing:
    """Moves each node to the kind that holds its pods at the lowest bill, given all the other nodes."""
    kinds, copies = [node.kind for node in packing.nodes], [node.copies for node in packing.nodes]
    cover = cover.after(np.bincount(kinds, copies, cover.kinds).astype(float))
    one: Floats = np.eye(cover.kinds)
    prices: dict[int, Floats] = {}  # of each kind, in the place of one node of this kind
    nodes = []
    for node in packing.nodes:
        held: Ints = np.array(node.items)
        holding, staying = problem.holding(held[:, 0], held[:, 1]), node.copies
        while staying:
            if node.kind not in prices:
                prices[node.kind] = problem.price - cover.after(-one[node.kind]).saving_each()
            price = prices[node.kind]
            best = int(np.where(holding, price, np.inf).argmin())
            if price[best] >= price[node.kind] - 1e-7:
                nodes.append(node._replace(copies=staying))
                break
            nodes.append(node._replace(kind=best, copies=1))
            cover, staying, prices = cover.after(one[best] - one[node.kind]), staying - 1, {}
    return Packing(nodes, packing.solver_failed)
