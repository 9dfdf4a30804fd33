"""`tidepack migrate` between two static pools."""

import pytest

from benchmarks import workloads
from tests.migration.world import THEIR_POOLS, World


def test_the_pods_move_onto_our_replicas_and_none_is_launched_again_on_the_way_back():
    world = World([workloads.deployment("web", 2, "700m")], nodes=2)
    world.other.step = lambda *seen: None  # a static pool neither buys nodes nor removes empty ones
    world.api[THEIR_POOLS].patch("general", {"spec": {"replicas": 2, "limits": None}})
    world.api["nodepools"].patch("general", {"spec": {"replicas": 2}})
    world.until(lambda: world.pool.get("status", {}).get("nodes") == 2)

    assert world.migrate() == 0
    plan = world.report["plan"]
    assert (plan["launch"], plan["hourlyCostAfter"]) == ({}, pytest.approx(world.cost()))
    assert (world.on_other_side(), world.limits) == (0, {})

    assert world.migrate(back=True) == 0
    world.clock.run(30)
    assert (world.on_other_side(), world.cost(), len(world.cluster.ec2.machines)) == (2, 0, 2)
    assert world.harm() == []
