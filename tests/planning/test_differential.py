"""Random plans and moves, judged by the real kube-scheduler and controllers.

DIFFERENTIAL_SEEDS is how many seeds to run, and DIFFERENTIAL_FIRST is the first of them.
"""

import itertools
import os

import pytest

from tests.harness.control_plane import ControlPlane
from tests.planning.oracle import Cluster
from tests.planning.scenarios import scenario
from tests.planning.scheduler import RealCluster, Scheduler
from tests.planning.world import World, disagreements
from tidepack.model.pods import HostPort
from tidepack.model.taints import Toleration
from tidepack.planning.scheduling.topology import Topology

SEEDS = int(os.environ.get("DIFFERENTIAL_SEEDS", "25"))
FIRST = int(os.environ.get("DIFFERENTIAL_FIRST", "0"))
_tags = (f"run{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controllers=False) as plane, Scheduler(plane) as judge:
        yield judge


def world(seed):
    drawn = scenario(seed, next(_tags))
    return World(drawn, drawn.plan())


@pytest.mark.timeout(120 + 10 * SEEDS)
def test_the_scheduler_accepts_each_planned_pod_and_no_refused_one(scheduler):
    disputed, accepted, refused, moves = {}, 0, 0, 0
    for seed in range(FIRST, FIRST + SEEDS):
        made = world(seed)
        try:
            if found := disagreements(made, RealCluster(scheduler)):
                disputed[seed] = found
        except AssertionError as error:  # the oracle and the control plane differ
            disputed[seed] = [str(error)]
        moves += bool(made.removed)
        accepted, refused = accepted + len(made.placements), refused + len(made.refused)
    counts = f"{accepted} planned pods, {refused} refused pods, {moves} moves, {len(disputed)} disagreements"
    print(f"{SEEDS} seeds from {FIRST}, {counts}", *disputed.items(), sep="\n")
    assert disputed == {}
    assert min(accepted, refused, moves) > 0


@pytest.mark.parametrize(
    ("owner", "method", "broken", "complaint"),
    [
        (Topology, "ceilings", lambda _, pod_class, counted: [99] * len(pod_class.rules.spreads), ": spread"),
        (HostPort, "clashes", lambda *_: False, ": host ports"),
        (Toleration, "tolerates", lambda *_: False, "was refused, but fits"),
    ],
    ids=["spread", "host ports", "tolerations"],
)
def test_it_fails_when_a_rule_is_taken_out(scheduler, monkeypatch, owner, method, broken, complaint):
    monkeypatch.setattr(owner, method, broken)
    # The oracle only saves time here, by finding the first seed that is worth the scheduler's while.
    made = next(w for w in map(world, range(100)) if complaint in str(disagreements(w, Cluster([]))))
    assert complaint in str(disagreements(made, RealCluster(scheduler)))
