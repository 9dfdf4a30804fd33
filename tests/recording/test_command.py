"""`tidepack record` against a real API server and real controllers."""

import json
import signal
import subprocess
import sys

import pytest

from tests.harness.control_plane import ControlPlane
from tests.harness.process import Child, wait_for
from tests.recording.support import cpus, document, node, pod_spec, price, workload

APPS, PODS = "/apis/apps/v1/namespaces/shop", "/api/v1/namespaces/shop/pods"
RBAC = "rbac.authorization.k8s.io/v1"
READ = ["pods", "nodes", "deployments", "replicasets", "statefulsets", "daemonsets"]

# The command itself, but with a file that soon shows what it has seen.
SAVING_OFTEN = "from tidepack_workers.cli import main, record; record._SAVE_SECONDS = 0.5; main()"


def apply(plane, *documents):
    for found in documents:
        own = {field: value for field, value in found["metadata"].items() if field in ("name", "namespace", "labels")}
        plane.api.apply({field: value for field, value in found.items() if value} | {"metadata": own})


def reader(plane, name, *rules):
    """The kubeconfig of someone who has only these verbs on these resources."""
    rules = [{"apiGroups": ["", "apps"], "resources": resources, "verbs": verbs} for verbs, resources in rules]
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    apply(
        plane,
        document("v1", "ServiceAccount", name, {}),
        document(RBAC, "ClusterRole", name, {}, "") | {"rules": rules},
    )
    apply(plane, document(RBAC, "ClusterRoleBinding", name, {}, "") | binding)
    return plane.kubeconfig_for("default", name)


def command(kubeconfig, file):
    return [sys.executable, "-c", SAVING_OFTEN, "record", "--kubeconfig", kubeconfig, "-o", file]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


def test_a_recording_outlasts_the_api_server_and_ends_at_a_signal(plane, tmp_path):
    api, file = plane.api, tmp_path / "day.json"
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "250m"}}]}
    unsized = {"containers": [{"name": "main", "image": "canary:1", "env": [{"name": "KEY", "value": "canary"}]}]}
    apply(plane, document("v1", "Namespace", "shop", {}, ""), document("v1", "ServiceAccount", "default", {}, "shop"))
    apply(plane, document("v1", "LimitRange", "defaults", defaults, "shop"), node("a"))
    kinds = {"Deployment": 1, "StatefulSet": 1, "DaemonSet": None}
    unsized["tolerations"] = [{"operator": "Exists"}]
    apply(plane, *(workload(kind, kind.lower(), replicas, unsized, "shop") for kind, replicas in kinds.items()))
    wait_for(lambda: len(api.list(PODS)) == 3)

    recorder = Child(command(reader(plane, "recorder", (["list", "watch"], READ)), file), tmp_path / "log")
    try:
        recorder.wait_until(file.exists)
        api.patch(f"{APPS}/deployments/deployment", {"spec": {"replicas": 2}})
        job = {"template": {"spec": pod_spec(restartPolicy="Never")}}
        apply(plane, document("batch/v1", "Job", "report", job, "shop"))
        wait_for(lambda: len(api.list(PODS)) == 5)
        plane.restart_apiserver()
        template = {"spec": {"containers": [{"name": "main", "image": "canary:2"}]}}
        api.patch(f"{APPS}/statefulsets/statefulset", {"spec": {"template": template}}, "strategic")
        recorder.wait_until(lambda: len(json.loads(file.read_text()).get("events", ())) >= 3)
        recorder.process.send_signal(signal.SIGTERM)
        assert wait_for(lambda: recorder.process.poll() is not None)
    finally:
        recorder.kill()

    log, scenario = recorder.log.read_text(), json.loads(file.read_text())
    assert recorder.process.returncode == 0, log
    assert "You may not list and watch poddisruptionbudgets.policy" in log
    assert "nodepools" not in log, "their CRDs are not installed"
    assert f"1 node at ${price('m5.large'):.2f}/h" in log
    assert "with 3 events, and " in log.splitlines()[-1]
    assert "canary" not in file.read_text()
    templates = {found["kind"]: found["spec"]["template"] for found in scenario["objects"] if found["kind"] in kinds}
    assert {kind: cpus(template) for kind, template in templates.items()} == {kind: ["250m"] for kind in kinds}
    scale, run, rollout = scenario["events"]
    assert (scale["namespace"], scale["scale"], scale["replicas"]) == ("shop", "deployment", 2)
    assert (run["run"]["kind"], rollout["restart"]) == ("Job", "StatefulSet/statefulset")
    assert scenario["recorded"]["costs"] == [{"at": scenario["warmUpSeconds"], "hourlyCost": price("m5.large")}]


def test_a_missing_permission_is_named_at_once(plane, tmp_path):
    kubeconfig = reader(plane, "lister", (["list"], READ), (["watch"], READ[2:]))
    done = subprocess.run(command(kubeconfig, tmp_path / "day.json"), capture_output=True, text=True, timeout=300)
    assert done.returncode == 3
    assert done.stderr.startswith("error: a recording needs to list and watch pods, nodes in the whole cluster")
    assert not list(tmp_path.iterdir())
