import json
import os
import subprocess
import sys

import pytest
import yaml

from benchmarks.workloads import deployment, node_class, pod, pool
from tests.manifests.files.test_catalog import CLEAN

COMMAND = [sys.executable, "-c", "from tidepack_workers.cli import main; main()", "plan"]


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "types.csv").write_text(CLEAN)
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH")}

    def plan(objects, *flags):
        text = yaml.safe_dump_all(objects)
        return subprocess.run(
            [*COMMAND, *flags], input=text, text=True, capture_output=True, cwd=tmp_path, env=environment
        )

    return plan


SHOP = [pool(), node_class(), deployment("web", 4, "900m", "1Gi")]
FLAGS = ("-f", "-", "--catalog", "types.csv")


def test_the_table(plan):
    result = plan(SHOP, *FLAGS)
    heading, _, row, _, summary = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (0, "")
    assert heading.split() == ["pool", "type", "capacity", "nodes", "pods", "cpu", "memory", "$/h", "$/month"]
    assert row.split() == ["general", "m5.large", "on-demand", "2", "4", "93%", "30%", "0.192", "140"]
    assert summary.startswith("4 pods on 2 new nodes: $0.1920/h ($140/month), ")


def test_the_json_is_printed_also_when_a_pod_is_refused(plan):
    result = plan([*SHOP, pod("big", "64")], *FLAGS, "-o", "json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["format"], report["hourlyCost"], report["sampleCatalog"]) == (1, 1, 0.192, False)
    assert sorted(name for node in report["nodes"] for name in node["pods"]) == [f"default/web-{n}" for n in range(4)]
    assert [entry["pod"] for entry in report["unschedulable"]] == ["default/big"]


def test_the_defaults_are_stated(plan):
    result = plan([pod("p")], "-f", "-")
    assert result.returncode == 0
    assert "built-in sample catalog" in result.stderr
    assert "No NodePool given" in result.stderr


@pytest.mark.parametrize(
    ("objects", "flags", "message"),
    [
        ([], (), "name the manifests with -f FILE, -f FOLDER or -f -"),
        ([], FLAGS, "standard input: it holds no Kubernetes object"),
        ([], ("-f", "gone.yaml"), "gone.yaml: No such file or directory"),
        (SHOP, ("-f", "-", "--catalog", "."), ".: Is a directory"),
        ([pod("a\nb") | {"spec": {}}], FLAGS, "standard input: Pod default/a\\nb: spec.containers is missing"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(plan, objects, flags, message):
    result = plan(objects, *flags)
    assert (result.returncode, result.stdout, result.stderr) == (2, "", f"error: {message}\n")


def test_users_text_stays_text(plan):
    result = plan([pod("[/red]\x1b[2J", "64", "512m")], *FLAGS)
    for stream in (result.stdout, result.stderr):
        assert "[/red]\\x1b[2J" in stream
        assert "\x1b" not in stream


def test_a_flood_of_warnings_is_cut_short(plan):
    result = plan([pool(), node_class(), *(pod(f"p{n}", memory="512m") for n in range(100))], *FLAGS)
    assert result.stderr.splitlines()[30:] == ["warning: … and 70 more; -o json lists them all."]
