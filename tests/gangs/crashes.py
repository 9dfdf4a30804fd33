"""Kills the worker, or empties Redis, right after one chosen write while a gang changes its zone."""

from tests.gangs.support import A, B, World, consumers, kueue_job, request


def play(count, capacity, step, *, wipe=False, booked=False):
    """Returns how many writes to the cluster, the cloud and the store there were, from the gang's first plan on."""
    objects = request(count=count) if booked else [kueue_job(count=count)]
    world = World(*objects, stock={A: capacity}, timings={"boot_seconds": 2}, settings={"task_deadline_seconds": 2})
    faults, writes = world.run.faults, 0

    def after_effect():
        nonlocal writes
        writes += bool(writes or any(status.claims for status in world.gangs.values()))
        if writes == step:
            writes += 1
            if wipe:
                world.run.autoscaler.wipe_store()
            faults.on_crash()
            world.run.clock.halt()

    faults.after_effect = after_effect
    if booked:
        world.until(lambda: "Provisioned" in world.holds()).cluster.apply(consumers(count=count))
    world.settles(B, count)
    assert world.launched() == {A: capacity, B: count}
    return writes
