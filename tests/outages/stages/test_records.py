"""What another release wrote into Redis cannot stop this one."""

import msgspec
import pytest

from tests.outages.stages.world import MINUTE, ON_REDIS
from tidepack.model.records import Kind

pytestmark = ON_REDIS
GARBAGE = b"\xc1 is no MessagePack"


def test_a_record_with_one_field_more_is_updated_and_keeps_the_field(world):
    world.run(5)
    world.deploy("web", 3, "500m", wait=False)
    world.run(0)
    uid, record = next(iter(world.records("ticket").items()))
    world.write_record("ticket", uid, record | {"added_later": 7})
    world.run_until(world.launched, MINUTE)
    updated = world.records("ticket")[uid]
    assert (updated["stage"], updated.get("added_later")) == ("placed", 7)
    world.run_until(lambda: world.serving("web") == 3, MINUTE)


def test_a_move_with_one_field_more_goes_on(world):
    world.deploy("web", 1)
    (node,) = world.alive()
    world.drift()
    world.run_until(lambda: len(world.launched()) == 2, MINUTE)
    for kind in ("move", "ticket", "verdict", "resolved"):
        for key, record in world.records(kind).items():
            world.write_record(kind, key, record | {"added_later": 7})
    world.run_until(lambda: node not in world.alive() and not world.records("move"), 5 * MINUTE)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_an_undecodable_record_of_each_kind_is_set_aside_and_counted(world, restart):
    world.deploy("web", 1)
    for kind in Kind:
        world.write_record(kind, "pool/unknown", GARBAGE if restart else msgspec.msgpack.encode(7.5))
    if restart:
        world.restart_workers()
    world.deploy("later", 1)
    assert world.metric("records_set_aside") >= len(Kind)
    assert [kind for kind in Kind if "pool/unknown" in world.record_keys(kind)] == []


@pytest.mark.parametrize(
    "kind", ["pod", "node", "claim", "pool", "nodeclass", "pdb", "ticket", "move", "catalog", "resolved", "note"]
)
def test_records_that_turn_undecodable_in_a_move_are_rebuilt_and_cost_no_pod(world, kind):
    world.deploy("web", 2, min_available=1)
    old = set(world.alive())
    world.drift()
    world.run_until(lambda: len(world.launched()) == 3, MINUTE)
    assert world.record_keys(kind)
    for key in world.record_keys(kind):
        world.write_record(kind, key, GARBAGE)
    world.run_until(lambda: not old & set(world.alive()) and world.serving("web") == 2, 30 * MINUTE)
    assert (world.fewest_serving["web"], world.killed()) == (1, [])
    assert len(world.launched()) <= 5


def test_an_undecodable_pause_still_pauses(world):
    world.deploy("web", 1)
    world.pause("disruption")
    world.drift()
    world.run(MINUTE)
    for key in world.record_keys("brakes"):
        world.write_record("brakes", key, GARBAGE)
    world.run(5 * MINUTE)
    assert (len(world.launched()), world.removals) == (1, [])
    world.resume()
    world.run_until(lambda: world.removals, 5 * MINUTE)
