"""Which existing nodes a batch will fill, so that batches that are packed at once can keep out of each other's way.

This is a first fit by size and filters alone, at a small part of a plan's cost. It only has to be about right: a plan
that does meet another is refused at its commit, as before.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from tidepack.model.resources import CPU, MEMORY, Resources, add
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse

# Topology rules send pods to other nodes than the first that fit. So a batch may also ask for room that it does not
# expect to use, up to this part of its own requests. That is the most that the other batches can lose by it.
_SPARE = 0.1


class Share(NamedTuple):
    wanted: list[str]  # the nodes that other batches should leave to this one
    closed: frozenset[str]  # those that it leaves to the others


class _Fit(NamedTuple):
    used: Bits
    free: dict[str, Floats]
    holds_all: bool


class OpenRoom:
    """The existing nodes that have room for some pod of a request."""

    def __init__(self, context: SchedulingContext, request: PlanRequest) -> None:
        self._table = table = context.table
        self._classes = []
        self._requests: Resources = {}
        self._with_room = self._rows(())
        for pod_class in collapse(context, request).classes:
            fits = pod_class.rules.existing_nodes.copy()
            for resource, amount in pod_class.shape.requests.items():
                fits &= table.free(resource) >= amount
            self._classes.append((pod_class, fits.nonzero()[0]))
            self._with_room |= fits
            add(self._requests, pod_class.shape.requests, len(pod_class.pods))

    def __bool__(self) -> bool:
        return bool(self._with_room.any())

    def share(self, taken: Collection[str]) -> Share:
        """`taken` are the nodes that other batches will fill, or have just changed."""
        closed = self._rows(taken)
        # Leaving a gap to others costs a batch only some more of the nodes that it buys anyway.
        # It must not be the reason for buying one.
        fit = self._fit(closed)
        if closed.any() and not fit.holds_all and self._fit(self._rows(())).holds_all:
            return Share([], frozenset())
        rows = (self._with_room & ~closed).nonzero()[0]
        unused = np.minimum(*(fit.free[r][rows].clip(0) / max(self._requests.get(r, 0), 1) for r in (CPU, MEMORY)))
        wanted, spare = [], _SPARE
        for place in np.lexsort((unused, ~fit.used[rows])).tolist():
            if unused[place] <= spare:
                spare -= unused[place]
                wanted.append(self._table.state_nodes[rows[place]].name)
        return Share(wanted, frozenset(taken))

    def has_room(self, names: Iterable[str], uids: Collection[str]) -> bool:
        """Whether one of these nodes has room for one of these pods."""
        nodes = self._rows(names)
        return any(nodes[rows].any() and any(pod.uid in uids for pod in own.pods) for own, rows in self._classes)

    def _rows(self, names: Iterable[str]) -> Bits:
        index = self._table.index
        rows = np.zeros(len(index), bool)
        rows[[index[name] for name in names if name in index]] = True
        return rows

    def _fit(self, closed: Bits) -> _Fit:
        table, holds_all = self._table, True
        free = {resource: table.free(resource).copy() for resource in (CPU, MEMORY)}
        used = np.zeros_like(closed)
        for pod_class, fitting in self._classes:
            rows, count = fitting[~closed[fitting]], len(pod_class.pods)
            if not len(rows):
                holds_all = False
                continue
            # Most rules by host allow one pod on a node.
            room = np.full(len(rows), 1.0 if pod_class.rules.node_caps else float(count))
            requests = pod_class.shape.requests.items()
            for resource, amount in requests:
                if resource not in free:
                    free[resource] = table.free(resource).copy()
                if amount:
                    room = np.minimum(room, free[resource][rows] // amount)
            left = count - (room.cumsum() - room)  # the pods that have no node yet when each node's turn comes
            placed = np.minimum(room, np.maximum(left, 0))
            for resource, amount in requests:
                free[resource][rows] -= placed * amount
            used[rows[placed > 0]] = True
            holds_all = holds_all and placed.sum() >= count
        return _Fit(used, free, holds_all)
