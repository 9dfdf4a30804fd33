"""What must hold for any problem."""

import math
from functools import cache
from itertools import product
from operator import sub

import numpy as np
import pytest

from tests.planning.packing.problems import checked_cost, holds, random_problem
from tidepack.planning.arrays import covers, frontier, group_rows
from tidepack.planning.packing import filling, packer
from tidepack.planning.packing.packer import lower_bound, pack

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.timeout(60)]


def check(problem, **options):
    nodes, solver_failed = pack(problem, **options)
    assert not solver_failed
    cost = checked_cost(problem, nodes)
    assert 0 <= lower_bound(problem) <= cost * (1 + 1e-9)
    return cost


def optimum(problem):
    @cache
    def one_node(counts):
        items = [(item, count) for item, count in enumerate(counts) if count]
        return min((price for kind, price in enumerate(problem.price) if holds(problem, kind, items)), default=math.inf)

    @cache
    def best(left):
        parts = (part for part in product(*(range(count + 1) for count in left)) if any(part))
        return min((one_node(part) + best(tuple(map(sub, left, part))) for part in parts), default=0)

    return best(tuple(problem.count.tolist()))


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(("items", "most_each"), [(2, 3000), (14, 3), (30, 12)])
def test_every_packing_is_valid(seed, items, most_each):
    check(random_problem(seed, items, most_each), thorough=seed % 5 > 0)


@pytest.mark.parametrize("seed", range(12))
def test_shards_lose_no_pod(seed, monkeypatch):
    monkeypatch.setattr(packer, "_SHARD_ITEMS", 10)
    monkeypatch.setattr(packer, "_FAMILY_ITEMS", 4)
    check(random_problem(seed, 70, 6))


def test_one_rule_over_more_items_than_a_shard_holds():
    check(random_problem(3, 2000, 1, kinds=6, groups=1))


@pytest.mark.parametrize("seed", range(60))
def test_small_problems_are_solved_exactly(seed):
    problem = random_problem(seed, 4, 3)
    assert check(problem) == pytest.approx(optimum(problem))


@pytest.mark.parametrize("seed", range(60))
def test_the_bound_holds_without_the_exact_search(seed, monkeypatch):
    monkeypatch.setattr(packer, "solve_exactly", lambda problem: None)
    problem = random_problem(seed, 4, 3)
    check(problem)
    assert lower_bound(problem) <= optimum(problem) * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_sifting_out_what_cannot_fit_changes_no_result(seed, monkeypatch):
    problem = random_problem(seed, 40, 5)
    monkeypatch.setattr(filling, "_BATCH", 1)
    sifted = pack(problem, thorough=False)
    monkeypatch.setattr(filling, "_BATCH", 40)
    assert pack(problem, thorough=False) == sifted


@pytest.mark.parametrize("seed", range(4))
def test_one_input_gives_one_packing(seed):
    assert pack(random_problem(seed, 30, 12)) == pack(random_problem(seed, 30, 12))


@pytest.mark.parametrize("seed", range(5))
def test_the_array_routines_agree_with_their_definitions(seed):
    rng = np.random.default_rng(seed)
    room, price = rng.integers(0, 9, (300, 3)).astype(float), rng.integers(1, 40, 300).astype(float)
    contains = (room[:, None] <= room).all(axis=2)
    assert (covers(room, room) == contains).all()
    same = contains & contains.T
    beaten = contains & (price <= price[:, None]) & ~(same & (price == price[:, None]) & ~np.tri(300, k=-1, dtype=bool))
    kept = frontier(room, price)
    assert sorted(kept) == np.flatnonzero(~beaten.any(axis=1)).tolist()
    assert price[kept].tolist() == sorted(price[kept])
    first, number = group_rows(room)
    assert (first[number] == same.argmax(axis=1)).all()
