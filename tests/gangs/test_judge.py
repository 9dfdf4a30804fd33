"""The judge objects once a gang's safeguards are off."""

from tests.gangs.support import A, B, C, World, gpu_pool, kueue_job
from tidepack.simulation.judge import Invariant


def broken(world, seconds):
    world.run.clock.run(seconds)
    return {violation.invariant for violation in world.run.judge.violations}


def test_a_gang_whose_nodes_are_in_two_zones():
    world = World(kueue_job(count=2))
    world.until(lambda: len(world.ec2.running) == 2)
    assert world.running() == {A: 2}
    for name, zone in zip(list(world.claims), (B, C), strict=True):
        world.api["nodeclaims"].patch(name, {"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}})
    assert Invariant.GANG_SPLIT in broken(world, 30)


def test_a_running_gang_that_is_evicted_for_drift(monkeypatch):
    world = World(kueue_job(count=2)).settles(A, 2)
    monkeypatch.setattr("tidepack.state.gangs._may_be_member", lambda *_: False)
    world.cluster.apply(gpu_pool(labels={"release": "second"}))
    assert Invariant.GANG_DISRUPTED in broken(world, 120)
