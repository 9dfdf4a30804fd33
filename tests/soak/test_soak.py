"""The first schedules of `make soak`, and those that have failed."""

import msgspec
import pytest

from tests.soak.__main__ import FOUND
from tests.soak.play import Problem, play
from tests.soak.schedules import Schedule, draw
from tests.soak.shrink import shrink
from tidepack.simulation.autoscaler.faults import NO_FAULTS
from tidepack.stages.tasks import Task


@pytest.mark.parametrize("source", [*range(24), *sorted(path.name for path in FOUND.glob("*.json"))])
def test_a_schedule(source):
    is_seed = isinstance(source, int)
    assert play(draw(source) if is_seed else msgspec.json.decode((FOUND / source).read_bytes(), type=Schedule)) is None


def test_a_cluster_that_never_empties_is_noticed(monkeypatch):
    monkeypatch.setattr(Task.DISRUPT, "stage", lambda context: "")
    monkeypatch.setattr("tests.soak.play.PATIENCE", 600)
    assert play(draw(1)).name == "InstanceLeft"


def test_shrinking_keeps_only_what_the_problem_needs():
    schedule = draw(0)
    event, manifest = schedule.scenario.events[2], schedule.scenario.objects[3]

    def fails_with_both(found):
        return Problem("Both", "") if event in found.scenario.events and manifest in found.scenario.objects else None

    short = shrink(schedule, "Both", play=fails_with_both)
    assert (short.scenario.events, short.scenario.objects, short.rates) == ((event,), (manifest,), NO_FAULTS)
    assert msgspec.json.decode(msgspec.json.encode(short), type=Schedule) == short
