"""The commands that ask a running tidepack, on a real Redis. A function call stands in for the API server.

tests/outages/test_laptop.py has the real one, with RBAC.
"""

import csv
import dataclasses
import json
import os
import subprocess
import sys
import time
import tomllib

import msgspec
import pytest

from benchmarks import workloads
from tests.harness.redis_server import RedisServer
from tests.harness.system import ROOT
from tests.harness.tools import require
from tidepack.adapters.kube import queries
from tidepack.adapters.kube.client import NotFoundError
from tidepack.adapters.redis.mirror import Mirror
from tidepack.manifests.core.pods import read_pod
from tidepack.manifests.crds.queries import QuerySpec
from tidepack.model.assignments import Confirmation
from tidepack.model.base import InputError, encode
from tidepack.model.history import RESOLUTIONS, BillPeriod, HistoryEntry, PoolUsage
from tidepack.model.records import RESTORED, Kind
from tidepack_workers import wiring
from tidepack_workers.answers import Installation, answer_spec
from tidepack_workers.cli import main
from tidepack_workers.cli.output import csv_name
from tidepack_workers.cli.times import time_range
from tidepack_workers.settings import Settings

HOSTILE = "=cmd|' /C calc'!A0 \x1b[2J[bold]"


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("queries")) as redis:
        made, now = Installation(Settings(redis_url=redis.url)), time.time()
        mirror = Mirror(made.store.keys)
        for namespace in ("default", "shop"):
            manifest = workloads.pod("web", nodeName="node-1")
            manifest["metadata"] |= {"namespace": namespace, "uid": namespace}
            mirror.set(Kind.POD, namespace, encode(read_pod(manifest)))
            bind = Confirmation(namespace, f"{namespace}/web", "node-1", None, "tidepack", now, 1)
            redis.client.xadd("tidepack:1:confirmations", {"json": msgspec.json.encode(bind)})
            fields = {"pod": f"{namespace}/old", "workloads": (f"{namespace}/Deployment/web",), "pool": "1e5"}
            made.store.history.record([HistoryEntry(namespace, now - 60, "Evicted", HOSTILE, 1, node="n", **fields)])
        mirror.set(Kind.NOTE, RESTORED, encode("yes"))
        mirror.flush(trusted_for=3600)
        period = BillPeriod(now - 3600, now, {"1e5": PoolUsage(2, 1, 4, restarts={"Drifted": 2})}, 1)
        made.store.history.extend_bill(None, dict.fromkeys(RESOLUTIONS, period))
        yield made


@pytest.fixture
def kubeconfig(tmp_path):
    contexts = {"plain": {}, "shop": {"namespace": "shop"}}
    config = {
        "current-context": "plain",
        "clusters": [{"name": name, "cluster": {"server": f"https://127.0.0.1:9/{name}"}} for name in contexts],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": n, "context": {"cluster": n, "user": "u", **more}} for n, more in contexts.items()],
    }
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    return str(path)


@pytest.fixture
def asked(installation, monkeypatch):
    """The server and the spec of each Query."""
    found = []

    def ask(client, spec):
        found.append((client._connected().configuration.host, spec))
        return answer_spec(installation, msgspec.json.decode(msgspec.json.encode(spec), type=QuerySpec), False)

    monkeypatch.setattr(queries, "ask", ask)
    return found


@pytest.fixture
def tidepack(monkeypatch, capsys, asked):
    def run(*arguments, **env):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:
            patch.setattr(os, "environ", dict(os.environ) | env)
            patch.setattr(sys, "argv", ["tidepack", *arguments])
            main()
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "command",
    [
        "explain pod web",
        "explain po/web -n shop -o json",
        "explain pod missing",
        "events --no-follow",
        "events --no-follow -n shop -o json",
        "history",
        "history deploy web -o csv",
        "history --since soon",
        "savings --since 2020-01-01",
        "savings --since 2020-01-01 -o json",
    ],
)
def test_a_kubeconfig_gives_what_redis_gives(tidepack, installation, kubeconfig, asked, command):
    direct = tidepack(*command.split(), TIDEPACK_REDIS_URL=installation.settings.redis_url.get_secret_value())
    assert asked == [] and (direct[1] if direct[0] == 0 else direct[2].startswith("error: "))
    assert tidepack(*command.split(), "--kubeconfig", kubeconfig) == direct and asked
    assert "\x1b" not in direct[1]


