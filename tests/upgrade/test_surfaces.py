"""A program written against a release keeps working. What the release offers is found by running it."""

import json
import os
import shutil
import subprocess

import pytest
import yaml
from pydantic.alias_generators import to_camel

from tests.harness.system import ROOT
from tests.harness.tools import require
from tests.upgrade import surfaces
from tests.upgrade.compare import empty_lists, narrowings, shape
from tests.upgrade.live import live_reports, unsampled
from tests.upgrade.releases import TODAY

# These hold plain strings, or items whose keys `plan` shows.
MAY_BE_EMPTY = {
    "audit.target.existing",
    "audit.target.relaxed",
    "audit.target.unschedulable",
    "audit.target.warnings",
    "demo.faults",
    "explain waiting pod.relaxed",
}


def assert_kept(promised, found):
    assert not (lost := sorted(promised - found)), "no longer true:\n" + "\n".join(lost)


def assert_scene_is_full(promised):
    """An empty list, or a metric with no sample, would hold none of its keys or labels."""
    unseen = set(empty_lists(promised) + unsampled(promised)) - MAY_BE_EMPTY
    assert not unseen, f"the scene shows nothing of {', '.join(sorted(unseen))}"


def test_commands_and_flags(release):
    promised = surfaces.commands(release)
    assert {"`tidepack plan -o` takes json", "`tidepack pause ARGUMENT` defaults to all"} <= promised
    assert_kept(promised, surfaces.commands(TODAY))


def test_settings_and_their_defaults(release, tmp_path):
    promised = surfaces.settings(release)
    assert list(narrowings(promised, surfaces.settings(TODAY), "settings")) == []

    defaults = {to_camel(name): field["default"] for name, field in promised["properties"].items()}
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(defaults))
    env = os.environ | {"TIDEPACK_CONFIG": str(tmp_path / "settings.yaml")}
    TODAY.output("plan", "-f", ROOT / "config/pool.yaml", env=env)


def test_crd_fields(release):
    (promised, old_schemas), (found, schemas) = surfaces.definitions(release), surfaces.definitions(TODAY)
    assert list(narrowings(old_schemas, schemas, "crds")) == []
    assert_kept(promised, found)


def test_chart_values(release):
    schemas = [json.loads((build.chart / "values.schema.json").read_text()) for build in (release, TODAY)]
    # That chart took any key under `settings`, but one that is no setting then stopped every pod.
    old, new = (schema["properties"]["settings"] for schema in schemas)
    assert {to_camel(name) for name in surfaces.settings(release)["properties"]} <= new["properties"].keys()
    old["additionalProperties"] = False
    assert list(narrowings(*schemas, "values")) == []
    assert_kept(*(shape(yaml.safe_load((b.chart / "values.yaml").read_text()), "values") for b in (release, TODAY)))


def test_the_chart_renders_from_the_releases_values_alone(release, tmp_path):
    """`helm upgrade --reuse-values` gives today's templates none of today's defaults."""
    chart = shutil.copytree(TODAY.chart, tmp_path / "chart")
    shutil.copy(release.chart / "values.yaml", chart)
    command = [require("helm"), "template", "tidepack", chart, "--set", "settings.clusterName=test"]
    done = subprocess.run(command, env=os.environ | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_output_of_offline_commands(release, tmp_path):
    promised = surfaces.offline_reports(release, tmp_path)
    assert_scene_is_full(promised)
    assert_kept(promised, surfaces.offline_reports(TODAY, tmp_path))


@pytest.mark.timeout(900)
def test_the_reports_and_metrics_of_a_running_installation(release, tmp_path, aws):
    promised = live_reports(release, tmp_path / "release", aws)
    assert_scene_is_full(promised)
    assert_kept(promised, live_reports(TODAY, tmp_path / "today", aws, promised))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"properties": {"a": {}}}, {"properties": {"b": {}}}),
        ({"properties": {"a": {}}}, {"properties": {"a": {}}, "required": ["a"]}),
        ({"type": "string"}, {"type": "integer"}),
        ({"default": 1}, {"default": 2}),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}),
        ({"items": {"maximum": 9}}, {"items": {"maximum": 8}}),
        ({"anyOf": [{"type": "string"}, {"type": "integer"}]}, {"anyOf": [{"type": "string"}]}),
        ({}, {"additionalProperties": False}),
    ],
)
def test_a_narrower_schema_is_noticed(old, new):
    assert list(narrowings(old, new, "x")) and not list(narrowings(old, old, "x"))
