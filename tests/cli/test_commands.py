import os
import re
import subprocess

import pytest
import yaml
from pydantic.alias_generators import to_camel

from tests.harness.system import ROOT, TIDEPACK
from tidepack import __version__
from tidepack.model.base import InputError
from tidepack.model.requirements import matches
from tidepack.stages.settings import parse_selector
from tidepack_workers.cli.commands import app
from tidepack_workers.settings import Settings, load_settings


def tidepack(*arguments, input=None, **env):
    return subprocess.run(
        [*TIDEPACK, *map(str, arguments)], env=os.environ | env, input=input, capture_output=True, text=True
    )


def test_the_version_is_the_charts():
    assert tidepack("--version").stdout == f"tidepack {__version__}\n"
    assert yaml.safe_load((ROOT / "helm/tidepack/Chart.yaml").read_text())["appVersion"] == __version__


def test_help_imports_nothing_heavy():
    done = tidepack("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "--install-completion" in done.stdout
    assert not re.findall(r"\| +(numpy|celery|pydantic|boto3|kubernetes|redis)$", done.stderr, re.MULTILINE)


def test_every_module_imports_with_the_declared_dependencies_alone():
    files = [file.relative_to(ROOT / top) for top in ("pipeline", "workers") for file in (ROOT / top).rglob("*.py")]
    modules = [".".join(file.with_suffix("").parts) for file in files if not file.name.startswith("__")]
    modules += ["kombu.transport.redis", "importlib.util"]
    code = f"import {', '.join(modules)}; print(importlib.util.find_spec('moto'))"
    done = subprocess.run([TIDEPACK[0], "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("None\n", "")


def test_the_examples_plan():
    done = tidepack(
        "--config",
        ROOT / "config/settings.yaml",
        "plan",
        "-f",
        ROOT / "config/pool.yaml",
        ROOT / "config/workload.yaml",
    )
    assert done.returncode == 0 and "30 pods on" in done.stdout, done.stderr


def test_the_docs_list_every_setting_with_its_default_and_every_command():
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE))
    for name, field in Settings.model_fields.items():
        assert to_camel(name) in rows
        if isinstance(field.default, int | float):
            assert rows[to_camel(name)] == str(field.default).lower(), name
    docs = "".join(path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    assert [c.callback.__name__ for c in app.registered_commands if f"tidepack {c.callback.__name__}" not in docs] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchMaxPod: 5", "batchMaxPod: unknown setting; did you mean batchMaxPods?"),
        ("batchMaxPods: 0", "batchMaxPods: Input should be greater than or equal to 1"),
        ("limits: {cpu: lots}", "limits.cpu: 'lots' is not a quantity"),
        ("podSelector: 'a in b'", "is not a label selector"),
        ("redisUrl: 'http://:hunter2@host'", "redisUrl: it must start with redis://"),
    ],
)
def test_a_bad_setting_is_named_and_its_secret_is_not(tmp_path, monkeypatch, text, message):
    (path := tmp_path / "settings.yaml").write_text(text)
    monkeypatch.setenv("TIDEPACK_CONFIG", str(path))
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load_settings()
    assert str(caught.value).startswith(str(path)) and "hunter2" not in str(caught.value)


def test_a_variable_beats_the_file(tmp_path, monkeypatch):
    (path := tmp_path / "settings.yaml").write_text("batchMaxPods: 5\ndryRun: true")
    monkeypatch.setenv("TIDEPACK_CONFIG", str(path))
    monkeypatch.setenv("TIDEPACK_BATCH_MAX_PODS", "7")
    settings = load_settings()
    assert (settings.batch_max_pods, settings.dry_run) == (7, True)
    assert "eks.amazonaws.com/nodegroup" in settings.similar_ignored_labels


def test_selectors_read_as_kubectls_do():
    selector = parse_selector("team=web, tier!=batch,zone in (a, b),!legacy,owner")
    labels = {"team": "web", "zone": "b", "owner": "x"}
    assert matches(selector, labels)
    assert not any(matches(selector, labels | wrong) for wrong in ({"tier": "batch"}, {"zone": "c"}, {"legacy": ""}))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("status",), 3, "Redis:"),
        (("events",), 3, "Redis:"),
        (("explain", "service", "x"), 2, "say what to explain"),
        (("flower",), 2, "always needs a login"),
        (("worker", "--queues", "pak"), 2, "there is no queue 'pak'"),
        (("worker",), 2, "clusterName"),
        (("pause",), 2, "kubeconfig"),
        (("watcher",), 2, "kubeconfig"),
    ],
)
def test_failures_are_one_line(arguments, code, message):
    done = tidepack(*arguments, TIDEPACK_REDIS_URL="redis://127.0.0.1:9", TIDEPACK_METRICS_PORT="0")
    assert done.returncode == code and message in done.stderr and len(done.stderr.splitlines()) == 1, done.stderr
