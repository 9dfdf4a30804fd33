"""`tidepack simulate`, as a process."""

import json
import re

import pytest

from tests.cli.test_commands import tidepack
from tests.harness.browser import self_contained_page
from tests.harness.system import ROOT

EXAMPLE = ROOT / "config/scenario.yaml"
KEYS = {
    *("meanCost", "meanBound", "finalCost", "finalBound", "evictions", "podsCreated", "meanWaitSeconds"),
    *("p99WaitSeconds", "longestWaitSeconds", "lastBoundAt", "pendingAtEnd", "nodesLaunched", "costs", "nodes"),
    *("violations", "lowerBounds", "totalCost", "faults", "recorded", "warnings"),
    *("singleNodeShare", "mostRestartsPerOwnerHour", "writes", "mostWritesPerMinute"),
}


def simulate(*arguments, **env):
    done = tidepack("simulate", "-f", EXAMPLE, "-o", "json", *arguments, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.timeout(900)
def test_a_seed_gives_the_same_run_under_any_hash_seed():
    first = simulate("--faults", 1, PYTHONHASHSEED="1")
    assert first == simulate("--faults", 1, PYTHONHASHSEED="2")
    assert first.keys() == KEYS and first["faults"]["crashes"] and first["evictions"]
    assert first["meanBound"] < first["meanCost"] and len(first["costs"]) == len(first["lowerBounds"])
    assert first["nodes"] != simulate("--faults", 1, "--seed", 1)["nodes"]


def test_bad_input_is_one_line_and_exit_code_2(tmp_path):
    done = tidepack("simulate", "-f", "-", input="{seconds: 60, events: [{at: 5, restart: web}]}")
    assert done.returncode == 2
    assert done.stderr == "error: standard input: events[0] (at 5): there is no Deployment default/web at that time\n"
    done = tidepack("simulate", "-f", EXAMPLE, "--html", tmp_path / "missing/page.html")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "--html" in done.stderr


def test_the_page_draws_its_charts_without_a_network_and_keeps_text_as_text(tmp_path):
    pod = {"kind": "Pod", "metadata": {"name": "task"}, "spec": {"containers": [{"name": "main"}]}}
    markup = "<b id=markup>$title</b>"
    scenario = {
        "seconds": 60,
        "description": markup,
        "objects": [pod],
        "recorded": {"costs": [{"at": 0, "hourlyCost": 2}]},
    }
    page_file = tmp_path / "page.html"
    done = tidepack("simulate", "-f", "-", "--boot-seconds", 10, "--html", page_file, input=json.dumps(scenario))
    assert "Recorded mean cost" in done.stdout
    assert 11 <= float(re.search(r"longest +([\d.]+) s", done.stdout)[1]) < 15
    with self_contained_page(page_file) as page:
        page.locator(".scatterlayer .trace").nth(2).wait_for(state="attached")
        assert set(page.locator(".legendtext").all_text_contents()) == {
            "lower bound",
            "tidepack",
            "recorded",
            "on-demand node",
        }
        assert page.locator("p").first.inner_text() == markup
