"""tests/outages/test_gangs.py goes through every write of the large gang, and of a request."""

import pytest

from tests.gangs.crashes import play
from tests.gangs.support import A, B, World, kueue_job
from tidepack.simulation.apiserver.storage import StatusError


def test_a_gang_ends_whole_whichever_write_is_its_workers_last():
    for step in range(1, play(2, 1, -1) + 1):
        assert play(2, 1, step) >= step


@pytest.mark.parametrize(("step", "wipe"), [(40, False), (110, True)])
def test_sixteen_pods_end_whole_when_the_worker_dies_half_way(step, wipe):
    assert play(16, 12, step, wipe=wipe) > step


def test_nodes_that_were_given_back_are_not_mixed_with_the_next_zones_after_redis_is_lost():
    def refuse_removals(call):
        if call.plural == "nodeclaims" and "removalReason" in str(call.body):
            raise StatusError(403, "not now")

    world = World(kueue_job(count=3), stock={A: 2})
    world.api.request_hooks.append(refuse_removals)
    world.until(lambda: world.running() == {A: 2, B: 3}, step=0.2)
    claims = [claim["spec"] for claim in world.claims.values()]
    twice = next(uid for spec in claims if A in str(spec["requirements"]) for uid in spec["pods"])
    later = [name for name, claim in world.claims.items() if twice in claim["spec"]["pods"]][-1]

    world.run.autoscaler.wipe_store()
    world.ec2.terminate(world.claims[later]["status"]["instanceID"])
    world.api["nodeclaims"].patch(later, {"metadata": {"finalizers": []}})
    world.api["nodeclaims"].delete(later)
    world.api.request_hooks.remove(refuse_removals)

    world.until(lambda: world.bound().total() == world.running().total() == 3)
    assert len(world.bound()) == 1
