"""What the planner returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tidepack.model.pods import Pod, PodShape
from tidepack.model.resources import Resources, largest
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.targets import LaunchTarget
from tidepack.state.nodes import Launch, StateNode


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

    @property
    def target(self) -> LaunchTarget:
        return self.offerings.target_of(self.options[0])

    @property
    def price(self) -> float:
        return float(self.offerings.price[self.options[0]])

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
    lower_bound: float = 0
    solver_failed: bool = False

    @property
    def cost(self) -> float:
        return sum(node.price for node in self.nodes)


def over_bound(cost: float, bound: float) -> str:
    return f"{max(cost / bound - 1, 0):.1%} over the bound" if bound else "at the bound"
