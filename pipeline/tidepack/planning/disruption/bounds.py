"""Quick proofs that a consolidation trial would fail, so that it need not be planned.

They look only at requests, room and prices. Scheduling rules and limits can only make a plan worse, so a bound never
rules out a move that the planner would have found.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from tidepack.model.resources import CPU, MEMORY, Resources
from tidepack.planning.arrays import Floats, contenders, covers, frontier
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.paid import PaidCapacity
from tidepack.planning.scheduling.context import SchedulingContext

_RESOURCES = (CPU, MEMORY)
_MAX_STEPS = 20_000  # sets of nodes to try for one trial; more would take longer than planning it
_ROUNDING = 1e-9  # $/h
_CPU_SHARES = np.linspace(0, 1, 9)  # each is one way to split a node's price between its CPU and its memory


class TrialBounds:
    """The bounds of one scan. Nodes in `closed` take no pod."""

    def __init__(self, context: SchedulingContext, closed: Collection[str]) -> None:
        self._context, table = context, context.table
        self._free = np.column_stack([table.free(resource) for resource in _RESOURCES]).clip(min=0)
        self._open, self._paid = table.usable.copy(), PaidCapacity(context)
        self._open[[table.index[name] for name in closed if name in table.index]] = False

    def take(self, name: str, requests: Resources) -> None:
        """Counts that much of the node's room as used."""
        self._free[self._context.table.index[name]] -= [requests.get(resource, 0) for resource in _RESOURCES]

    def close(self, name: str) -> None:
        self._open[self._context.table.index[name]] = False

    def may_delete(self, sources: Sequence[Candidate]) -> bool:
        """False if the other nodes cannot hold all the pods of these."""
        return not self._overflow(sources).any()

    def may_replace(self, sources: Sequence[Candidate], budget: float) -> bool:
        """False if the new nodes for their pods must cost more than the budget, `nodeOverheadPrice` included."""
        return self._new_nodes.may_hold(self._overflow(sources), budget + self._paid.most_saving(sources) + _ROUNDING)

    def _overflow(self, sources: Sequence[Candidate]) -> Floats:
        """The least amount of each resource that the pods need on new nodes."""
        requests = (pod.shape.requests for source in sources for pod in source.pods)
        counts = Counter([(own.get(CPU, 0), own.get(MEMORY, 0)) for own in requests])
        size = np.array(list(counts), float).reshape(-1, len(_RESOURCES))
        holds = covers(self._free, size) & self._open
        holds[:, [self._context.table.index[source.name] for source in sources]] = False
        # For each size, the pods that are at least as large can use only the nodes that hold a pod of that size.
        needed = (covers(size, size) * list(counts.values())) @ size
        overflow: Floats = (needed - holds @ self._free).max(axis=0, initial=0)
        return overflow

    @cached_property
    def _new_nodes(self) -> "NodePrices":
        context, launchable = self._context, self._paid.launchable
        room = context.offerings.rooms(_RESOURCES)[launchable].clip(min=0)
        return NodePrices(room, context.terms.cost[launchable])


class NodePrices:
    """What CPU and memory cost when they come in whole nodes. `room` is [offering, resource]."""

    def __init__(self, room: Floats, price: Floats) -> None:
        likely = contenders(room, price)
        efficient = likely[frontier(room[likely], price[likely])]
        self._room, self._price = room[efficient], price[efficient]
        # Each column prices the two resources so low that no offering's room is worth more than the offering costs.
        weights = np.array([_CPU_SHARES, 1 - _CPU_SHARES]) / self._room.max(axis=0, initial=1)[:, None]
        rates = self._price[:, None] / np.maximum(self._room @ weights, 1e-9)
        self._unit_prices = weights * (rates.min(axis=0) if len(rates) else 0)

    def may_hold(self, amounts: Floats, budget: float) -> bool:
        """False if no nodes within the budget have that much room in total. A search that runs long gives True."""
        # Each row is a set of nodes. It grows only by offerings up to its last one, so that no set is tried twice.
        missing, spent, last = amounts[None], np.zeros(1), np.array([len(self._price)])
        steps = 0
        while steps < _MAX_STEPS:
            affordable = spent + (missing @ self._unit_prices).max(axis=1) <= budget
            missing, spent, last = missing[affordable], spent[affordable], last[affordable]
            if not missing.any(axis=1).all():
                return True
            rows, last = np.nonzero(np.arange(len(self._price)) <= last[:, None])
            if not len(rows):
                return False
            missing, spent = np.maximum(missing[rows] - self._room[last], 0), spent[rows] + self._price[last]
            steps += len(rows) + 200  # a pass takes about as long as that many rows, however few it has
        return True
