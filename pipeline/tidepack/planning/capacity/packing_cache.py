"""Remembers how the pods of consolidation trials were packed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints

_MAX_PACKINGS, _MAX_SHORTLISTS = 2000, 500  # the cache starts afresh past either, so that it cannot grow for ever


class NodeLoad(NamedTuple):
    """What is packed on a new node, and how many such nodes there are."""

    offering: int
    items: tuple[tuple[int, int], ...]  # item and count
    copies: int


class Shortlist(NamedTuple):
    """The offerings that can be worth buying for items with certain offering sets, whatever their sizes."""

    offerings: Ints
    room: Floats  # [offering, resource]
    allowed: Bits  # [offering set, offering]
    group: Ints  # equal for offerings that are in exactly the same sets


@dataclass
class KnownPackings:
    loads: dict[Hashable, tuple[NodeLoad, ...]] = field(default_factory=dict)  # by items
    shortlists: dict[Hashable, Shortlist] = field(default_factory=dict)  # by offering sets and resources


class PackingCache:
    """A change anywhere in the cluster makes a scan repeat its trials, but many leave the same pods for new nodes."""

    def __init__(self) -> None:
        self._cost: Floats = np.zeros(0)
        self._known = KnownPackings()

    def valid_for(self, cost: Floats) -> KnownPackings:
        """Returns what was worked out at these costs. The caller adds its own results to it."""
        full = len(self._known.loads) > _MAX_PACKINGS or len(self._known.shortlists) > _MAX_SHORTLISTS
        if full or not np.array_equal(cost, self._cost):
            self._cost, self._known = cost, KnownPackings()
        return self._known
