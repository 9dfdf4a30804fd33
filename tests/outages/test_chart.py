"""The chart's pods under the real controllers, when a zone is lost or a hook cannot run. No container runs here."""

import time
from datetime import UTC, datetime

import pytest
import yaml

from tests.deploy.test_chart import CHART, helm
from tests.harness.control_plane import ControlPlane
from tests.harness.process import wait_for
from tests.simulation.support import node

pytestmark = pytest.mark.timeout(900)
PODS = "/api/v1/namespaces/tidepack/pods"


def report_ready(api, name):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
    api.patch(f"/api/v1/nodes/{name}/status", {"status": {"conditions": [ready]}})


def test_every_role_gets_a_pod_in_another_zone_when_that_of_redis_is_lost(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane:
        api, alive = plane.api, {"a", "b"}
        api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tidepack"}})
        for name in alive:
            api.create("/api/v1/nodes", node(name, zone=f"us-east-1{name}", labels={"kubernetes.io/os": "linux"}))
        rendered = helm(
            "template",
            "tidepack",
            CHART,
            "-n",
            "tidepack",
            "--no-hooks",
            "--set",
            "settings.clusterName=a,profile=split",
        )
        api.apply(list(yaml.safe_load_all(rendered.stdout)))

        def roles_on_living_nodes():
            for name in alive:
                report_ready(api, name)
            pods = (pod for pod in api.list(PODS) if pod["spec"].get("nodeName") in alive)
            found = {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod["spec"]["nodeName"] for pod in pods}
            return len(found) == 8 and found

        alive.remove(wait_for(roles_on_living_nodes, 120, "all roles", 1)["redis"])
        lost = time.monotonic()
        wait_for(roles_on_living_nodes, 240, "all roles in the other zone", 1)
        print(f"Every role had a pod in the other zone after {time.monotonic() - lost:.0f} s.")


def test_an_uninstall_ends_though_its_hook_gets_no_node(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane:
        where = "--kubeconfig", plane.kubeconfig, "-n", "tidepack"
        values = "settings.clusterName=a,settings.deletionCosts=true,upgradeCrds=false,cleanup.deadlineSeconds=3"
        installed = helm("install", "tidepack", CHART, *where, "--create-namespace", "--set", values)
        assert installed.returncode == 0, installed.stderr

        assert "tidepack-uninstall" in helm("uninstall", "tidepack", *where).stderr
        assert "not found" in helm("status", "tidepack", *where).stderr
        roles = plane.api.list("/apis/rbac.authorization.k8s.io/v1/clusterroles")
        assert not [role for role in roles if "tidepack" in role["metadata"]["name"]]
