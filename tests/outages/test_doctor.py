"""`doctor --launch` from a laptop, on the sandbox's account and a real control plane with the chart's RBAC."""

import json
import signal
import subprocess

import pytest

from benchmarks import workloads
from tests.deploy.test_chart import render
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.harness.system import ROOT, TIDEPACK, System
from tests.outages.test_laptop import RBAC, ROLES
from tests.sandbox.account import OpenAccount
from tidepack.adapters.kube import responder
from tidepack.adapters.kube.client import Client

OURS = "/apis/tidepack.dev/v1"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    directory, settings = tmp_path_factory.mktemp("doctor"), {"surge": False}  # as in the chart, whose RBAC it has
    with OpenAccount() as aws, System(directory, aws, roles=ROLES, settings=settings) as system:
        system.api.apply([found for (kind, _), found in render().items() if kind in RBAC])
        system.api.create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "operator"}})
        system.plane.kubectl("apply", "-f", str(ROOT / "config/doctor-role.yaml"))
        for role in ("tidepack-tidepack-reader", "tidepack-doctor"):
            binding = f"--clusterrole={role}", "--serviceaccount=default:operator"
            system.plane.kubectl("create", "clusterrolebinding", role, *binding)
        system.plane.kubectl("label", "namespace", "tidepack", "pod-security.kubernetes.io/enforce=restricted")
        account = system.plane.kubeconfig_for("tidepack", "tidepack-launch")
        system.start("launch", "worker", "-Q", "launch", program=("env", f"TIDEPACK_KUBECONFIG={account}", *TIDEPACK))
        system.api.apply([workloads.pool(), workloads.node_class()])
        wait_for(lambda: system.api.get(f"{OURS}/nodepools/general").get("status"), 180, "the pool's status")
        yield system
        assert not aws.mistakes


def start(system, *arguments):
    """It has no settings and no AWS login."""
    kubeconfig = system.plane.kubeconfig_for("default", "operator")
    command = [*TIDEPACK, "doctor", "--launch", "--yes", "-o", "json", "--kubeconfig", str(kubeconfig), *arguments]
    return subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True)


def failures(process, code):
    checks = json.loads(process.communicate()[0])["checks"]
    assert process.returncode == code, checks
    return {found["check"]: found for found in checks if not found["ok"]}


def left(system):
    objects = [found for kind in ("nodepools", "nodeclaims", "queries") for found in system.api.list(f"{OURS}/{kind}")]
    objects += system.api.list("/api/v1/pods") + system.api.list("/api/v1/nodes")
    return [o["metadata"]["name"] for o in objects if o["metadata"]["name"] != "general"] + system.aws.instances(
        "running"
    )


def test_it_passes(system):
    assert failures(start(system), 0) == {}
    assert len(system.aws.instances("terminated")) == 1 and left(system) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_after_a_signal(system, monkeypatch, number):
    monkeypatch.setattr(system.kubelets, "behaviour", lambda _: Boot(never_ready=True))
    process = start(system)
    wait_for(lambda: system.api.list("/api/v1/nodes") or process.poll() is not None, 90, "the node")
    process.send_signal(number)
    if number == signal.SIGINT:
        assert failures(process, 130) == {} and left(system) == []
        return
    process.communicate()
    monkeypatch.setattr(responder, "_ABANDONED_SECONDS", -1)  # for this one, which stands for three minutes later
    client = Client(str(system.plane.kubeconfig_for("tidepack", "tidepack-launch")))
    worker = responder.Responder(client, "nowhere", "test", responder.Answers(None, None, None))
    worker.start()
    try:
        wait_for(lambda: not left(system), 90, "the garbage collector")
    finally:
        worker.stop()


def test_a_missing_access_entry(system, monkeypatch):
    monkeypatch.setattr(system.aws.joining, "access_entries", {})
    found = failures(start(system, "--timeout", "15"), 1)
    assert list(found) == ["Register"] and "has no access entry" in found["Register"]["detail"]
    assert left(system) == []


def test_a_wrong_image(system, monkeypatch):
    monkeypatch.setattr(system.aws, "fault", "image")
    system.api.patch(f"{OURS}/ec2nodeclasses/default", {"spec": {"tags": {"new": "launch template"}}})
    found = failures(start(system, "--timeout", "15"), 1)
    assert list(found) == ["Register"] and "the image is Bottlerocket" in found["Register"]["detail"]
    assert found["Register"]["console"] and left(system) == []


def test_a_full_subnet(system, monkeypatch):
    monkeypatch.setattr(system.aws, "fault", "subnets")
    assert "every subnet is full" in failures(start(system), 1)["Node class default"]["detail"]
