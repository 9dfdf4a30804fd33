"""Without the solver, plans are dearer but still valid, and they say so."""

from itertools import count

import highspy
import pytest

from benchmarks import workloads
from benchmarks.running import parse, plan_inventory
from tests.planning.packing.problems import checked_cost, random_problem
from tidepack.manifests.files.catalog import read_catalog
from tidepack.planning.packing import packer
from tidepack.planning.packing.packer import lower_bound, pack

pytestmark = pytest.mark.filterwarnings("error")


def break_solver(monkeypatch, after=0):
    calls, status = count(), highspy.Highs.getModelStatus

    def failing(highs):
        return status(highs) if next(calls) < after else highspy.HighsModelStatus.kSolveError

    monkeypatch.setattr(highspy.Highs, "getModelStatus", failing)


@pytest.mark.parametrize("seed", range(20))
def test_a_failure_at_any_point_leaves_a_valid_packing(seed, monkeypatch):
    monkeypatch.setattr(packer, "_SHARD_ITEMS", 20)
    monkeypatch.setattr(packer, "_FAMILY_ITEMS", 4)
    problem = random_problem(seed, 60, 8)
    break_solver(monkeypatch, after=seed % 3)
    nodes, failed = pack(problem)
    assert failed
    assert lower_bound(problem) <= checked_cost(problem, nodes) * (1 + 1e-9)


def test_the_plan_reports_it_and_keeps_a_true_bound(monkeypatch):
    inventory, catalog = parse(workloads.services(600)), read_catalog(None)
    sound = plan_inventory(inventory, catalog)
    break_solver(monkeypatch)
    greedy = plan_inventory(inventory, catalog)
    assert (sound.solver_failed, greedy.solver_failed) == (False, True)
    assert len({pod.uid for node in greedy.nodes for pod in node.pods}) == 600
    assert 0 < greedy.lower_bound <= sound.lower_bound <= greedy.cost <= 1.25 * sound.cost
