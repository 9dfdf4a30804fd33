"""What holds for every plan. The judge is the oracle, which shares no code with the planner."""

import functools
import itertools
import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.workloads import ZONE
from tests.planning.oracle import Cluster, amounts, key
from tests.planning.scenarios import scenario
from tests.planning.support import CAPACITY, POOL
from tests.planning.world import KINDS, World, disagreements, type_labels
from tidepack.model.requirements import Requirement, matches, term


@functools.cache
def worlds():
    return [World(drawn, drawn.plan()) for drawn in map(scenario, range(1000, 1300))]


def options(node):
    """The labels of each machine that the node may come as."""
    return [node["labels"] | type_labels(KINDS[kind]) for kind in (node["instanceType"], *node["alternatives"])]


def test_every_plan_can_be_scheduled_and_refuses_only_what_cannot():
    found = {seed: disagreements(world, Cluster([])) for seed, world in enumerate(worlds(), 1000)}
    assert {seed: disputes for seed, disputes in found.items() if disputes} == {}


def test_each_pod_is_placed_or_refused_exactly_once():
    for world in worlds():
        planned = [*(pod for pod, _ in world.placements), *world.refused]
        assert Counter(map(key, planned)) == Counter(map(key, world.pending.values()))


def test_every_alternative_is_on_offer_and_holds_the_pods():
    for world in worlds():
        offers = list(world.offers())
        for node in world.report["nodes"]:
            assert node["pods"]
            assert amounts(node["allocatable"]) == amounts(world.allocatable(KINDS[node["instanceType"]]))
            for labels in options(node):
                assert any(offer.items() <= labels.items() for offer in offers)
                volumes = [made for made in world.old if made["kind"] not in ("Node", "Pod")]
                cluster = Cluster(volumes + world.machine("new", labels))
                for pod in map(world.pending.get, node["pods"]):
                    assert cluster.lasting_objection(pod, cluster.nodes["new"]) is None
                    cluster.pods.append((pod, cluster.nodes["new"]))


def test_limits_and_min_values_hold_whichever_alternatives_come():
    for world in worlds():
        nodes = [options(node) for node in world.report["nodes"]]
        assert world.within_limits(nodes)
        assert all(len(node) >= world.min_values(node[0][POOL]) for node in nodes)


def test_the_cost_is_the_catalogs():
    for world in worlds():
        prices = [
            KINDS[n["instanceType"]].offering(n["labels"][ZONE], n["labels"][CAPACITY]).price
            for n in world.report["nodes"]
        ]
        assert world.report["hourlyCost"] == pytest.approx(sum(prices))


def test_the_order_of_the_input_does_not_matter():
    for seed, world in enumerate(worlds()[:150]):
        objects = world.scenario.objects
        assert world.scenario._replace(objects=random.Random(seed).sample(objects, len(objects))).plan() == world.report


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_the_hash_seed_does_not_matter(hash_seed):
    code = (
        "import json; from tests.planning.scenarios import scenario;"
        "print(json.dumps([scenario(seed).plan() for seed in range(1000, 1100)]))"
    )
    root, env = Path(__file__).parents[2], os.environ | {"PYTHONHASHSEED": hash_seed}
    output = subprocess.run([sys.executable, "-c", code], cwd=root, env=env, capture_output=True, check=True).stdout
    assert json.loads(output) == [world.report for world in worlds()[:100]]


VALUES = (None, "", "x", "-3", "-2", "-1", "0", "1", "2", "3", "4")
MEANINGS = {
    **{("In", listed): lambda v, listed=listed: v in listed for listed in (("1",), ("1", "2", "x"), ("", "3"))},
    **{("NotIn", listed): lambda v, listed=listed: v not in listed for listed in (("0", "1"), ("x", "2"), ("-1",))},
    ("Exists", ()): lambda v: v is not None,
    ("DoesNotExist", ()): lambda v: v is None,
    ("Gt", ("1",)): lambda v: v in ("2", "3", "4"),
    ("Gte", ("1",)): lambda v: v in ("1", "2", "3", "4"),
    ("Lt", ("0",)): lambda v: v in ("-3", "-2", "-1"),
    ("Lte", ("2",)): lambda v: v in ("-3", "-2", "-1", "0", "1", "2"),
}
REQUIREMENTS = {Requirement.of("key", *written): meaning for written, meaning in MEANINGS.items()}


def allowed(requirement):
    return {value for value in VALUES if requirement.allows(value)}


def test_an_intersection_allows_what_all_of_its_parts_do():
    for parts in itertools.product(REQUIREMENTS, repeat=3):
        a, b, c = parts
        expected = {value for value in VALUES if all(REQUIREMENTS[part](value) for part in parts)}
        assert allowed((a & b) & c) == expected
        assert {v for v in VALUES if matches(term(parts), {} if v is None else {"key": v})} == expected
        assert (a & b, (a & b) & c, a & a) == (b & a, a & (b & c), a)


def test_an_example_is_allowed_and_exists_whenever_a_label_could_have_one():
    for a, b in itertools.product(REQUIREMENTS, repeat=2):
        both, example = a & b, (a & b).example()
        possible = {value for value in allowed(both) - {None} if not value.startswith("-")}
        assert both.allows(example) if example is not None else not possible
