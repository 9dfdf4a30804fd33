"""Array types, and the array routines that several steps share."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import numpy.ma  # `np.unique` would import it in the middle of the first plan
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bits = NDArray[np.bool_]


def covers(room: Floats, size: Floats) -> Bits:
    """[i, k] says whether room[k] holds size[i]. A loop over the few resources beats reducing a short last axis."""
    holds = np.ones((len(size), len(room)), bool)
    for resource in range(size.shape[1]):
        holds &= size[:, resource, None] <= room[:, resource]
    return holds


def frontier(room: Floats, price: Floats) -> Ints:
    """The rows for which no row as cheap has as much room, cheapest first. Of equal rows, the first is kept."""
    order = np.lexsort((*(-room.T[::-1]), price))
    kept = order[:0]
    for start in range(0, len(order), 128):
        block = order[start : start + 128]
        block = block[~covers(room[kept], room[block]).any(axis=1)]
        block = block[~np.tril(covers(room[block], room[block]), -1).any(axis=1)]
        kept = np.concatenate((kept, block))
    return kept


class RowGroups(NamedTuple):
    first: Ints  # each group's first row
    of_row: Ints  # each row's group


def contenders(room: Floats, price: Floats) -> Ints:
    """The rows that can be on the frontier once room is capped, whatever the cap. One catalog is asked often."""
    return _contenders(np.column_stack((room, price)).tobytes(), room.shape[1] + 1)


@lru_cache(maxsize=64)
def _contenders(table: bytes, columns: int) -> Ints:
    rows = np.frombuffer(table).reshape(-1, columns)
    distinct: Ints = np.sort(group_rows(rows)[0])
    room, price = rows[distinct, :-1], rows[distinct, -1]
    best = frontier(room, price)
    # A larger row at the same price does not rule a row out, since a cap can make the two equal.
    beaten = (covers(room[best], room) & (price[best] < price[:, None])).any(axis=1)
    return distinct.compress(~beaten)


def group_rows(table: Floats | Ints | Bits) -> RowGroups:
    """Groups the equal rows. It is far quicker than `np.unique` on an axis."""
    if not table.size:
        return RowGroups(np.zeros(min(len(table), 1), np.int64), np.zeros(len(table), np.int64))
    order = np.lexsort(table.T[::-1])
    starts = np.concatenate(([True], (table[order[1:]] != table[order[:-1]]).any(axis=1)))
    number = np.empty(len(table), np.int64)
    number[order] = np.cumsum(starts) - 1
    return RowGroups(order[starts], number)
