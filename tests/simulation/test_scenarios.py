"""The generated scenarios, and the command that compares two versions on them."""

import json
import shutil

import msgspec
import pytest

from benchmarks import workloads
from benchmarks.scenarios import report
from benchmarks.scenarios.__main__ import main
from benchmarks.scenarios.kinds import KINDS
from benchmarks.scenarios.runs import ROOT
from tidepack.simulation.reader import read_scenario
from tidepack.simulation.scenario import Scenario


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_seed_gives_one_scenario_that_the_reader_takes_without_a_warning(kind, tmp_path):
    (path := tmp_path / "scenario.json").write_bytes(msgspec.json.encode(kind(1)))
    assert kind(1) == kind(1) != kind(2)
    assert not read_scenario(str(path), []).warnings


def test_the_change_is_taken_seed_by_seed_for_the_figures_that_both_versions_have():
    ours = [{"meanCost": cost, "singleNodeShare": 0} for cost in (9, 19)]
    summary = report.summarize(ours, [{"meanCost": 10}, {"meanCost": 20}])
    assert summary["current"]["meanCost"] == {"mean": 14, "standardError": pytest.approx(5), "values": [9, 19]}
    assert summary["change"] == {"meanCost": {"mean": -1, "standardError": 0, "values": [-1, -1]}}


@pytest.mark.timeout(600)
def test_the_reference_runs_its_own_code_without_the_settings_and_only_once(tmp_path, capsys):
    for folder in ("pipeline", "workers"):
        shutil.copytree(ROOT / folder, tmp_path / "other" / folder)
    with (tmp_path / "other/workers/tidepack_workers/__init__.py").open("a") as source:
        source.write(f"\nopen({str(tmp_path / 'runs')!r}, 'a').write('ran')\n")
    scenario = Scenario(60, objects=(workloads.pool(), workloads.node_class(), workloads.pod("task")))
    (path := tmp_path / "one-pod.json").write_bytes(msgspec.json.encode(scenario))
    arguments = [path, "--seeds", 1, "--against", tmp_path / "other", "--cache", tmp_path / "cache"]
    arguments = [*map(str, arguments), "--set", "dryRun=true"]
    assert main([*arguments, "-o", "json"]) == 0
    sides = json.loads(capsys.readouterr().out)[str(path)]
    assert sides["current"]["meanCost"]["mean"] == 0 < sides["reference"]["meanCost"]["mean"]
    assert main(arguments) == 0 and "reference" in capsys.readouterr().out
    assert (tmp_path / "runs").read_text() == "ran"


def test_an_unknown_commit_is_one_line(capsys):
    assert main(["steady", "--against", "no-such-commit"]) == 2
    assert capsys.readouterr().err.startswith("error: --against: no-such-commit is no folder")
