"""Turns the packer's counts into nodes: launch options, a balanced zone, and named pods."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from tidepack.model.pods import Pod
from tidepack.model.resources import Resources, add
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.capacity.limits import Limit
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.purchasing import Item, NodeLoad, Order
from tidepack.planning.capacity.selector import OfferingSelector, required_values
from tidepack.planning.capacity.similarity import Balancer
from tidepack.planning.plan import NewNode
from tidepack.planning.scheduling.pod_classes import PodClass

MAX_OPTIONS = 20  # unless minValues needs more; each one is a line of the fleet request


class Draft(NamedTuple):
    """A new node that has its launch options, but no named pods yet."""

    node: NewNode
    items: tuple[tuple[int, int], ...]  # item and count


class _Options(NamedTuple):
    offerings: tuple[int, ...]
    essential: int  # how many of the first ones minValues and minSpotTypes need
    enough: bool  # whether they meet those minimums


class _Fit(NamedTuple):
    requests: Resources  # of all the pods on one node
    offerings: Bits  # the launchable ones that hold those pods and that the pods allow


def draft_nodes(
    selector: OfferingSelector, cost: Floats, order: Order, balancer: Balancer, limits: Sequence[Limit]
) -> list[Draft]:
    """Makes one draft for each packed node, and moves it to the equivalent offering that best balances the zones."""
    offerings, drafts = selector.offerings, []
    loads = [part for load in order.loads for part in _with_enough_options(selector, cost, order.items, load)]
    charges = np.array([limit.cost for limit in limits]).reshape(len(limits), len(cost)).T  # [offering, limit]
    spare = np.array([limit.left for limit in limits]) - sum(charges[load.offering] * load.copies for load in loads)
    for load in sorted(loads, key=lambda load: -cost[load.offering]):
        fit, packed = _fit(selector, order.items, load.items), load.offering
        same = fit.offerings & (offerings.type == offerings.type[packed]) & (cost == cost[packed])
        for offering_set in {order.items[item].offering_set for item, _ in load.items}:
            same &= offering_set.bits
        options = {o: _options(selector, cost, o, fit.offerings) for o in np.flatnonzero(same).tolist()}
        equivalents = [offering for offering in options if options[offering].enough or offering == packed]
        for _ in range(load.copies):
            if limits:  # an equivalent offering of another pool counts against that pool's limits
                within = (charges[equivalents] - charges[packed] <= np.maximum(spare, 0)).all(axis=1)
                chosen = balancer.choose(packed, list(compress(equivalents, within)))
                spare -= charges[chosen] - charges[packed]
            else:
                chosen = balancer.choose(packed, equivalents)
            node = NewNode(offerings, options[chosen].offerings, options[chosen].essential, [], fit.requests)
            drafts.append(Draft(node, load.items))
    return drafts


def _fit(selector: OfferingSelector, items: Sequence[Item], counts: Sequence[tuple[int, int]]) -> _Fit:
    requests: Resources = {}
    for item, count in counts:
        add(requests, items[item].requests, count)
    fitting = selector.launchable & selector.offerings.holding(requests)
    for allowed in {colocated.allowed for item, _ in counts for colocated in items[item].colocations}:
        fitting &= allowed.bits
    return _Fit(requests, fitting)


def _options(selector: OfferingSelector, cost: Floats, chosen: int, fitting: Bits) -> _Options:
    """Lists the chosen offering, then the other fitting ones of its launch target, cheapest first."""
    offerings = selector.offerings
    same_target = offerings.target == offerings.target[chosen]
    spot_types = min(selector.spot_types, int((same_target & selector.launchable).sum()))
    others = np.flatnonzero(fitting & same_target)
    others = others[np.argsort(cost[others], kind="stable")]
    listed = [chosen, *others[others != chosen].tolist()]
    needed, enough = {0}, True  # positions in `listed`
    for key, required in required_values(offerings.target_of(chosen), spot_types).items():
        codes, values = offerings.labels.column(key)
        # The position at which each value of the label first appears.
        first = {code: place for place, code in reversed(list(enumerate(codes[listed].tolist()))) if values[code]}
        needed.update(sorted(first.values())[:required])
        enough &= len(first) >= required
    kept = [option for place, option in enumerate(listed) if place < MAX_OPTIONS or place in needed]
    return _Options(tuple(kept), kept.index(listed[max(needed)]) + 1, enough)


def _with_enough_options(
    selector: OfferingSelector, cost: Floats, items: Sequence[Item], load: NodeLoad
) -> Iterator[NodeLoad]:
    """Each item alone leaves enough options, but items with different selectors together may not: then they part."""
    offerings = selector.offerings
    if len(load.items) == 1 or not required_values(offerings.target_of(load.offering), selector.spot_types):
        yield load
        return
    if _options(selector, cost, load.offering, _fit(selector, items, load.items).offerings).enough:
        yield load
        return
    parts: dict[object, list[tuple[int, int]]] = {}
    for item, count in load.items:
        parts.setdefault((items[item].offering_set, tuple(items[item].requests)), []).append((item, count))
    for part in parts.values():
        fitting = _fit(selector, items, part).offerings & items[part[0][0]].offering_set.bits
        yield NodeLoad(int(np.where(fitting, cost, np.inf).argmin()), tuple(part), load.copies)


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
