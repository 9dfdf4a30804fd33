"""The policy as a whole, in virtual time."""

import pytest

from benchmarks.workloads import deployment
from tests.simulation.support import job, played, simulation
from tidepack.simulation.scenario import Event
from tidepack.stages.settings import PipelineSettings


def evictions(made):
    return sum(pod.evicted is not None for pod in made.history.pods.values())


def running(made):
    return sum(machine.ended is None for machine in made.cluster.ec2.machines.values())


def test_a_dip_passes_without_a_restart_and_a_lasting_fall_is_followed():
    services = [deployment(f"web-{number}", 8, "400m") for number in range(3)]
    steps = [(400, 4), (460, 8), (600, 4)]
    events = [Event(at, scale=f"web-{number}", replicas=replicas) for at, replicas in steps for number in range(3)]
    made = simulation(services, events, 1500, settings=PipelineSettings(restart_price=0.005))
    made.clock.run(599)
    before = running(made)
    assert evictions(made) == 0
    made.run()
    assert running(made) < before
    assert 0 < evictions(made) <= 12
    assert made.judge.violations == []


def test_a_node_that_empties_does_not_wait_for_the_next_scan():
    events = [Event(100, scale="web", replicas=0)]
    made = played([deployment("web", 1, "1")], events, 125, settings=PipelineSettings(disruption_seconds=60))
    (machine,) = made.cluster.ec2.machines.values()
    assert machine.ended - made.clock.start < 115


@pytest.mark.parametrize(
    ("kind", "settings", "longer"),
    [("web", {}, True), ("web", {"batch_idle_seconds": 1}, False), ("job", {}, False)],
)
def test_only_a_pool_that_grows_steadily_gets_longer_windows(kind, settings, longer):
    def arrival(number):
        return deployment(f"web-{number}", 1, "1500m") if kind == "web" else job(f"job-{number}", "1500m")

    events = [Event(5 + 4 * number, apply=arrival(number)) for number in range(25)]
    made = played([], events, 130, settings=PipelineSettings(**settings))
    moments = {round(m.instance.launched - made.clock.start) for m in made.cluster.ec2.machines.values()}
    assert len([moment for moment in moments if moment < 40]) == 9
    assert (len([moment for moment in moments if moment > 60]) <= 5) == longer
