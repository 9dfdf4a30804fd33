"""The taints of many nodes or launch targets. A pod is tested only against those that it might tolerate."""

from collections.abc import Iterable, Sequence

import numpy as np

from tidepack.model.taints import PREFER_NO_SCHEDULE, Taint, Toleration, untolerated
from tidepack.planning.arrays import Bits


class TaintTable:
    def __init__(self, rows: Iterable[tuple[Taint, ...]]) -> None:
        numbers: dict[tuple[Taint, ...], int] = {}
        self._of_row = np.array([numbers.setdefault(taints, len(numbers)) for taints in rows], np.int64)
        self.sets = list(numbers)
        # Each set is filed under a taint that a pod must tolerate. None stands for any key or value.
        self._barring: dict[tuple[str | None, str | None], list[int]] = {}
        self._open: list[int] = []
        for number, taints in enumerate(self.sets):
            if taint := untolerated(taints, ()):
                for key in ((None, None), (taint.key, None), (taint.key, taint.value)):
                    self._barring.setdefault(key, []).append(number)
            else:
                self._open.append(number)

    def tolerated(self, tolerations: Sequence[Toleration], *, soft: bool = False) -> Bits:
        likely, found = set(self._open), np.zeros(len(self.sets), bool)
        for own in tolerations:
            if own.effect != PREFER_NO_SCHEDULE:
                value = own.value if own.key and own.operator != "Exists" else None
                likely.update(self._barring.get((own.key or None, value), ()))
        for number in likely:
            found[number] = not untolerated(self.sets[number], tolerations, soft=soft)
        return found[self._of_row]
