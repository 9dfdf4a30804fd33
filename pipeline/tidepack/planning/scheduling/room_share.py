"""Which existing nodes a batch will fill, so that batches that are packed at once can keep out of each other's way.

This is a first fit by size and filters alone, at a small part of a plan's cost. It only has to be about right: a plan
that does meet another is refused at its commit, as before.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from tidepack.model.resources import CPU, MEMORY
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse

# Topology rules send pods to other nodes than the first that fit, so a batch asks for the room of twice its pods.
_MARGIN = 2
_FULL = 0.9  # a node that keeps more room than this leaves is worth a conflict to the others


class Share(NamedTuple):
    wanted: list[str]  # the nodes that other batches should leave to this one
    closed: frozenset[str]  # those that it leaves to the others


class _Fit(NamedTuple):
    nodes: Bits  # those that had room for a pod at first, and that its class had to look at
    free: dict[str, Floats]
    holds_all: bool


class OpenRoom:
    """The existing nodes that have room for some pod of a request."""

    def __init__(self, context: SchedulingContext, request: PlanRequest) -> None:
        self._table = table = context.table
        self._classes = []
        for pod_class in collapse(context, request).classes:
            fits = pod_class.rules.existing_nodes.copy()
            for resource, amount in pod_class.shape.requests.items():
                fits &= table.free(resource) >= amount
            self._classes.append((pod_class, fits.nonzero()[0]))

    def __bool__(self) -> bool:
        return any(len(rows) for _, rows in self._classes)

    def share(self, taken: Collection[str]) -> Share:
        """`taken` are the nodes that other batches will fill, or have just changed."""
        closed = self._rows(taken)
        # Leaving a gap to others costs a batch only some more of the nodes that it buys anyway.
        # It must not be the reason for buying one.
        if closed.any() and not self._fit(closed, 1).holds_all and self._fit(self._rows(()), 1).holds_all:
            return Share([], frozenset())
        fit, nodes = self._fit(closed, _MARGIN), self._table.state_nodes
        wanted = []
        for row in fit.nodes.nonzero()[0].tolist():
            left = (fit.free[r][row] / (nodes[row].allocatable.get(r) or 1) for r in (CPU, MEMORY))
            if min(left) <= 1 - _FULL:
                wanted.append(nodes[row].name)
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

    def _fit(self, closed: Bits, times: int) -> _Fit:
        table, holds_all = self._table, True
        free = {resource: table.free(resource).copy() for resource in (CPU, MEMORY)}
        nodes = np.zeros_like(closed)
        for pod_class, fitting in self._classes:
            rows, count = fitting[~closed[fitting]], times * len(pod_class.pods)
            if not len(rows):
                holds_all = False
                continue
            requests, room = pod_class.shape.requests.items(), np.full(len(rows), float(count))
            for resource, amount in requests:
                if resource not in free:
                    free[resource] = table.free(resource).copy()
                if amount:
                    room = np.minimum(room, free[resource][rows] // amount)
            left = count - (room.cumsum() - room)  # the pods that have no node yet when each node's turn comes
            placed = np.minimum(room, np.maximum(left, 0))
            for resource, amount in requests:
                free[resource][rows] -= placed * amount
            nodes[rows[left > 0]] = True
            holds_all = holds_all and placed.sum() >= count
        return _Fit(nodes, free, holds_all)
