"""The cluster's nodes: how long they took to boot, and what they cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.catalog import Catalog
from tidepack.model.nodes import Node
from tidepack.recording.pods import happened
from tidepack.recording.pools import capacity_type
from tidepack.recording.resources import ObservedNodeClaim
from tidepack.recording.script import Script
from tidepack.simulation.scenario import CostChange, Timings

_LONGEST_BOOT = 900  # tidepack and Karpenter give up on a launch by then


@dataclass(slots=True)
class _Life:
    node: Node  # as last seen, since some labels arrive after the Node
    appeared: float
    ready: float | None = None
    ended: float = math.inf


class Nodes:
    def __init__(self, catalog: Catalog) -> None:
        self._types = {instance_type.name: instance_type for instance_type in catalog.types}
        self._current: dict[str, _Life] = {}
        self._lives: list[_Life] = []
        self._launched: dict[str, float] = {}  # by provider ID

    def observe(self, now: float, name: str, node: Node | None) -> None:
        if name in self._current and (node is None or node.uid != self._current[name].node.uid):
            self._current.pop(name).ended = now
        if node is None or node.labels.get("eks.amazonaws.com/compute-type") == "fargate":
            return
        if name not in self._current:
            self._current[name] = _Life(node, happened(node.created, now))
            self._lives.append(self._current[name])
        life = self._current[name]
        life.node = node
        if node.ready and life.ready is None:
            life.ready = now

    def observe_claim(self, claim: ObservedNodeClaim | None) -> None:
        if claim and claim.provider_id:
            self._launched[claim.provider_id] = claim.created

    def __len__(self) -> int:
        return len(self._current)

    def hourly_cost(self) -> float:
        return sum(self._price(life.node)[0] for life in self._current.values())

    def between(self, start: float, end: float) -> list[Node]:
        return [life.node for life in self._lives if life.ended > start and life.appeared <= end]

    def timings(self, start: float) -> Timings:
        boots = [seconds for life in self._lives if (seconds := self._boot_seconds(life.node)) is not None]
        waits = [life.ready - life.appeared for life in self._lives if life.ready and life.appeared > start]
        return Timings(round(median(boots or [Timings().boot_seconds])), round(median(waits or [0])))

    def costs(self, script: Script) -> list[CostChange]:
        """As in a simulation, a node is billed from its launch until its Node is gone."""
        usual_boot, changes = self.timings(script.start).boot_seconds, defaultdict[float, float](float)
        for life in self._lives:
            price, boot = self._price(life.node)[0], self._boot_seconds(life.node)
            changes[script.second(life.appeared - (usual_boot if boot is None else boot))] += price
            if life.ended < math.inf:
                changes[script.second(life.ended)] -= price
        costs, total = [], 0.0
        for second, change in sorted(changes.items()):
            total += change
            costs.append(CostChange(second, max(0.0, round(total, 6))))
        return costs

    def warnings(self) -> Iterator[str]:
        doubts = Counter(self._price(life.node)[1] for life in self._lives)
        return (f"For {counted(count, 'node')}, {doubt}." for doubt, count in sorted(doubts.items()) if doubt)

    def _boot_seconds(self, node: Node) -> float | None:
        seconds = node.created - self._launched.get(node.provider_id, math.inf)
        return seconds if 0 <= seconds <= _LONGEST_BOOT else None

    def _price(self, node: Node) -> tuple[float, str]:
        """With the reason, if it is not the price of the node's own offering."""
        name, zone = node.labels.get(keys.INSTANCE_TYPE, "(none)"), node.labels.get(keys.ZONE, "(none)")
        instance_type, capacity = self._types.get(name), capacity_type(node)
        if instance_type and (offering := instance_type.offering(zone, capacity)) and offering.price:
            return offering.price, ""
        if instance_type and instance_type.on_demand_price:
            doubt = f"the catalog has no {capacity} price in zone {zone}, so its on-demand price for the type counts"
            return instance_type.on_demand_price, doubt
        return 0, f"the catalog has no price for the type {name}, so the recorded cost is too low"
