"""The faults of `tidepack demo --chaos`."""

import random
from collections.abc import Callable
from typing import NamedTuple

from tidepack.simulation.serving import Simulator
from tidepack_workers.demo.processes import Processes


class Fault(NamedTuple):
    after_fleet_calls: int  # it strikes in mid-work, however fast the machine is
    text: str
    strike: Callable[[], object]


def schedule(seed: int, processes: Processes, simulator: Simulator, *, own_redis: bool) -> list[Fault]:
    """One fault of the cloud and three of our own parts."""
    rng = random.Random(seed)

    def lose_replies() -> None:
        simulator.ask(lambda cluster: setattr(cluster.ec2, "lost_replies", 3))

    def launch_a_dud() -> None:
        simulator.ask(lambda cluster: setattr(cluster.kubelets, "duds", 1))

    cloud = [
        ("three fleet calls time out after being accepted", lose_replies),
        ("an instance never registers", launch_a_dud),
    ]
    parts: list[tuple[str, Callable[[], object]]] = [
        ("kill -9 of the launch worker", lambda: processes.kill("launch")),
        ("kill -9 of a pack worker", lambda: processes.kill("pack-1")),
        ("kill -9 of the watcher", lambda: processes.kill("watcher")),
        ("kill -9 of beat", lambda: processes.kill("beat")),
    ]
    if own_redis:
        parts.append(("Redis restarts with no data", lambda: processes.kill("redis", down_for=0.5)))
    return [Fault(0, *rng.choice(cloud)), *(Fault(1, *part) for part in rng.sample(parts, 3))]
