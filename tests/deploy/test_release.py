"""The chart's whole life on a real API server. There is no kubelet, so each container runs as a local process."""

import json
import re
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import workloads
from tests.deploy.containers import Container
from tests.harness.foreign_crds import definition
from tests.harness.process import MOST_STRETCH, free_port, wait_for
from tests.harness.system import QUICK, ROOT, System
from tests.harness.tools import require

CHART, NAMESPACED = ROOT / "helm/tidepack", "/apis/apps/v1/namespaces/tidepack"
POOL_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodepools.tidepack.dev"
CLUSTER_ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
COSTS = {"controller.kubernetes.io/pod-deletion-cost", "tidepack.dev/deletion-cost"}
KARPENTER_CRD = definition("NodePool", "karpenter.sh/v1", "Cluster", status=False)


class Release:
    def __init__(self, system):
        self.system, self.containers = system, {}
        settings = QUICK | {"clusterName": "test", "interruptionQueue": system.aws.queue_name, "minNodeAgeSeconds": 0}
        settings |= {"restartPrice": 0}
        self.values = {
            "settings": settings | {"restartPrice": 0, "metricsPort": free_port(), "flowerPort": free_port()},
            "redis": {"port": free_port()},
            "profile": "split",
        }

    def helm(self, *arguments):
        command = [require("helm"), *map(str, arguments), "--namespace", "tidepack"]
        done = subprocess.run(
            command, env=self.system.env(), capture_output=True, text=True, timeout=120 * MOST_STRETCH
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def deploy(self, *later_hooks):
        (values := self.system.directory / "values.yaml").write_text(yaml.safe_dump(self.values))
        with ThreadPoolExecutor(1) as pool:
            installing = pool.submit(self.helm, "upgrade", "--install", "tidepack", CHART, "--values", values)
            for hook in ("crds", *later_hooks):
                self._run_hook(installing, hook)
            return installing.result()

    def uninstall(self):
        with ThreadPoolExecutor(1) as pool:
            uninstalling = pool.submit(self.helm, "uninstall", "tidepack")
            self._run_hook(uninstalling, "uninstall")
            uninstalling.result()

    def _run_hook(self, installing, name):
        api = self.system.api

        def hook_pods():
            assert not installing.done(), installing.result()
            return api.list(
                "/api/v1/namespaces/tidepack/pods",
                labelSelector=f"job-name=tidepack-{name}",
                fieldSelector="status.phase=Pending",
            )

        (pod,) = wait_for(hook_pods, 60, "the hook's pod")
        child = Container(self.system, name, pod["spec"]).child
        assert child.process.wait(60 * MOST_STRETCH) == 0, child.log.read_text()
        child.kill()
        api.patch(
            f"/api/v1/namespaces/tidepack/pods/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}}
        )

    def start(self):
        """Starts the roles that are not running yet."""
        for found in self.system.api.list(f"{NAMESPACED}/statefulsets") + self.system.api.list(
            f"{NAMESPACED}/deployments"
        ):
            role = found["metadata"]["name"].removeprefix("tidepack-")
            if role not in self.containers:
                self.containers[role] = Container(self.system, role, found["spec"]["template"]["spec"])
        for role, container in self.containers.items():
            if probe := container.spec["readinessProbe"].get("exec"):
                container.child.wait_until(
                    lambda role=role, probe=probe: not self.run_in(role, *probe["command"]).returncode
                )

    def stop(self):
        while self.containers:
            self.containers.popitem()[1].child.kill()

    def run_in(self, role, *command):
        """As `kubectl exec` would."""
        container = self.containers[role]
        return subprocess.run(
            container.local(command), env=container.env, capture_output=True, text=True, timeout=60 * MOST_STRETCH
        )

    def ask(self, *arguments):
        done = self.run_in("control", "tidepack", *arguments, "-o", "json")
        return json.loads(done.stdout) if done.returncode == 0 else {"summary": done.stderr}

    def secrets(self):
        return self.system.api.get("/api/v1/namespaces/tidepack/secrets/tidepack-secrets")["data"]


@pytest.fixture
def release(tmp_path, aws):
    with System(tmp_path, aws, roles={}, crds=False) as system:
        deployed = Release(system)
        yield deployed
        deployed.stop()


@pytest.mark.timeout(600)
def test_install_scale_upgrade_and_uninstall(release):
    system, api, judge = release.system, release.system.api, release.system.judge
    theirs = workloads.pool("theirs") | {"apiVersion": "karpenter.sh/v1"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": {"holderIdentity": "karpenter"}}
    lease["metadata"] = {"name": "karpenter-leader-election", "namespace": "kube-system"}
    api.apply([KARPENTER_CRD, theirs, lease])
    release.values["settings"]["deletionCosts"] = True
    release.values["redis"]["persistence"] = {"enabled": True}  # as the first release had by default
    assert "tidepack doctor" in release.deploy()
    release.start()

    # Pods that a running Karpenter can serve are left to it.
    apart = workloads.pod_rule("podAntiAffinity", {"app": "apart"}, workloads.HOST)
    pool = workloads.pool(limits={"cpu": 100}, disruption={"budgets": [{"nodes": "100%"}]})
    baseline = {"format": 1, "time": 1, "from": "karpenter", "hourlyCost": 1, "nodes": 2, "cpu": 8, "memory": 2**33}
    pool["metadata"]["annotations"] = {"tidepack.dev/baseline": json.dumps(baseline)}  # the dashboard has its metric
    api.apply(
        [
            pool,
            workloads.node_class(),
            workloads.deployment("apart", 3, affinity=apart),
            workloads.deployment("web", 8, "1"),
        ]
    )
    pod = wait_for(judge.pods)[0]["metadata"]["name"]
    wait_for(lambda: "Karpenter's pool theirs can serve it" in release.ask("explain", "pod", pod)["summary"], 60)
    assert not judge.ours()

    # With the overlap gone, a pause still holds it.
    system.cli("pause")
    api.patch("/apis/karpenter.sh/v1/nodepools/theirs", {"spec": {"limits": {"cpu": "0"}}})
    wait_for(lambda: "Launches are paused" in release.ask("explain", "pod", pod)["summary"], 60)
    assert not judge.ours()
    system.cli("resume", "launches")
    system.await_pods(11)
    _check_what_an_operator_sees(release, pod)

    # Nodes go only once disruption is resumed.
    nodes = len(judge.ours("running"))
    system.scale("apart", 0)
    system.scale("web", 1)
    system.await_pods(1)
    time.sleep(3)
    assert len(judge.ours("running")) == nodes >= 3
    system.cli("resume")
    wait_for(
        lambda: len(judge.ours("running")) == len(system.claims()) == len(judge.nodes()) == judge.running() == 1, 90
    )
    _check_metrics(release)
    assert [entry for entry in system.logs() if " 403 " in str(entry)] == [] and judge.harm() == []

    secrets = release.secrets()
    release.stop()
    api.patch(POOL_CRD, [{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}], kind="json")
    del release.values["profile"]  # an installation that is split stays so
    # The workers lose their permission with the setting, so a hook removes the costs.
    release.values["settings"]["deletionCosts"] = False
    (last,) = (api.path_of(found | {"apiVersion": "v1", "kind": "Pod"}) for found in judge.pods())
    api.patch(last, {"metadata": {"annotations": dict.fromkeys(COSTS, "7")}})
    del release.values["redis"]["persistence"]
    assert "Redis has a volume" in release.deploy("costs-off")
    assert api.find(f"{NAMESPACED}/statefulsets/tidepack-redis")
    assert not COSTS & api.get(last)["metadata"].get("annotations", {}).keys()
    assert release.secrets() == secrets
    assert api.get(POOL_CRD)["spec"]["versions"][0]["additionalPrinterColumns"]
    assert api.get(f"{NAMESPACED}/deployments/tidepack-pack")["spec"]["replicas"] == 2

    (name,) = judge.nodes()
    surplus = {"key": "tidepack.dev/surplus-1", "effect": "PreferNoSchedule"}
    api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": [surplus]}})
    release.uninstall()
    node = api.get(f"/api/v1/nodes/{name}")
    assert surplus not in node["spec"].get("taints", ()) and node["metadata"]["finalizers"]
    assert not [role for role in api.list(CLUSTER_ROLES) if "tidepack" in role["metadata"]["name"]]
    held = {"annotations": {"tidepack.dev/hold": "2026-01-01T00:00:00Z"}}
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("tidepack.dev/disrupted", "theirs")]
    api.patch(f"/api/v1/nodes/{name}", {"metadata": held, "spec": {"unschedulable": True, "taints": taints}})
    assert "Released 1 node and 1 NodeClaim" in system.cli("release").stdout
    node = api.get(f"/api/v1/nodes/{name}")
    assert not node["spec"].get("unschedulable") and not node["metadata"].get("finalizers")
    assert [taint["key"] for taint in node["spec"]["taints"] if "kubernetes.io" not in taint["key"]] == ["theirs"]
    assert len(judge.ours("running")) == len(system.claims()) == 1


def _check_what_an_operator_sees(release, pod):
    status = release.ask("status")
    assert status["paused"] == {"launches": False, "disruption": True} and status["dryRun"] is None
    assert status["hourlyCost"] == pytest.approx(release.system.judge.cost())
    assert status["pools"][0]["limits"] == {"cpu": "100"}
    assert {name.partition("-")[0] for name in status["workers"]} <= {"control", "pack", "launch", "disrupt"}
    assert status["target"]["hourlyCost"] == pytest.approx(status["hourlyCost"])
    table = release.run_in("control", "tidepack", "status").stdout
    assert "NodeClaims: Ready" in table and "Steering:   soft taints on 0 nodes" in table

    story = release.ask("explain", "pod", f"default/{pod}")
    assert story["stage"] == "bound" and story["pools"] == [{"pool": "general", "verdict": "chosen"}]
    assert list(story["seconds"]) == ["window", "pack", "launch", "boot", "bind"]
    node = release.ask("explain", "node", story["node"])
    assert node["launchedBecause"] == story["launchedBecause"]
    assert node["launchedBecause"] in [event["message"] for event in release.system.events("Initialized")]
    wait_for(lambda: release.ask("explain", "node", story["node"])["keptBecause"] == "disruption is paused")

    healthy = release.run_in("launch", "tidepack", "doctor")
    assert healthy.returncode == 0, healthy.stdout + healthy.stderr
    assert "ok    Deletion costs" in healthy.stdout and "ok    Own pods: none of" in healthy.stdout
    sick = release.run_in("watcher", "tidepack", "doctor")
    assert sick.returncode == 1 and "may not get nodes" in sick.stdout and "FAIL  AWS credentials" in sick.stdout


def _check_metrics(release):
    with urllib.request.urlopen(f"http://127.0.0.1:{release.values['settings']['metricsPort']}/metrics") as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    samples = [sample for family in families for sample in family.samples]
    exported = {sample.name for sample in samples} | {
        f"{family.name}_total" for family in families if family.type == "counter"
    }
    used = set(re.findall(r"tidepack_\w+", "".join(path.read_text() for path in (CHART / "files").iterdir())))
    assert len(used) > 20 and used - exported == set()
    assert sum(sample.value for sample in samples if sample.name == "tidepack_pods_bound_total") >= 11
    assert sum(sample.value for sample in samples if sample.name == "tidepack_launches_total") == len(
        release.system.judge.ours()
    )
