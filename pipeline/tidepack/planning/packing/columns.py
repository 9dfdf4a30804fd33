"""Column generation, for pods so large that fractional nodes mislead: the programme chooses among whole patterns."""

import math

import numpy as np

from tidepack.planning.arrays import Floats, Ints
from tidepack.planning.packing.filling import Filler
from tidepack.planning.packing.problem import Bin, Problem
from tidepack.planning.packing.solver import LinearProgramme

_KINDS_A_ROUND = 10


class _Patterns:
    """A pattern is one way to fill one node. Each is a column of the programme."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.programme = LinearProgramme(problem.count.astype(float))
        self.bins: list[Bin] = []
        self._known: set[bytes] = set()

    def add(self, contents: list[Ints], worth: Floats | None = None) -> int:
        """Adds the new patterns and returns their number. With `worth`, it adds only those that lower the cost."""
        new = []
        for content in contents:
            if content.any() and content.tobytes() not in self._known:
                kind = self._problem.cheapest(content)
                if worth is None or content @ worth > self._problem.price[kind] * 1.0001:
                    self._known.add(content.tobytes())
                    new.append(Bin(kind, content))
        if new:
            values = np.array([bin.content for bin in new], float)
            rows = np.broadcast_to(np.arange(values.shape[1]), values.shape)
            self.programme.add_columns(self._problem.price[[bin.kind for bin in new]], rows, values)
            self.bins += new
        return len(new)


def generate_columns(problem: Problem, start: list[Bin], left: Ints, rounds: int) -> list[Bin]:
    """Returns whole copies of the best patterns, and subtracts their pods from `left`. `start` is any valid packing."""
    filler, patterns = Filler(problem), _Patterns(problem)
    patterns.add([bin.content for bin in start] + _uniform_patterns(problem, filler))
    idle = 0
    for turn in range(rounds):
        copies, worth = patterns.programme.solve()
        used = [patterns.bins[index] for index in np.flatnonzero(copies > 1e-6)]
        stride = math.ceil(len(used) / _KINDS_A_ROUND)
        drafts = [(bin.kind, bin.content) for bin in used[turn % stride :: stride]]
        drafts += _fresh_drafts(problem, filler, worth, idle)
        found = [filler.improve(kind, content, problem.count, worth) for kind, content in drafts]
        idle = 0 if patterns.add(found, worth) else idle + 1
        if idle > stride:
            break
    return _round(patterns, left)


def _uniform_patterns(problem: Problem, filler: Filler) -> list[Ints]:
    """One pattern for each item alone, on the kind where it costs least per pod."""
    fit = np.floor((problem.room / np.maximum(problem.size[:, None], 1e-9)).min(axis=2))
    fit = np.minimum(fit, problem.count[:, None]) * problem.eligible
    kinds = (fit / problem.price).argmax(axis=1).tolist()
    return [filler.draft(kind, np.array([item]), problem.count) for item, kind in enumerate(kinds)]


def _fresh_drafts(problem: Problem, filler: Filler, worth: Floats, skip: int) -> list[tuple[int, Ints]]:
    """Fills the most promising kinds greedily, by worth for the room taken. `skip` pages through the results."""
    taken = (problem.size[:, None] / np.maximum(problem.room, 1)).max(axis=2)
    density = np.where(problem.eligible, worth[:, None] / np.maximum(taken, 1e-9), 0)
    kinds = np.argsort(-density.max(axis=0) / problem.price, kind="stable")[: 4 * _KINDS_A_ROUND].tolist()
    drafts = [
        (kind, filler.draft(kind, np.argsort(-density[:, kind], kind="stable")[:24], problem.count)) for kind in kinds
    ]
    drafts.sort(key=lambda draft: -float(draft[1] @ worth) / problem.price[draft[0]])
    return drafts[skip * _KINDS_A_ROUND :][:_KINDS_A_ROUND]


def _round(patterns: _Patterns, left: Ints) -> list[Bin]:
    """Rounds the solution down and solves again for the rest.

    When no whole copy is left, it rounds the largest fraction up, as long as that pattern can still be filled.
    """
    bins: list[Bin] = []
    while left.any():
        patterns.programme.set_floors(left.astype(float))
        copies, built = patterns.programme.solve().values, len(bins)
        for index in np.argsort(-copies, kind="stable")[: len(left)]:
            pattern = patterns.bins[index]
            present = np.flatnonzero(pattern.content)
            wanted = int(copies[index] + 1e-6)
            if not wanted and len(bins) == built and copies[index] > 0.4:
                wanted = 1
            if times := min(wanted, int((left[present] // pattern.content[present]).min())):
                bins.append(pattern._replace(copies=times))
                left -= pattern.content * times
        if len(bins) == built:
            break
    return bins
