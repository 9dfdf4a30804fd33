"""The whole pipeline under a commitment, and the invariant that no move raises the bill."""

from dataclasses import replace

import pytest

from benchmarks.workloads import deployment
from tests.planning.prepaid import instances
from tests.simulation.support import played
from tidepack.planning.capacity.coverage import Coverage
from tidepack.simulation.judge import Invariant
from tidepack.simulation.scenario import Event
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState


@pytest.fixture
def scaled_in(monkeypatch):
    """One pod is left on a covered node, and a smaller node has a lower list price."""
    snapshot = ClusterState.snapshot
    paid = [instances("m5.xlarge", 1)]
    monkeypatch.setattr(ClusterState, "snapshot", lambda *a, **k: replace(snapshot(*a, **k), commitments=paid))
    settings = PipelineSettings(restart_price=0, min_node_age_seconds=0)
    return lambda: played([deployment("web", 3, "1")], [Event(60, scale="web", replicas=1)], 240, settings=settings)


def test_a_covered_node_stays(scaled_in):
    run = scaled_in()
    assert run.judge.violations == []
    assert [machine.instance.instance_type for machine in run.cluster.ec2.machines.values()] == ["m5.xlarge"]


def test_the_judge_sees_a_move_that_ignores_the_commitment(scaled_in, monkeypatch):
    build = Coverage.__init__
    monkeypatch.setattr(Coverage, "__init__", lambda self, commitments, *more: build(self, (), *more))
    assert [violation.invariant for violation in scaled_in().judge.violations] == [Invariant.MOVE_RAISED_BILL]
