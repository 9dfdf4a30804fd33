"""The pods that wait to be planned, and the pools that each of them should try next."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.pods import Pod, PodShape
from tidepack.planning.arrays import Bits, Floats, Ints
from tidepack.planning.many_pools.pool_index import FEW_POOLS, PoolIndex, Pools
from tidepack.planning.many_pools.pool_table import PoolTable
from tidepack.planning.scheduling.pod_classes import PodClass

MARGIN = 3  # a limit is ample if it is so many times the requests of all the pods that may use it
_MANY_KINDS = 128  # of pools of one weight; up to so many are planned together, whatever their limits
_WIDTH = 2  # on its own, a pool would fill its limit with as many pods as it could, at any price


class Step(NamedTuple):
    """What one round plans."""

    pools: Pools
    pods: dict[int, list[Pod]]  # by class
    final: bool  # no pool is left to try, so the round may use a last resort, and its refusals stand
    tight: bool  # a pool's limit is likely to bind


class _Choice(NamedTuple):
    pools: frozenset[int]
    final: bool


class PodQueue:
    """A class is known by its position in the order of placement, and the first one that has pods left leads."""

    def __init__(self, index: PoolIndex, table: PoolTable, classes: Sequence[PodClass]) -> None:
        self._index, self._table = index, table
        self._shapes = [pod_class.shape for pod_class in classes]
        self._pods = [pod_class.pods for pod_class in classes]
        self._waiting = np.ones(len(classes), bool)
        self._size = np.array([table.size_of(shape.requests) for shape in self._shapes])
        self._untried = np.array([index.reach(shape, soft=True) for shape in self._shapes])  # [class, pool]
        self._demand = np.zeros(table.total.shape)  # by pool, of all the pods that may use it
        for untried, size, pods in zip(self._untried, self._size, self._pods, strict=True):
            self._demand[untried] += size * len(pods)
        self._distinct = [_tells_pools_apart(index, shape) for shape in self._shapes]
        self._stretch = 1
        self._width = [_WIDTH] * len(classes)  # how many of the cheapest pools a class tries at once
        kinds = set(zip(table.weight.tolist(), table.kind.tolist(), strict=True))
        self._kinds_of_weight = Counter(weight for weight, kind in kinds if kind >= 0)
        # Classes with one number choose alike for as long as they have tried the same pools.
        likes: dict[Hashable, int] = {}
        self._like = [likes.setdefault(_what_chooses(shape), len(likes)) for shape in self._shapes]
        self._choices: dict[Hashable, _Choice] = {}  # of the current step

    def __bool__(self) -> bool:
        return bool(self._waiting.any())

    def next_step(self) -> Step:
        waiting = np.flatnonzero(self._waiting).tolist()
        first = self._choice(waiting[0])
        pools, tight = set(first.pools), not first.final and self._is_tight(first.pools)
        # Pools that are far from their limits share a round, since each round reads all the nodes.
        for number in () if tight else waiting[1:]:
            if len(pools) >= FEW_POOLS:
                break
            if (choice := self._choice(number)).final != first.final or choice.pools <= pools:
                continue
            more = pools | choice.pools
            ample = first.final or not self._is_tight(choice.pools)
            if ample and len(more) <= FEW_POOLS and self._suits(waiting[0], first, more):
                pools = more
        if not first.final:
            waiting = np.flatnonzero(self._waiting & self._untried[:, list(pools)].any(axis=1)).tolist()
        room = self._stretch * self._table.total[list(pools)].sum(axis=0) if tight else None
        return Step(tuple(sorted(pools)), self._take(waiting, pools, first.final, room), first.final, tight)

    def record(self, step: Step, refused: set[str], deferred: set[str], *, bought: bool) -> None:
        """Takes the outcome of the step, as the UIDs of the pods that it did not place."""
        self._choices.clear()
        again = deferred if step.final else deferred | refused
        for number, pods in step.pods.items():
            self._pods[number] = [pod for pod in pods if pod.uid in again] + self._pods[number][len(pods) :]
            self._waiting[number] = bool(self._pods[number])
            if any(pod.uid in refused for pod in pods):
                self._rule_out(number, step.pools)
            # A pod that no pool takes must not cost a step for each pool.
            self._width[number] = 2 * self._width[number] if all(pod.uid in refused for pod in pods) else _WIDTH
        # Pods that go to existing nodes use no limit up, so the next step can take more.
        self._stretch = 2 * self._stretch if step.tight and not bought and self._stretch < 1 << 20 else 1

    def _rule_out(self, number: int, pools: Pools) -> None:
        untried = self._untried[number]
        for pool in [pool for pool in pools if untried[pool]]:
            untried[pool] = False
            if not self._distinct[number]:
                untried &= ~self._table.no_better_than(pool)

    def _take(self, waiting: list[int], pools: set[int], final: bool, room: Floats | None) -> dict[int, list[Pod]]:
        """The first pods whose turn it is in those pools, and no more than the limits could ever hold."""
        taken: dict[int, list[Pod]] = {}
        for number in waiting:
            choice = self._choice(number)
            if choice.final != final or not self._suits(number, choice, pools):
                continue
            pods, size = self._pods[number], self._size[number]
            if room is not None:
                asked = size > 0
                if (most := (room[asked] / size[asked]).min(initial=np.inf)) < len(pods):
                    if fitting := pods[: max(int(most), 0 if taken else 1)]:
                        taken[number] = fitting
                    break
                room = room - size * len(pods)
            taken[number] = pods
        return taken

    def _suits(self, number: int, choice: _Choice, pools: set[int]) -> bool:
        """Whether those pools include the class's choice, and none that would let it skip a heavier one."""
        if choice.final or not choice.pools <= pools:
            return choice.pools <= pools
        weight, untried = self._table.weight, self._untried[number]
        heaviest = weight[min(choice.pools)]
        return not any(untried[pool] and weight[pool] < heaviest for pool in pools - choice.pools)

    def _is_tight(self, pools: frozenset[int]) -> bool:
        return any((MARGIN * self._demand[pool] > self._table.total[pool]).any() for pool in pools)

    def _choice(self, number: int) -> _Choice:
        if (key := (self._like[number], self._width[number], self._untried[number].tobytes())) not in self._choices:
            self._choices[key] = self._choose(number)
        return self._choices[key]

    def _choose(self, number: int) -> _Choice:
        table, shape, size = self._table, self._shapes[number], self._size[number]
        untried = np.flatnonzero(self._untried[number])
        if len(usable := untried[(size <= table.largest[untried]).all(axis=1)]):
            heaviest = usable[table.weight[usable] == table.weight[usable[0]]]
            pools = self._one_of_each_kind(number, heaviest.tolist())
            if self._kinds_of_weight[int(table.weight[usable[0]])] > _MANY_KINDS:
                pools = self._cheapest(number, np.array(pools))
            return _Choice(frozenset(pools + self._for_other_domains(number, pools, usable.tolist())), final=False)
        reach: Bits = self._index.reach(shape, soft=True)
        roomy = np.flatnonzero(reach & (size <= table.largest_at_all).all(axis=1)).tolist()
        pools = self._one_of_each_kind(number, roomy) + np.flatnonzero(reach)[: FEW_POOLS // 2].tolist()
        return _Choice(frozenset((*pools, *self._index.near_misses(shape, soft=True))), final=True)

    def _cheapest(self, number: int, pools: Ints) -> list[int]:
        """Pools that are near their limits fill in order of price. In one round, each limit would read every pool."""
        prices = self._table.prices(self._shapes[number])[pools]
        order = np.argsort(prices, kind="stable")
        tight = (MARGIN * self._demand[pools] > self._table.total[pools]).any(axis=1)
        if prices[order[0]] < np.inf:
            pools = pools[order[: self._width[number]]] if tight[order[0]] else pools[~tight]
        chosen: list[int] = pools.tolist()
        return chosen

    def _one_of_each_kind(self, number: int, pools: list[int]) -> list[int]:
        """Of equal pools, it takes the one that most pods may use, as those can then share nodes."""
        if self._distinct[number] or len(pools) < 2:
            return pools
        table, listed = self._table, np.array(pools)
        listed = listed[np.lexsort((-self._demand[listed].sum(axis=1), -table.weight[listed]))]
        chosen: list[int] = listed[np.unique(table.kind[listed], return_index=True)[1]].tolist()
        return chosen

    def _for_other_domains(self, number: int, chosen: list[int], usable: list[int]) -> list[int]:
        """Lighter pools that a topology rule may need, since they offer a domain that the chosen ones lack."""
        found = []
        if topology_keys := sorted(self._shapes[number].topology_keys - {keys.HOSTNAME}):
            others = sorted(self._one_of_each_kind(number, usable))
            for key in topology_keys:
                seen = set[int]().union(*(self._table.domains(pool, key) for pool in chosen))
                for pool in others:
                    if not (domains := self._table.domains(pool, key)) <= seen:
                        seen |= domains
                        found.append(pool)
        return found


def _what_chooses(shape: PodShape) -> Hashable:
    rules = shape.tolerations, shape.node_affinity, shape.preferred_nodes, shape.topology_keys
    return frozenset(shape.requests.items()), rules


def _tells_pools_apart(index: PoolIndex, shape: PodShape) -> bool:
    """Whether the pod may fare differently in two pools that it may use and that offer the same nodes."""
    alternatives = (clause for clause in shape.node_affinity if len(clause) > 1)
    named = {requirement.key for clause in alternatives for term in clause for requirement in term}
    return any(map(index.is_pools_own, named | shape.topology_keys))
