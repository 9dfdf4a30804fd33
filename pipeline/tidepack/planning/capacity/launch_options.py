"""Turns the packer's counts into nodes: launch options, a balanced zone, and named pods."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from tidepack.model.pods import Pod
from tidepack.model.resources import Resources, add
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.limits import Limit
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.purchasing import Item, NodeLoad, Order
from tidepack.planning.capacity.selector import OfferingSelector, required_values
from tidepack.planning.capacity.similarity import Balancer
from tidepack.planning.plan import NewNode
from tidepack.planning.scheduling.pod_classes import PodClass

MAX_OPTIONS = 20  # unless minValues needs more; each one is a line of the fleet request


class Draft(NamedTuple):
    node: NewNode
    items: tuple[tuple[int, int], ...]


def draft_nodes(selector: OfferingSelector, order: Order, balancer: Balancer, limits: Sequence[Limit]) -> list[Draft]:
    offerings, drafts = selector.offerings, []
    loads = [part for load in order.loads for part in _with_enough_options(selector, order.items, load)]
    cost = np.array([limit.cost for limit in limits]).reshape(len(limits), len(offerings.price)).T
    spare = np.array([limit.left for limit in limits]) - sum(cost[load.offering] * load.copies for load in loads)
    for load in sorted(loads, key=lambda load: -offerings.price[load.offering]):
        requests, fitting = _fitting(selector, order.items, load.items)
        chosen = load.offering
        same = fitting & (offerings.type == offerings.type[chosen]) & (offerings.price == offerings.price[chosen])
        for offering_set in {order.items[item].offering_set for item, _ in load.items}:
            same &= offering_set.bits
        options = {offering: _options(selector, offering, fitting) for offering in np.flatnonzero(same).tolist()}
        equals = [offering for offering in options if options[offering][1] >= 0 or offering == chosen]
        for _ in range(load.copies):
            if limits:  # a twin in another pool counts against that pool's limits
                within = (cost[equals] - cost[chosen] <= np.maximum(spare, 0)).all(axis=1)
                twin = balancer.choose(chosen, list(compress(equals, within)))
                spare -= cost[twin] - cost[chosen]
            else:
                twin = balancer.choose(chosen, equals)
            listed, essential = options[twin]
            drafts.append(Draft(NewNode(offerings, listed, abs(essential), [], requests), load.items))
    return drafts


def _fitting(
    selector: OfferingSelector, items: Sequence[Item], counts: Sequence[tuple[int, int]]
) -> tuple[Resources, Bits]:
    requests: Resources = {}
    for item, count in counts:
        add(requests, items[item].requests, count)
    fitting = selector.launchable & selector.offerings.holding(requests)
    for allowed in {colocated.allowed for item, _ in counts for colocated in items[item].colocations}:
        fitting &= allowed.bits
    return requests, fitting


def _options(selector: OfferingSelector, chosen: int, fitting: Bits) -> tuple[tuple[int, ...], int]:
    """The launch options, and how many of the first are essential; that number is negative if they are too few."""
    offerings = selector.offerings
    here = offerings.target == offerings.target[chosen]
    others, spot_types = (
        np.flatnonzero(fitting & here),
        min(selector.spot_types, int((here & selector.launchable).sum())),
    )
    others = others[np.argsort(offerings.price[others], kind="stable")]
    listed = [chosen, *others[others != chosen].tolist()]
    needed, enough = {0}, True
    for key, least in required_values(offerings.target_of(chosen), spot_types).items():
        codes, values = offerings.labels.column(key)
        first = {code: place for place, code in reversed(list(enumerate(codes[listed].tolist()))) if values[code]}
        needed.update(sorted(first.values())[:least])
        enough &= len(first) >= least
    kept = [option for place, option in enumerate(listed) if place < MAX_OPTIONS or place in needed]
    essential = kept.index(listed[max(needed)]) + 1
    return tuple(kept), essential if enough else -essential


def _with_enough_options(selector: OfferingSelector, items: Sequence[Item], load: NodeLoad) -> Iterator[NodeLoad]:
    """Each item alone leaves enough options, but items with different selectors together may not: then they part."""
    offerings = selector.offerings
    if len(load.items) == 1 or not required_values(offerings.target_of(load.offering), selector.spot_types):
        yield load
        return
    if _options(selector, load.offering, _fitting(selector, items, load.items)[1])[1] > 0:
        yield load
        return
    parts: dict[object, list[tuple[int, int]]] = {}
    for item, count in load.items:
        parts.setdefault((items[item].offering_set, tuple(items[item].requests)), []).append((item, count))
    for part in parts.values():
        fitting = _fitting(selector, items, part)[1] & items[part[0][0]].offering_set.bits
        yield NodeLoad(int(np.where(fitting, offerings.price, np.inf).argmin()), tuple(part), load.copies)


def excess(offerings: Offerings, nodes: Sequence[NewNode], limits: Sequence[Limit]) -> list[Limit]:
    """The limits that these nodes pass, each counted as its largest essential option."""
    counts = Counter(node.options[: node.essential] for node in nodes)
    return [x for x in limits if sum(x.cost[list(options)].max() * n for options, n in counts.items()) > x.left]


def trim_options(nodes: Sequence[NewNode], limits: Sequence[Limit]) -> None:
    """Keeps only alternatives under which the limits hold, even if every node comes as its largest."""
    if not limits:
        return
    cost = np.array([limit.cost for limit in limits])
    taken = [cost[:, list(node.options[: node.essential])].max(axis=1) for node in nodes]
    spare = np.array([limit.left for limit in limits]) - sum(taken)
    for place, (node, own) in enumerate(zip(nodes, taken, strict=True)):
        fair = own + spare / (len(nodes) - place)
        node.options = tuple(option for option in node.options if (cost[:, option] <= fair).all())
        spare = spare - (cost[:, list(node.options)].max(axis=1) - own)


def assign_pods(items: Sequence[Item], drafts: Sequence[Draft], pods: Mapping[PodClass, Iterator[Pod]]) -> None:
    """Names the pods. Equal pods of different owners are dealt like cards, so that replicas part at no cost."""
    seats: list[list[list[int]]] = [[] for _ in items]
    for number, draft in enumerate(drafts):
        for place, count in draft.items:
            seats[place].append([number, count])
    for item, free in zip(items, seats, strict=True):
        ring = deque(free)
        # Few replicas first: they need the variety most, and the large owners reach many nodes anyway.
        for colocated in sorted(item.colocations, key=lambda colocated: (colocated.count < 2, colocated.count)):
            for _ in range(colocated.count):
                seat = ring.popleft()
                seated = drafts[seat[0]].node.pods
                for pod_class, count in colocated.members:
                    seated += [next(pods[pod_class])] if count == 1 else [next(pods[pod_class]) for _ in range(count)]
                seat[1] -= 1
                if seat[1]:
                    ring.append(seat)
