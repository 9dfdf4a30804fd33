"""A gang whose pods crash the planner."""

import pytest

from tests.gangs.support import A, World, gpu_pool, kueue_job
from tests.gangs.test_with_other_features import has_room, small_buffer
from tidepack.planning.planner import Planner


def poisoned(monkeypatch, crash, *objects):
    """Returns a world in which any plan for the gang `bad` crashes, and the times at which one did."""
    world, prepare, crashes = World(gpu_pool(), kueue_job("bad", 2), *objects), Planner.prepare, []

    def crashing(planner, snapshot, pods):
        if any(pod.name.startswith("bad") for pod in pods):
            crashes.append(world.run.clock.elapsed)
            crash(world)
        return prepare(planner, snapshot, pods)

    monkeypatch.setattr(Planner, "prepare", crashing)
    return world, crashes


def die(world):
    world.run.faults.on_crash()
    world.run.clock.halt()


def throw(_):
    raise ZeroDivisionError


def test_a_gang_that_kills_its_worker_is_set_aside_and_the_next_goes_on(monkeypatch):
    world, crashes = poisoned(monkeypatch, die)
    world.wait(2).cluster.apply(kueue_job(count=2))

    world.until(lambda: world.bound().total() == 2, 40).wait(10)

    assert len(crashes) == 2
    assert "Planning Kueue pod group default/bad crashed its worker" in world.events("NoNode")[0]
    # From now on one death is enough, and the wait doubles.
    assert world.until(lambda: any("waits 2 min" in said for said in world.events("NoNode")), 60) and len(crashes) == 3


@pytest.mark.parametrize("crash", [die, throw])
def test_it_stops_no_buffer_and_is_served_once_it_can_be_planned(monkeypatch, no_failed_plan, crash):
    world, crashes = poisoned(monkeypatch, crash, *small_buffer())

    world.until(lambda: has_room(world), 40).wait(11)

    assert len(crashes) == (2 if crash is die else 1)
    monkeypatch.undo()
    no_failed_plan.clear()
    world.cluster.apply(gpu_pool(weight=5))
    assert world.until(lambda: world.bound("bad") == {A: 2}, 30)
