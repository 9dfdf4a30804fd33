"""Checks that no consolidation raises the bill, where commitments or capacity reservations pay for some nodes.

It prices the nodes with `bill`, and shares nothing else with the planner.
"""

from collections.abc import Iterable
from contextlib import suppress

from tidepack.model import labels as keys
from tidepack.model.catalog import Offering
from tidepack.model.disruption import DisruptionCommand
from tidepack.model.nodepools import DRIFTED
from tidepack.model.records import Kind
from tidepack.planning.capacity.billing import bill
from tidepack.simulation.autoscaler.workers import Autoscaler
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.judge import Invariant, Judge
from tidepack.stages.view import NotReadyError
from tidepack.state.nodes import StateNode

_ROUNDING = 1e-6  # $/h


class MoveBills:
    """A move is judged as it starts, with the earlier moves taken as done. Drift must happen whatever it costs."""

    def __init__(self, autoscaler: Autoscaler, clock: VirtualClock, judge: Judge) -> None:
        self._context, self._clock, self._judge = autoscaler.context, clock, judge
        self._seen: set[str] = set()
        autoscaler.store.observers.append(self._on_record)

    def _on_record(self, kind: Kind, value: object) -> None:
        if kind is Kind.DISRUPTION_COMMAND and isinstance(value, DisruptionCommand) and value.id not in self._seen:
            self._seen.add(value.id)
            if value.replacements and value.reason != DRIFTED:
                self._clock.after(0, self._check, value)  # once the rest of the commit is stored

    def _check(self, move: DisruptionCommand) -> None:
        with suppress(NotReadyError), self._context.view.current() as state:
            snapshot, nodes = state.snapshot(self._clock.time()), state.state_nodes
            own = [*move.sources, *move.replacements]
            if not (snapshot.commitments or snapshot.capacity_reservations) or not nodes.keys() >= set(own):
                return
            others = [node for name, node in nodes.items() if not node.leaving and name not in own]

            def billed(names: Iterable[str]) -> float:
                """With CPU credits and `nodeOverheadPrice`, since a move may spend more on instances to save those."""
                moved = [nodes[name] for name in names]
                more = sum(node.credit_cost() + self._context.settings.node_overhead_price for node in moved)
                return bill(map(_offering, (*others, *moved)), snapshot.commitments, state.catalog).billed + more

            before, after = billed(move.sources), billed(move.replacements)
            if after > before + _ROUNDING:
                message = f"It raises the bill by ${after - before:,.4f}/h: {move.summary}."
                self._judge.report(Invariant.MOVE_RAISED_BILL, move.id, message)


def _offering(node: StateNode) -> Offering:
    labels = node.labels
    capacity_type = labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND)
    return Offering(labels.get(keys.INSTANCE_TYPE, ""), labels.get(keys.ZONE, ""), capacity_type, node.price)
