"""Guesses which types a mix programme will buy. Its time grows quickly with the types, and it buys only a few."""

import numpy as np

from tidepack.planning.arrays import Bits, Floats, Ints

_COMPANY = (0, 1, 4, 30)  # how much of the whole batch's mix shares a node with an item, for each part of the item


def likely_types(size: Floats, count: Ints, room: Floats, eligible: Bits, charges: Floats) -> Ints:
    """The types that hold some item at the least charge, alone or in company.

    Each row of `charges` is one way to pay for the types, and is zero for those that cannot be paid for so.
    """
    load = np.maximum(count @ size, 1e-9)
    share = size / load
    share /= np.maximum(share.max(axis=1, keepdims=True), 1e-12)
    nodes_for_load, likely = load / np.maximum(room, 1e-12), np.zeros(len(room), bool)
    shared = room > 0  # a type that lacks a device gets only company that needs none
    for company in _COMPANY:
        nodes = np.zeros(eligible.shape)
        for resource in range(size.shape[1]):
            needed = (share[:, resource, None] + company * shared[:, resource]) * nodes_for_load[:, resource]
            np.maximum(nodes, needed, out=nodes)
        for charge in charges:
            cost = np.where(eligible & (charge > 0), nodes * charge, np.inf)
            likely[cost.argmin(axis=1)[np.isfinite(cost.min(axis=1))]] = True
    return np.flatnonzero(likely)
