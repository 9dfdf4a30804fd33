"""No decision compares two machines' clocks."""

import pytest

from tests.outages.stages.world import HOUR, MINUTE


@pytest.mark.parametrize("clock_error", [-11 * MINUTE, 3 * HOUR], ids=["slow", "fast"])
def test_a_repair_waits_ten_minutes_whatever_the_kubelets_clock_says(world, clock_error):
    world.deploy("web", 5)
    node = world.alive()[0]
    world.set_ready([node], False, clock_error=clock_error)
    world.run(10 * MINUTE - 1)
    assert (world.removals, world.terminations) == ([], [])
    world.run_until(lambda: node not in world.alive(), 20 * MINUTE)


def test_a_node_that_was_ready_in_between_gets_its_ten_minutes_again(world):
    world.deploy("web", 5)
    for ready, seconds in ((False, 8 * MINUTE), (True, MINUTE), (False, 8 * MINUTE)):
        world.set_ready(world.alive()[:1], ready, clock_error=-11 * MINUTE)
        world.run(seconds)
    assert (world.removals, world.terminations) == ([], [])
