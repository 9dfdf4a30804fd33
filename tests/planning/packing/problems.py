"""Random packing problems, and a judge of packings that uses plain integers only."""

import random
from collections import Counter

import numpy as np

from tidepack.planning.packing.problem import NO_CAP, NodeRules, Problem, RuleUsage


def random_problem(seed, items, most_each, *, kinds=None, groups=None):
    """Every item has a kind that holds it; nothing else is tame."""
    rng = random.Random(seed)
    kinds, resources, masks = kinds or rng.choice((1, 2, 6, 25)), rng.randint(1, 4), rng.choice((1, 1, 3, 15))
    groups = rng.choice((0, 1, 4, 12)) if groups is None else groups
    tops = [rng.choice((4, 110, 64_000, 1 << 44)) for _ in range(resources)]
    room = [[rng.randint(1, top) * (rng.random() > 0.15) for top in tops] for _ in range(kinds)]
    allowed = [[rng.random() < 0.5 for _ in range(kinds)] for _ in range(masks)]
    mask, size, rule_usage = [rng.randrange(masks) for _ in range(items)], [], []
    parts = rng.choice(((1,), (0.3,), (0.05,), (1e-6, 0.02, 0.3, 1)))
    for item in range(items):
        home, part = rng.randrange(kinds), rng.choice(parts)
        allowed[mask[item]][home] = True
        size.append([round(amount * part * rng.random()) * (rng.random() > 0.1) for amount in room[home]])
        rule_usage.append(
            {rng.randrange(groups): _share(rng) for _ in range(rng.choice((0, 0, 1, 1, 3)) * bool(groups))}
        )
    price = sorted(10 ** rng.uniform(-2.5, rng.choice((-1, 2))) for _ in range(kinds))
    count = [rng.randint(1, most_each) for _ in range(items)]
    return Problem(
        np.array(size, float),
        np.array(count),
        np.array(mask),
        NodeRules.of(rule_usage),
        np.array(allowed),
        np.array(room, float),
        np.array(price),
    )


def _share(rng):
    """An owner that is a member, one that is not, a member that owns nothing, or several colocated members."""
    cap = rng.choice((1, 1, 2, 5))
    return rng.choice(
        (RuleUsage(1, cap), RuleUsage(1, cap), RuleUsage(0, cap - 1), RuleUsage(1), RuleUsage(2, cap + 1))
    )


def holds(problem, kind, items):
    """`items` are pairs of item and count."""
    rules, totals, caps = problem.rules, Counter(), {}
    for item, count in items:
        for group, uses, cap in zip(rules.group[item], rules.uses[item], rules.cap[item], strict=True):
            totals[group] += int(uses) * count
            caps[group] = min(caps.get(group, NO_CAP), cap)
    return (
        all(problem.allowed[problem.mask[item], kind] for item, _ in items)
        and all(totals[group] <= cap for group, cap in caps.items())
        and all(
            sum(int(problem.size[item, resource]) * count for item, count in items) <= int(room)
            for resource, room in enumerate(problem.room[kind])
        )
    )


def checked_cost(problem, nodes):
    packed = Counter()
    for node in nodes:
        assert node.items
        assert node.copies > 0
        assert all(count > 0 for _, count in node.items)
        assert holds(problem, node.kind, node.items)
        assert not any(holds(problem, kind, node.items) for kind in range(node.kind)), "a cheaper kind holds it"
        packed.update({item: count * node.copies for item, count in node.items})
    assert packed == dict(enumerate(problem.count.tolist()))
    return sum(problem.price[node.kind] * node.copies for node in nodes)
