"""The faults. Each is a generator: it sets up before a scale-up or scale-down, yields, and then strikes and ends."""

import os
import signal
import time
from contextlib import contextmanager, suppress

from tests.chaos import surroundings
from tests.harness.api import ApiError
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for

_TRIP_SECONDS = 15  # a wire on an effect that this phase does not have is taken down again


@contextmanager
def wire(system, name):
    path = system.directory / "wires" / name
    path.parent.mkdir(exist_ok=True)
    path.with_name(f"{name}.tripped").unlink(missing_ok=True)
    path.touch()
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _await_trip(path):
    """The id of the process that tripped it, which the system started."""
    note = path.with_name(f"{path.name}.tripped")
    with suppress(TimeoutError):
        return int(wait_for(lambda: note.exists() and note.read_text(), _TRIP_SECONDS))
    return None


def _mid_work(rng):
    time.sleep(rng.uniform(0.5, 4))


def kill(role, number=signal.SIGKILL):
    def fault(system, rng):
        yield
        _mid_work(rng)
        if number == signal.SIGKILL:
            system.restart(role)
        else:
            system.children[role].process.send_signal(number)

    return fault


def kill_after(effect):
    def fault(system, rng):
        with wire(system, f"kill-{effect}") as path:
            yield
            _await_trip(path)

    return fault


def freeze_after(effect):
    """Another worker carries on meanwhile, as it would in a Deployment of two."""

    def fault(system, rng):
        with wire(system, f"freeze-{effect}") as path:
            yield
            frozen = _await_trip(path)
        if frozen:
            system.start("stand-in", "worker", "--queues", "control,launch,pack")
            time.sleep(system.settings["taskDeadlineSeconds"] + 5)
            with suppress(ProcessLookupError):
                os.kill(frozen, signal.SIGCONT)
            time.sleep(1)
            system.kill("stand-in")

    return fault


def while_armed(name, seconds=6):
    def fault(system, rng):
        with wire(system, name):
            yield
            time.sleep(seconds)

    return fault


def two_leaders(system, rng):
    system.start("second-watcher", "watcher")
    with wire(system, "two-leaders"):
        yield
        time.sleep(6)
    system.kill("second-watcher")


def redis_restart(data):
    def fault(system, rng):
        old = system.redis.snapshot()
        yield
        _mid_work(rng)
        system.redis.restart({"all": system.redis.snapshot, "old": lambda: old, "no": lambda: None}[data]())

    return fault


def redis_out_of_memory(system, rng):
    yield
    _mid_work(rng)
    system.redis.client.config_set("maxmemory", 1)
    time.sleep(4)
    system.redis.client.config_set("maxmemory", 0)


def sentinel_failover(system, rng):
    yield
    _mid_work(rng)
    system.redis.fail_over()


def api_server_restart(system, rng):
    yield
    _mid_work(rng)
    system.plane.restart_apiserver()


def fleet_times_out(system, rng):
    system.aws.drop_next_reply(times=4)
    yield


def node_never_registers(system, rng):
    dud = len(system.aws.instances()) + rng.randrange(2)
    usual = system.kubelets.behaviour
    system.kubelets.behaviour = lambda instance: (
        Boot(never_registers=True) if instance.index == dud else usual(instance)
    )
    yield


def pods_deleted(system, rng):
    yield
    for _ in range(20):
        time.sleep(0.3)
        if pods := system.judge.pods():
            system.availability.will_delete(pod := rng.choice(pods))
            with suppress(ApiError):
                system.api.delete(f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}")


ANY_PHASE = {
    **{f"kill -9 of {role}": kill(role) for role in ("watcher", "launch", "pack", "beat")},
    "SIGTERM to launch": kill("launch", signal.SIGTERM),
    "kill -9 after patching a node": kill_after("patch_node"),
    "two watchers lead": two_leaders,
    "Redis out of memory": redis_out_of_memory,
    "tasks dropped, doubled and reordered": while_armed("mangle"),
    "429s and 410s": while_armed("api-errors"),
    "API server restart": api_server_restart,
    "pods deleted": pods_deleted,
}
REDIS_RESTARTS = {f"Redis restart with {data} data": redis_restart(data) for data in ("all", "old", "no")}
SCALE_UP = {
    **{f"kill -9 after {effect}": kill_after(effect) for effect in ("commit", "create_claim", "launch", "bind")},
    **{f"frozen after {effect}": freeze_after(effect) for effect in ("create_claim", "launch", "bind")},
    "EC2 times out after accepting": fleet_times_out,
    "a node never registers": node_never_registers,
    **surroundings.SCALE_UP,
}
DRIFT = surroundings.DRIFT | surroundings.LAUNCHING
SCALE_DOWN = {
    **{f"kill -9 after {effect}": kill_after(effect) for effect in ("evict", "terminate")},
    "frozen after evict": freeze_after("evict"),
}
FAILOVER, POISON = "Sentinel failover", "a batch that always crashes"
EVERY = ANY_PHASE | REDIS_RESTARTS | SCALE_UP | DRIFT | SCALE_DOWN | {FAILOVER: sentinel_failover}