def test_flags_are_taken_as_kubectl_takes_them(tidepack, kubeconfig, asked):
    def pod(*arguments):
        env = {"TIDEPACK_KUBECONFIG": kubeconfig, "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
        return json.loads(tidepack(*arguments, "-o", "json", **env)[1])["pod"]

    assert pod("explain", "pod", "web") == "default/web"
    assert (
        pod("explain", "pod", "web", "--context", "shop") == pod("--context=shop", "explain", "pod/web") == "shop/web"
    )
    assert pod("explain", "pod", "web", "--context", "shop", "-n", "default") == "default/web"
    assert pod("-n", "shop", "explain", "pod", "web") == "shop/web"
    assert [host.rpartition("/")[2] for host, _ in asked] == ["plain", "shop", "shop", "shop", "plain"]
    assert {spec.installation for _, spec in asked} == {""}

    # A flag that names a cluster beats a Redis in the environment.
    tidepack("--kubeconfig", kubeconfig, "savings", "-n", "infra", TIDEPACK_REDIS_URL="redis://127.0.0.1:9")
    assert asked[-1][1] == QuerySpec("savings", {}, "infra")
    code, _, error = tidepack("status", "--kubeconfig", kubeconfig, "--context", "shpo")
    assert code == 2 and "there is no context 'shpo'; it has plain, shop" in error


def test_a_redis_at_the_default_address_still_serves_when_no_cluster_does(tidepack, installation, monkeypatch):
    def refuse(*_):
        raise NotFoundError("no Queries here")

    monkeypatch.setattr(queries, "ask", refuse)
    address = wiring.redis_address(installation.settings)
    monkeypatch.setattr(wiring, "redis_address", lambda _: address)
    assert "default/web" in tidepack("events", "--no-follow")[1]
    assert tidepack("events", "--no-follow", "--context", "any")[0] == 3
    monkeypatch.setattr(wiring, "redis_address", lambda _: dataclasses.replace(address, database=1))
    assert tidepack("status") == (3, "", "error: no Queries here\n")
    code, text, _ = tidepack("doctor", "-o", "json")
    assert code == 1 and [check["check"] for check in json.loads(text)["checks"]] == ["Launch workers"]


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (QuerySpec("forecast"), "`forecast`"),
        (QuerySpec("pause"), "`pause`"),
        (QuerySpec("history", {"byTeam": True}), "`byTeam`"),
        (QuerySpec("status", {"output": "yaml"}), "yaml"),
        (QuerySpec("events", {"after": "-"}), "not a place"),
    ],
)
def test_what_this_release_cannot_answer_is_refused_by_name(installation, spec, named):
    answer = json.loads(answer_spec(installation, spec, False))
    assert answer["outcome"]["exitCode"] == 2 and named in answer["error"] and answer["blocks"] == []


def test_a_newer_clusters_answer_is_printed_or_refused_whole(tidepack, monkeypatch):
    blocks = [{"kind": "chart", "text": "up \x1b[2J", "points": [1]}, {"kind": "data", "text": '{"new": 1}'}]
    answer = {"format": 1, "version": "9.0", "outcome": {"exitCode": 1, "more": 2}, "blocks": blocks, "extra": 3}
    monkeypatch.setattr(queries, "ask", lambda *_: json.dumps(answer))
    assert tidepack("status", "--context", "any") == (1, 'up \\x1b[2J\n{"new": 1}\n', "")
    answer["format"] = 2
    code, _, error = tidepack("status", "--context", "any")
    assert code == 3 and "upgrade this command" in error


def test_a_follower_waits_in_the_cluster_for_news(installation):
    spec = QuerySpec("events", {"after": installation.store.last_confirmation(), "follow": True})
    assert answer_spec(installation, spec, True) is None
    assert json.loads(answer_spec(installation, spec, False))["outcome"]["cursor"] == spec.arguments["after"]


def test_names_and_messages_stay_text_in_a_spreadsheet(tidepack, kubeconfig):
    def rows(*arguments):
        return list(csv.DictReader(tidepack(*arguments, "--kubeconfig", kubeconfig, "-o", "csv")[1].splitlines()))

    (entry,) = rows("history", "-n", "shop")
    assert (entry["pod"], entry["pool"]) == ("shop/old", "'1e5") and entry["message"].startswith("'=cmd")
    (bill,) = rows("savings")
    assert (bill["pool"], bill["cost"], bill["restarts"], bill["saved"]) == ("'1e5", "2.0", "2", "")
    assert all(csv_name(name) == f"'{name}" for name in ("007", "1-2", "1.10", "mar-1", "1-sept", "TRUE"))
    assert all(csv_name(name) == name for name in ("general", "m5", "marketing-1", "4xlarge", "ip-10-0-0-1"))


def test_a_history_that_is_cut_short_says_so(tidepack, kubeconfig):
    _, text, warning = tidepack("history", "--limit", "1", "--kubeconfig", kubeconfig, "-o", "json")
    assert json.loads(text)["truncated"] and len(json.loads(text)["entries"]) == 1 and "--limit" in warning


def test_since_takes_durations_and_times():
    now = 1_800_000_000
    ago = {"90m": 5400, "7d": 604800, "1d12h": 129600, "0.5d": 43200, " 24h ": 86400, "2027-01-15T09:00+02:00": 3600}
    assert {text: now - time_range(text, "", now)[0] for text in ago} == ago
    for since, until in (("24", ""), ("-1h", ""), ("Never", ""), ("1dx", ""), ("2099-01-01", ""), ("1h", "2h")):
        with pytest.raises(InputError, match="--since"):
            time_range(since, until, now)


def test_kubectl_runs_and_completes_the_plugin(tmp_path, kubeconfig):
    for name, target in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"].items():
        module, _, function = target.partition(":")
        (tmp_path / name).write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
        (tmp_path / name).chmod(0o755)

    def kubectl(*arguments):
        env = {"PATH": str(tmp_path), "HOME": str(tmp_path), "KUBECONFIG": kubeconfig}
        return subprocess.run([require("kubectl"), *arguments], env=env, capture_output=True, text=True).stdout

    assert kubectl("tidepack", "history", "-h").startswith("Usage: kubectl tidepack history")
    assert kubectl("__complete", "tidepack", "hi").split() == ["history", ":0"]
    assert kubectl("__complete", "tidepack", "history", "d").split() == ["deployment", ":0"]
    assert kubectl("__complete", "tidepack", "status", "--context", "").split() == ["plain", "shop", ":0"]
