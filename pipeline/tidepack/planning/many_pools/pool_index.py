"""The pools of one snapshot: their rows of the offerings, and which of them a pod may use."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import Clause, Term, satisfies
from tidepack.model.taints import Toleration
from tidepack.planning.arrays import Bits, Ints
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.label_table import LabelTable
from tidepack.planning.taint_table import TaintTable
from tidepack.state.snapshot import Snapshot

FEW_POOLS = 16  # so many are planned together
_NAMED_POOLS = 6  # in the reason for a refusal
_OF_THE_PLACE = frozenset((keys.ZONE, keys.ZONE_ID, keys.EBS_ZONE, keys.REGION, keys.CAPACITY_TYPE, keys.HOSTNAME))

Pools = tuple[int, ...]  # positions in the snapshot's pools, in ascending order


class PoolIndex:
    """A pool is known by its position in the snapshot, so the heaviest come first."""

    def __init__(self, snapshot: Snapshot, offerings: Offerings) -> None:
        self.pools, self._targets = snapshot.pools, offerings.targets
        self.position = {pool.name: number for number, pool in enumerate(self.pools)}
        # A plan for a static pool keeps all offerings but only that pool. The others' get a position past the last.
        count = len(self.pools)
        self._of_target = np.array([self.position.get(target.pool.name, count) for target in self._targets], np.int64)
        self.of_row: Ints = self._of_target[offerings.target]
        ends = np.bincount(self.of_row, minlength=count).cumsum()
        self.rows: list[Ints] = np.split(np.argsort(self.of_row, kind="stable"), ends)[:count]
        self._reach: dict[Hashable, Bits] = {}
        self._nearest: dict[Hashable, Pools] = {}

    @cached_property
    def _labels(self) -> LabelTable:
        return LabelTable.of([target.labels for target in self._targets])

    @cached_property
    def _taints(self) -> TaintTable:
        return TaintTable(pool.taints for pool in self.pools)

    @cached_property
    def _weights(self) -> Ints:
        return np.array([pool.weight for pool in self.pools], np.int64)

    @cached_property
    def _target_keys(self) -> set[str]:
        return {key for target in self._targets for key in target.labels}

    def is_pools_own(self, key: str) -> bool:
        """Whether two pools may differ in this label although they offer the same types in the same places."""
        return key in self._target_keys and key not in _OF_THE_PLACE

    def reach(self, shape: PodShape, *, soft: bool = False) -> Bits:
        """The pools whose taints and labels admit the pod, leaving instance types aside.

        With `soft`, its preferred terms and the PreferNoSchedule taints count too.
        """
        clauses = (*shape.node_affinity, *((term,) for term in shape.preferred_nodes if soft))
        if (key := (shape.tolerations, clauses, soft)) not in self._reach:
            on_targets = [tuple(self._on_targets(term) for term in clause) for clause in clauses]
            found = np.zeros(len(self.pools) + 1, bool)
            found[self._of_target[self._labels.satisfying(on_targets)]] = True
            self._reach[key] = found[:-1] & self._taints.tolerated(shape.tolerations, soft=soft)
        return self._reach[key]

    def rows_of(self, pool: str) -> Ints:
        return self.rows[self.position[pool]] if pool in self.position else np.zeros(0, np.int64)

    def open_to(self, tolerations: Iterable[Sequence[Toleration]], least_weight: int) -> Bits:
        """The pools of at least that weight whose taints are tolerated by each of these lists."""
        found: Bits = self._weights >= least_weight
        for own in tolerations:
            found &= self._taints.tolerated(own)
        return found

    def _on_targets(self, term: Term) -> Term:
        return tuple(requirement for requirement in term if requirement.key in self._target_keys)

    def concerned(self, shapes: Iterable[PodShape]) -> Pools:
        """The pools that may take any of these pods, and those that would explain a refusal."""
        found = np.zeros(len(self.pools), bool)
        for shape in {(shape.tolerations, shape.node_affinity): shape for shape in shapes}.values():
            found |= self.reach(shape)
            found[list(self.near_misses(shape))] = True
        return tuple(np.flatnonzero(found).tolist())

    def near_misses(self, shape: PodShape, *, soft: bool = False) -> Pools:
        """The pools that are meant for the pod but offer nothing. If no pool admits it, the nearest others follow."""
        if (key := (shape.tolerations, shape.node_affinity, shape.preferred_nodes, soft)) not in self._nearest:
            tolerated = self._taints.tolerated(shape.tolerations)
            if self.reach(shape, soft=soft).any():
                found = [n for n in self._empty if tolerated[n] and _selects(shape.node_affinity, self.pools[n])]
            else:
                ranks = [
                    (
                        not _selects(shape.node_affinity, pool),
                        not tolerated[n],
                        bool(len(self.rows[n])),
                        not pool.taints,
                    )
                    for n, pool in enumerate(self.pools)
                ]
                found = sorted(range(len(ranks)), key=ranks.__getitem__)
            self._nearest[key] = tuple(sorted(found[:_NAMED_POOLS]))
        return self._nearest[key]

    @cached_property
    def _empty(self) -> list[int]:
        return [number for number, rows in enumerate(self.rows) if not len(rows)]


def _selects(clauses: Iterable[Clause], pool: NodePool) -> bool:
    """Whether the pool's name and its own labels suit the clauses."""
    own = (
        tuple(tuple(r for r in term if r.key == keys.POOL or not keys.is_well_known(r.key)) for term in clause)
        for clause in clauses
    )
    return satisfies(own, {**pool.labels, keys.POOL: pool.name})
