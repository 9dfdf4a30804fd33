"""Subnets that are short of addresses, as limits on one round of planning.

kube-scheduler knows nothing of addresses, and fills a node's spare room with pending pods whatever the plan says. So a
new node is charged for its own pods, and for those without a node that would fit beside them.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from tidepack.model.addresses import Addresses
from tidepack.model.base import counted
from tidepack.model.resources import PODS
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.ledger import pods_with_addresses
from tidepack.planning.capacity.limits import ACCOUNT, Limit
from tidepack.planning.capacity.pod_counts import average_pods, most_pods
from tidepack.planning.plan import NewNode
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass

# With fewer addresses than this, only the types that are sure to fit are offered. With more, so are those that are
# likely to, since a large node with large pods needs far fewer addresses than it could hold pods.
_FEW = 120


class ScarceSubnets:
    """A limit stands for all the subnets of one launch target. Each node must then fit in one of them."""

    def __init__(self, context: SchedulingContext, request: PlanRequest, pod_classes: Sequence[PodClass]) -> None:
        self._context, self._ledger = context, context.ledger
        self._pods = {c: len(c.pods) for c in pod_classes if pods_with_addresses(c.shape.requests)}
        self._left = dict(self._ledger.addresses_left)
        # By subnet, how many warm addresses each starting node can do without. A new node that cannot have all that it
        # would like may be the first to ask, and then one of those goes short in its place.
        self._spare: dict[str, int] = {}
        self.lost_slots = self._fill_existing_nodes(request)  # pod slots without an address, by row of the node table
        self._subnets = [tuple(self._ledger.subnets_of(target)) for target in context.offerings.targets]
        self.limits = self._limits() if request.launch else {}

    def _fill_existing_nodes(self, request: PlanRequest) -> Floats:
        """Their room is used first, so they get the addresses first."""
        table, ledger, waiting = self._context.table, self._ledger, sum(self._pods.values())
        fitting = most_pods(self._pods, table.free, lambda pod_class: pod_class.rules.existing_nodes).tolist()
        lost_slots = np.zeros(len(fitting))
        for row, node in enumerate(table.state_nodes):
            if node.launch is None or (subnet := node.launch.subnet) not in self._left:
                continue
            pods = 0 if node.name in request.without or node.name in request.closed else fitting[row]
            # kube-scheduler puts a pending pod on an open node whether or not we plan it there.
            if request.without or not node.is_open:
                while pods and ledger.growth(node, pods) > self._left[subnet]:
                    pods -= 1
                if pods < fitting[row]:
                    lost_slots[row] = table.free(PODS)[row] - pods
            if pods := min(pods, waiting):
                self._left[subnet] -= ledger.growth(node, pods)
                waiting -= pods
            if not node.is_open:
                needed, taken = ledger.use.of_launch(node.launch, pods_with_addresses(node.used) + pods)
                self._spare[subnet] = min(self._spare.get(subnet, taken), taken - needed)
        return lost_slots

    def _limits(self) -> dict[tuple[str, ...], Limit]:
        offerings, limits = self._context.offerings, {}
        most = most_pods(self._pods, offerings.room, lambda pod_class: pod_class.rules.offerings.bits)
        likely = np.minimum(most, average_pods(self._pods, offerings.room))
        for subnets in filter(None, dict.fromkeys(self._subnets)):
            rows = np.flatnonzero(offerings.by_target(own == subnets for own in self._subnets)).tolist()
            roomiest = max(subnets, key=self._left.__getitem__)
            largest, spare = max(self._left[roomiest], 0), self._spare.get(roomiest)
            pods, cost = (most if largest < _FEW else likely).tolist(), np.zeros(len(most))
            cost[rows] = [_charge(self._ledger.of_offering(row, pods[row]), largest, spare) for row in rows]
            where = f"{roomiest} in {offerings.target_of(rows[0]).zone}"
            text = f"{where}{', the roomiest there,' if subnets[1:] else ''} has {counted(largest, 'free IP')}"
            left = sum(max(self._left[subnet], 0) for subnet in subnets)
            limits[subnets] = Limit(ACCOUNT, "+".join(subnets), left, 0, cost, text, largest)
        return limits

    def place(self, nodes: Sequence[NewNode], placed: Mapping[PodClass, int]) -> list[Limit]:
        """Gives each node a subnet, and returns the limits that have too little. `placed` counts the round's pods.

        Unless its subnet has plenty, a node loses the alternatives that would take more than its essential options.
        """
        if not nodes:
            return []
        left, spare, exceeded = dict(self._left), dict(self._spare), {}
        uses = self._uses(nodes, {c: rest for c, count in self._pods.items() if (rest := count - placed.get(c, 0))})
        charged = [
            Addresses(*map(max, zip(*use[: n.essential], strict=True))) for n, use in zip(nodes, uses, strict=True)
        ]
        demand = sum(use.taken for use in charged)
        for node, own, use in sorted(zip(nodes, uses, charged, strict=True), key=lambda entry: -entry[2].taken):
            if not (subnets := self._subnets[int(node.offerings.target[node.options[0]])]):
                continue
            node.subnet = subnet = max(subnets, key=left.__getitem__)
            left[subnet] -= _charge(use, left[subnet], spare.get(subnet))
            spare[subnet] = min(spare.get(subnet, use.taken), use.taken - use.needed)
            if left[subnet] < 0:
                exceeded[subnets] = self.limits[subnets]
            if self._left[subnet] < demand + _FEW:
                options = zip(node.options, own, strict=True)
                node.options = tuple(
                    o for o, other in options if other.needed <= use.needed and other.taken <= use.taken
                )
        return list(exceeded.values())

    def _uses(self, nodes: Sequence[NewNode], waiting: Mapping[PodClass, int]) -> list[list[Addresses]]:
        """For each node and option, its addresses once the waiting pods have filled it."""
        offerings, rows = self._context.offerings, [option for node in nodes for option in node.options]
        copies = [len(node.options) for node in nodes]

        @cache
        def room(resource: str) -> Floats:
            asked: Floats = np.repeat([float(node.requests.get(resource, 0)) for node in nodes], copies)
            return offerings.room(resource)[rows] - asked

        more = iter(most_pods(waiting, room, lambda pod_class: pod_class.rules.offerings.bits[rows]).tolist())
        return [
            [
                self._ledger.of_offering(option, pods_with_addresses(node.requests) + next(more))
                for option in node.options
            ]
            for node in nodes
        ]


def _charge(use: Addresses, left: int, spare: int | None) -> int:
    """A subnet's last node may go without its warm addresses. It then takes all that is left."""
    return min(use.taken, max(left, use.needed, 0 if spare is None else use.taken - spare))
