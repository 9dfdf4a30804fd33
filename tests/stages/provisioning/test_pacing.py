"""The batcher's runs are spaced, and a hint that comes too early is kept."""

from itertools import pairwise

import pytest

from benchmarks.workloads import pod
from tests.stages.rig import Tampered
from tidepack.stages.provisioning import batch
from tidepack.stages.tasks import Task


@pytest.fixture
def rig(start):
    rig = start()
    rig.run(1)
    rig.paces_batcher = True
    return rig


def timed_runs(rig, monkeypatch, seconds=0):
    """Makes each run take that long, and returns the list to which it adds its start and its end."""
    runs, run, origin = [], batch._run, rig.clock.now

    def timed(context):
        started = rig.clock.now
        rig.clock.now += seconds
        runs.append((started - origin, rig.clock.now - origin))
        return run(context)

    monkeypatch.setattr(batch, "_run", timed)
    return runs


def test_a_stream_of_hints_makes_ten_runs_a_second(rig, monkeypatch):
    runs = timed_runs(rig, monkeypatch)
    for _ in range(64):
        rig.queue.send(Task.BATCH)
        rig.run(1 / 64)
        assert len(rig.queue.waiting) <= 2
    starts = [started for started, _ in runs]
    assert 9 <= len(starts) <= 11
    assert all(later - earlier > 0.099 for earlier, later in pairwise(starts))


@pytest.mark.parametrize(("seconds", "rest"), [(0.125, 0.375), (5, 0.75)])
def test_a_slow_run_rests_three_times_as_long_up_to_a_limit(rig, monkeypatch, seconds, rest):
    runs = timed_runs(rig, monkeypatch, seconds)
    rig.call(Task.BATCH)
    rig.queue.send(Task.BATCH)
    rig.run(1)
    (_, ended), (started, _) = runs
    assert rest <= started - ended < rest + 0.11


def test_a_pod_that_comes_during_the_rest_needs_no_sweep(rig):
    rig.call(Task.BATCH)
    rig.load(pod("web"))
    rig.run()
    assert rig.assignments() == {}
    rig.run(0.11)
    assert list(rig.assignments()) == ["web"]


def test_a_hint_that_finds_another_worker_batching_is_sent_again(rig):
    with rig.worker().lease(Task.BATCH) as held:
        rig.load(pod("web"))
        rig.run(1)
        assert (held, rig.assignments()) == (True, {})
    rig.run(0.11)
    assert list(rig.assignments()) == ["web"]


def test_it_never_sleeps_whether_it_runs_or_rests(rig, monkeypatch):
    runs = timed_runs(rig, monkeypatch, 0.5)
    rig.load(pod("web"))
    for _ in range(2):
        rig.call(Task.BATCH, clock=Tampered(rig.clock, "sleep", before=lambda: pytest.fail("the batcher slept")))
    assert len(runs) == 1
