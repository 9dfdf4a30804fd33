"""Turns the packer's counts into nodes: launch options, a balanced zone, and named pods."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, Resources, add
from tidepack.planning.arrays import Bits, Floats
from tidepack.planning.capacity.limits import Limit
from tidepack.planning.capacity.packing_cache import NodeLoad
from tidepack.planning.capacity.purchasing import Item, Order
from tidepack.planning.capacity.selector import OfferingSelector, required_values
from tidepack.planning.capacity.similarity import Balancer
from tidepack.planning.capacity.terms import OfferingTerms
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
    selector: OfferingSelector, terms: OfferingTerms, order: Order, balancer: Balancer, limits: Sequence[Limit]
) -> list[Draft]:
    """Makes one draft for each packed node, and moves it to the equivalent offering that best balances the zones."""
    offerings, cost, drafts = selector.offerings, terms.cost, []
    loads = [part for load in order.loads for part in _with_enough_options(selector, cost, order.items, load)]
    charges = np.array([limit.cost for limit in limits]).reshape(len(limits), len(cost)).T  # [offering, limit]
    spare = np.array([limit.left for limit in limits]) - sum(charges[load.offering] * load.copies for load in loads)
    for load in sorted(loads, key=lambda load: -cost[load.offering]):
        fit, packed = _fit(selector, order.items, load.items), load.offering
        same = fit.offerings & (offerings.type == offerings.type[packed]) & (cost == cost[packed])
        if order.prepaid:  # another zone may lack the commitment, and another reservation the room
            rows = np.flatnonzero(same)
            same[rows] = (order.prepaid.merits(rows) == order.prepaid.merits(np.array([packed]))).all(axis=1)
        for offering_set in {order.items[item].offering_set for item, _ in load.items}:
            same &= offering_set.bits
        options = {o: _options(selector, cost, o, fit) for o in np.flatnonzero(same).tolist()}
        equivalents = [offering for offering in options if options[offering].enough or offering == packed]
        for _ in range(load.copies):
            if limits:  # an equivalent offering of another pool counts against that pool's limits
                within = (charges[equivalents] - charges[packed] <= np.maximum(spare, 0)).all(axis=1)
                chosen = balancer.choose(packed, list(compress(equivalents, within)))
                spare -= charges[chosen] - charges[packed]
            else:
                chosen = balancer.choose(packed, equivalents)
            listed, essential, _ = options[chosen]
            node = NewNode(offerings, listed, essential, [], fit.requests, risk=terms.risk)
            drafts.append(Draft(node, load.items))
    return drafts


def _fit(selector: OfferingSelector, items: Sequence[Item], counts: Sequence[tuple[int, int]]) -> _Fit:
    requests: Resources = {}
    for item, count in counts:
        add(requests, items[item].requests, count)
    fitting = selector.launchable & selector.offerings.holding(requests)
    colocations = [colocated for item, _ in counts for colocated in items[item].colocations]
    for allowed in {colocated.allowed for colocated in colocations}:
        fitting &= allowed.bits
    if not any(colocated.purchase.last_resort for colocated in colocations):
        fitting &= ~selector.offerings.last_resort
    return _Fit(requests, fitting)


def _options(selector: OfferingSelector, cost: Floats, chosen: int, fit: _Fit) -> _Options:
    """Lists the chosen offering, then the other fitting ones of its launch target, cheapest first."""
    offerings = selector.offerings
    same_target = offerings.target == offerings.target[chosen]
    on_offer = same_target & selector.launchable & (fit.offerings | ~offerings.last_resort)
    spot_types = min(selector.spot_types, int(np.count_nonzero(on_offer)))
    others = np.flatnonzero(fit.offerings & same_target)
    others = others[np.argsort(cost[others] + offerings.credits.of(fit.requests.get(CPU, 0), others), kind="stable")]
    listed = [chosen, *others[others != chosen].tolist()]
    needed, enough = {0}, True  # positions in `listed`
    for key, required in required_values(offerings.target_of(chosen), spot_types).items():
        codes, values = offerings.labels.column(key)
        # The position at which each value of the label first appears.
        first = {code: place for place, code in reversed(list(enumerate(codes[listed].tolist()))) if values[code]}
        needed.update(sorted(first.values())[:required])
        enough &= len(first) >= required
    kept = listed[:MAX_OPTIONS] + [listed[place] for place in sorted(needed) if place >= MAX_OPTIONS]
    return _Options(tuple(kept), kept.index(listed[max(needed)]) + 1, enough)


def _with_enough_options(
    selector: OfferingSelector, cost: Floats, items: Sequence[Item], load: NodeLoad
) -> Iterator[NodeLoad]:
    """Splits a node whose items have too few launch options in common, as items with different selectors can.

    Each item alone has enough.
    """
    offerings = selector.offerings
    if len(load.items) == 1 or not required_values(offerings.target_of(load.offering), selector.spot_types):
        yield load
        return
    if _options(selector, cost, load.offering, _fit(selector, items, load.items)).enough:
        yield load
        return
    parts: dict[object, list[tuple[int, int]]] = {}
    for item, count in load.items:
        parts.setdefault((items[item].offering_set, tuple(items[item].requests)), []).append((item, count))
    for part in parts.values():
        fit = _fit(selector, items, part)
        fitting = fit.offerings & items[part[0][0]].offering_set.bits & ~offerings.reserved  # their room is given out
        full_cost = cost + offerings.credits.of(fit.requests.get(CPU, 0))
        yield NodeLoad(int(np.where(fitting, full_cost, np.inf).argmin()), tuple(part), load.copies)


def exceeded_limits(nodes: Sequence[NewNode], limits: Sequence[Limit]) -> list[Limit]:
    """The limits that these nodes exceed if each comes as its largest essential option."""
    counts = Counter(node.options[: node.essential] for node in nodes)
    return [
        limit
        for limit in limits
        if sum(limit.cost[list(options)].max() * count for options, count in counts.items()) > limit.left
    ]


def trim_options(nodes: Sequence[NewNode], limits: Sequence[Limit]) -> None:
    """Drops alternatives until the limits hold even if every node comes as its largest option.

    The nodes share equally what their essential options leave of each limit.
    """
    if not limits:
        return
    charges = np.array([limit.cost for limit in limits])
    taken = [charges[:, list(node.options[: node.essential])].max(axis=1) for node in nodes]
    spare = np.array([limit.left for limit in limits]) - sum(taken)
    for position, (node, essential) in enumerate(zip(nodes, taken, strict=True)):
        allowance = essential + spare / (len(nodes) - position)
        node.options = tuple(option for option in node.options if (charges[:, option] <= allowance).all())
        spare = spare - (charges[:, list(node.options)].max(axis=1) - essential)


def assign_pods(items: Sequence[Item], drafts: Sequence[Draft], pods: Mapping[PodClass, Iterator[Pod]]) -> None:
    """Puts named pods on the drafts.

    An item's pods go round-robin over the nodes that have room for it, so an owner's replicas spread at no cost.
    """
    room: list[deque[tuple[NewNode, int]]] = [deque() for _ in items]  # for each item, how many each node takes
    for draft in drafts:
        for item_index, count in draft.items:
            room[item_index].append((draft.node, count))
    for item, queue in zip(items, room, strict=True):
        # Owners with few replicas need different nodes most, so they go first. Single pods have nothing to spread.
        for colocated in sorted(item.colocations, key=lambda colocated: (colocated.count < 2, colocated.count)):
            for _ in range(colocated.count):
                node, left = queue.popleft()
                for pod_class, count in colocated.members:
                    node.pods += islice(pods[pod_class], count)
                if left > 1:
                    queue.append((node, left - 1))
