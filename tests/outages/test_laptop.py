"""A user with only a kubeconfig, on a real API server with the chart's RBAC, also while Redis is down."""

import json
import subprocess

import pytest

from benchmarks import workloads
from tests.deploy.test_chart import render
from tests.harness.process import Child, wait_for
from tests.harness.system import TIDEPACK, System
from tidepack.adapters.kube import responder
from tidepack.adapters.kube.client import Client
from tidepack.manifests.crds.queries import query_path

ROLES = {"watcher": ("watcher",), "rest": ("worker", "-Q", "control,pack,disrupt", "-c", "1"), "beat": ("beat",)}
RBAC = "ServiceAccount", "ClusterRole", "ClusterRoleBinding"


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    settings = {"surge": False}  # as in the chart, whose RBAC it has
    with System(tmp_path_factory.mktemp("laptop"), shared_aws, roles=ROLES, settings=settings) as system:
        system.api.apply([found for (kind, _), found in render().items() if kind in RBAC])
        for user in ("reader", "stranger"):
            system.api.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": user}})
        role = "--clusterrole=tidepack-tidepack-reader"
        system.plane.kubectl("create", "clusterrolebinding", "reader", role, "--serviceaccount=default:reader")
        account = system.plane.kubeconfig_for("tidepack", "tidepack-launch")
        program = ("env", f"TIDEPACK_KUBECONFIG={account}", *TIDEPACK)
        system.start("launch", "worker", "-Q", "launch", program=program)
        system.api.apply([workloads.pool(), workloads.node_class(), workloads.deployment("web", 1)])
        system.await_pods(1, 180)
        yield system


def command(system, user, *arguments):
    """It has no settings, so it cannot know where Redis is."""
    return [*TIDEPACK, *arguments, "--context=test", "--kubeconfig", str(system.plane.kubeconfig_for("default", user))]


def laptop(system, *arguments, user="reader"):
    return subprocess.run(command(system, user, *arguments), env={}, capture_output=True, text=True)


def ask(system, *arguments):
    done = laptop(system, *arguments, "-o", "json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_a_reader_gets_every_answer_and_leaves_nothing_behind(system):
    (pod,), (node,) = system.judge.pods(), system.judge.nodes()
    assert ask(system, "status", "-n", "tidepack")["hourlyCost"] == pytest.approx(system.judge.cost())
    arguments = "explain", "pod", pod["metadata"]["name"]
    assert laptop(system, *arguments).stdout == system.cli(*arguments).stdout != ""
    assert ask(system, "events", "--no-follow")["node"] == node
    assert [check for check in ask(system, "doctor")["checks"] if not check["ok"]] == []
    wait_for(lambda: ask(system, "savings")["total"]["cost"], 90, "the bill", 3)
    assert ask(system, "savings", "--since", "1s")["warnings"] == []  # so the node has what OpenCost reads
    assert ask(system, "history", "node", node)["entries"][0]["workloads"] == ["default/Deployment/web"]
    assert laptop(system, "explain", "pod", "missing").returncode == 2
    assert system.api.list(query_path()) == []


def test_a_stranger_gets_nothing_and_a_reader_can_neither_forge_an_answer_nor_pause(system):
    done = laptop(system, "history", user="stranger")
    assert (done.returncode, done.stdout) == (3, "") and "403" in done.stderr and "ClusterRole" in done.stderr
    assert "403" in laptop(system, "pause").stderr
    client = Client(str(system.plane.kubeconfig_for("default", "reader")))
    assert client.send("PATCH", f"{query_path('any')}/status", {}, "application/merge-patch+json").status == 403


def test_events_are_followed(system, tmp_path):
    log = tmp_path / "events.log"
    follower = Child(command(system, "reader", "events", "--all"), log, {})
    try:
        follower.wait_until(lambda: log.read_text().count("default/web-") == 1)
        system.api.apply(workloads.deployment("large", 1, "8"))
        follower.wait_until(lambda: log.read_text().count("default/large-") == 1)
        assert len(log.read_text().splitlines()) == 2
    finally:
        follower.kill()


def test_a_query_for_another_installation_is_left_alone_and_an_abandoned_one_is_deleted(system, monkeypatch):
    done = laptop(system, "status", "-n", "elsewhere")
    assert done.returncode == 3 and "no launch worker in namespace elsewhere" in done.stderr

    spec = {"command": "status", "installation": "elsewhere"}
    system.api.create(
        query_path(), {"apiVersion": "tidepack.dev/v1", "kind": "Query", "metadata": {"name": "q"}, "spec": spec}
    )
    monkeypatch.setattr(responder, "_ABANDONED_SECONDS", 0)
    client = Client(str(system.plane.kubeconfig_for("tidepack", "tidepack-launch")))
    tidy = responder.Responder(client, "nowhere", "test", responder.Answers(None, None, None))
    tidy.start()
    try:
        wait_for(lambda: not system.api.list(query_path()), 30, "its deletion")
    finally:
        tidy.stop()


def test_it_says_what_is_down(system):
    system.kill("watcher")
    wait_for(lambda: not ask(system, "status")["mirrorCurrent"], 60, "the mirror to go stale")
    assert ask(system, "history")["entries"]

    system.redis.stop()
    done = laptop(system, "status")
    assert done.returncode == 3 and done.stderr.startswith("error: Redis: ")
    assert [check["check"] for check in ask(system, "doctor")["checks"] if not check["ok"]] == ["Redis"]

    system.api.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queries.tidepack.dev")
    wait_for(lambda: "too old to be asked" in laptop(system, "status").stderr, 60, "the CRD to go")
