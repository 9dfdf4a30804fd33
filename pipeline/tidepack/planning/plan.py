"""What the planner returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.catalog import Offering
from tidepack.model.pods import Pod, PodShape
from tidepack.model.resources import CPU, Resources, largest
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.coverage import Coverage
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.targets import LaunchTarget
from tidepack.state.nodes import Launch, StateNode

_NOTHING = 1e-4  # $/h; the bound for pods that a reservation could hold is not quite zero


@dataclass(slots=True)
class NewNode:
    offerings: Offerings
    options: tuple[int, ...]  # the chosen offering, then its alternatives in the same launch target, cheapest first
    essential: int  # how many of the first options minValues and minSpotTypes need
    pods: list[Pod]
    requests: Resources
    name: str = ""
    subnet: str = ""  # empty where addresses are not counted
    addresses: int = 0  # the most that it takes there
    risk: Floats | None = field(default=None, compare=False)  # for each offering, as in `OfferingTerms`
    covered: float = 0  # $/h of its price that commitments pay
    # By option, the most in $/h that it gets less from commitments than the chosen one.
    lost_cover: Mapping[int, float] = field(default_factory=dict, compare=False)

    @property
    def offering(self) -> Offering:
        return self.offerings.offering_of(self.options[0])

    @property
    def target(self) -> LaunchTarget:
        return self.offerings.target_of(self.options[0])

    @property
    def price(self) -> float:
        return float(self.offerings.price[self.options[0]])

    @property
    def credit_cost(self) -> float:
        return float(self.offerings.credits.of(self.requests.get(CPU, 0), self.options[0]))

    def expected_prices(self) -> list[float]:
        """For each option, its price with these pods' CPU credits, the restarts after interruptions and lost cover."""
        options = np.array(self.options)
        prices = self.offerings.price[options] + self.offerings.credits.of(self.requests.get(CPU, 0), options)
        if self.lost_cover:
            prices += [self.lost_cover.get(option, 0) for option in self.options]
        return list((prices if self.risk is None else prices + self.risk[options]).tolist())

    @property
    def paid_by(self) -> str:
        """A sentence on what pays for it already, or "" if nothing does."""
        if self.target.reserved_type:
            return f"Capacity reservation {self.target.labels[keys.RESERVATION_ID]} pays for this {self.types[0]}."
        if self.covered:
            return f"Commitments pay ${self.covered:g}/h of the ${self.price:g}/h of this {self.types[0]}."
        return ""

    @property
    def types(self) -> list[str]:
        return [self.offerings.type_of(option).name for option in self.options]

    def as_state_node(self, options: int) -> StateNode:
        """The empty node, while it may still come as any of its first `options` options.

        It counts against limits as the largest and most expensive of them, and offers the room of the smallest.
        """
        offerings, listed = self.offerings, self.options[:options]
        machines, labels = [offerings.machine_of(o) for o in listed], [offerings.labels_of(o) for o in listed]
        daemons = offerings.overhead_of(listed[0])
        resources = {resource for machine in machines for resource in machine.allocatable}
        return StateNode(
            name=self.name,
            labels=labels[0],
            taints=self.target.pool.taints,
            capacity=largest(machine.capacity for machine in machines),
            allocatable={r: int(offerings.room(r)[list(listed)].min()) + daemons.get(r, 0) for r in sorted(resources)},
            used=daemons,
            daemons=daemons,
            pool=self.target.pool.name,
            price=float(offerings.price[list(listed)].max()),
            overlaid_from=float(offerings.list_price[list(listed)].max()),
            unsettled=tuple(sorted({key for other in labels for key, _ in other.items() ^ labels[0].items()})),
            launch=Launch(self.target.pool.node_class, self.subnet, tuple(self.types[:options])),
        )


class Refusal(NamedTuple):
    pod: Pod
    reason: str
    can_relax: bool = False


@dataclass
class Plan:
    nodes: list[NewNode] = field(default_factory=list)
    existing: dict[str, list[Pod]] = field(default_factory=dict)  # by the name of an existing node
    refused: list[Refusal] = field(default_factory=list)
    relaxed: dict[str, tuple[str, ...]] = field(default_factory=dict)  # placed pods' dropped preferences, by UID
    shapes: dict[str, PodShape] = field(default_factory=dict)  # by UID, if volumes or preferences changed the shape
    lower_bound: float = 0  # of `cost`
    billed_bound: float = 0  # of `billed_cost`
    solver_failed: bool = False
    added_credits: float = 0  # $/h on existing burstable nodes; only a disruption's plan works it out
    lost_cover: float = 0  # $/h that commitments pay of the nodes that go, and that no node which stays takes over
    coverage: Coverage | None = field(default=None, compare=False)  # without the nodes that go

    @property
    def cost(self) -> float:
        """At list prices. A node in a capacity reservation has none."""
        return sum(node.price for node in self.nodes)

    @property
    def billed_cost(self) -> float:
        """What the new nodes add to the bill, once commitments are applied."""
        if self.coverage is None:
            return self.cost
        return max(self.cost - self.coverage.gain(node.offering for node in self.nodes).saving, 0)

    def apply_cover(self, coverage: Coverage) -> None:
        """Counts on these commitments, and puts first the optional alternatives that keep their cover."""
        self.coverage, shares = coverage, coverage.gain(node.offering for node in self.nodes).shares
        known: dict[tuple[int, ...], dict[int, float]] = {}
        for node in self.nodes:
            chosen = node.offering
            node.covered = covered = shares[chosen] * node.price
            if covered:
                if node.options not in known:
                    others = {option: node.offerings.offering_of(option) for option in node.options[1:]}
                    known[node.options] = {o: covered * coverage.lost_share(chosen, own) for o, own in others.items()}
                node.lost_cover = known[node.options]
                prices = dict(zip(node.options, node.expected_prices(), strict=True))
                optional = sorted(node.options[node.essential :], key=prices.__getitem__)
                node.options = (*node.options[: node.essential], *optional)

    @property
    def credit_cost(self) -> float:
        return sum(node.credit_cost for node in self.nodes) + self.added_credits

    @property
    def risk(self) -> float:
        return sum(float(node.risk[node.options[0]]) for node in self.nodes if node.risk is not None)

    @property
    def expected_cost(self) -> float:
        """What plans are compared by."""
        return self.billed_cost + self.credit_cost + self.risk


def over_bound(cost: float, bound: float) -> str:
    if bound < _NOTHING:
        return "at the bound" if cost < _NOTHING else "over the bound"
    return f"{max(cost / bound - 1, 0):.1%} over the bound"
