"""Surge against Kubernetes's own controllers. tests/surge has the same in virtual time."""

import json
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks import workloads
from tests.deploy.test_chart import render
from tests.harness.api import Api
from tests.harness.judge import NODES, PODS, is_ready
from tests.harness.process import wait_for
from tests.harness.system import System
from tests.sandbox.test_sandbox import sandbox
from tests.simulation.support import pdb
from tests.surge.support import annotated, is_detached, pool
from tidepack.adapters.kube.client import Client
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.model.surge import Detachment

pytestmark = pytest.mark.timeout(900)
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
POOL = "/apis/tidepack.dev/v1/nodepools/general"
DRIFT = {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}}
BUDGETS = {
    "plain": {"minAvailable": 1},
    "scaled": {"minAvailable": 1},  # by an HPA
    "synced": {"minAvailable": 1},  # by a GitOps controller
    "none-unavailable": {"maxUnavailable": 0},
    "all-available": {"minAvailable": "100%"},
}


def lone(name, min_ready_seconds):
    """Pods here are Ready as soon as they are bound, so minReadySeconds is what makes a surge last."""
    made = annotated(workloads.deployment(name, 1))
    made["spec"] |= {"minReadySeconds": min_ready_seconds, "progressDeadlineSeconds": min_ready_seconds + 600}
    return made


def hpa(name):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 1}
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec}


def active(api, app):
    pods = api.list(PODS, labelSelector=f"app={app}")
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


class Clients:
    """Follows every change of a pod, and keeps the fewest and the most that served each app."""

    def __init__(self, api, apps):
        self.fewest, self.most, self.evicted = dict.fromkeys(apps, 1), dict.fromkeys(apps, 1), set()
        self._serving, self._counting = {app: set() for app in apps}, False
        self.watch = api.watch(PODS, self._observe)
        assert self.watch.synced.wait(60)
        self._counting = True

    def _observe(self, kind, pod):
        meta, app = pod["metadata"], pod["metadata"]["labels"]["app"]
        serving = self._serving[app]
        serves = kind != "DELETED" and "deletionTimestamp" not in meta and is_ready(pod)
        (serving.add if serves else serving.discard)(meta["uid"])
        if any(found.get("reason") == "EvictionByEvictionAPI" for found in pod["status"].get("conditions", ())):
            self.evicted.add(meta["uid"])
        if self._counting:
            self.fewest[app], self.most[app] = min(self.fewest[app], len(serving)), max(self.most[app], len(serving))


@contextmanager
def resetting(api, manifest):
    """Replaces the whole Deployment five times a second, which undoes any change to it."""
    stopped = threading.Event()

    def reset():
        while not stopped.wait(0.2):
            api.send("PUT", api.path_of(manifest), manifest)

    (thread := threading.Thread(target=reset)).start()
    try:
        yield
        assert thread.is_alive()
    finally:
        stopped.set()
        thread.join()


def assert_one_ordinary_replica(api, app):
    wait_for(lambda: len(api.list(PODS, labelSelector=f"app={app}")) == 1, 60, f"one pod of {app}")
    (pod,) = active(api, app)
    assert is_ready(pod) and not is_detached(pod)
    assert [owner["kind"] for owner in pod["metadata"]["ownerReferences"]] == ["ReplicaSet"]
    assert api.get(f"{DEPLOYMENTS}/{app}")["spec"]["replicas"] == 1
    assert len(api.list("/apis/apps/v1/replicasets", labelSelector=f"app={app}")) == 1
    return pod


def test_on_the_sandbox_lone_replicas_leave_a_drifted_node_and_serve_at_every_moment(tmp_path):
    with sandbox(tmp_path, "--boot-seconds", "5") as process:
        assert process.stdout.readline().startswith("ready")
        config = json.loads((tmp_path / "new/box/kubeconfig").read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        api = Api(cluster["server"], user["token"], Path(cluster["certificate-authority"]))
        api.patch(POOL, {"spec": {"disruption": {"consolidateAfter": "Never"}}})
        # The HPA shows that it is at work by taking its Deployment from two replicas to one.
        api.apply([made for app, budget in BUDGETS.items() for made in (lone(app, 20), pdb(app, **budget))])
        api.patch(f"{DEPLOYMENTS}/scaled", {"spec": {"replicas": 2}})
        api.apply(hpa("scaled"))
        wait_for(lambda: [is_ready(pod) for pod in api.list(PODS)] == [True] * len(BUDGETS), 180, "one pod each")
        first, old = api.list(PODS), {node["metadata"]["name"] for node in api.list(NODES)}

        clients = Clients(api, BUDGETS)
        with resetting(api, lone("synced", 20)):
            api.patch(POOL, DRIFT)
            wait_for(lambda: old.isdisjoint(node["metadata"]["name"] for node in api.list(NODES)), 300, "the move", 1)
        for app in BUDGETS:
            assert_one_ordinary_replica(api, app)
        clients.watch.stop()
        assert (clients.fewest, clients.most) == (dict.fromkeys(BUDGETS, 1), dict.fromkeys(BUDGETS, 2))
        assert clients.evicted == {pod["metadata"]["uid"] for pod in first}
        events = api.list("/api/v1/events", fieldSelector="source=tidepack")
        assert sorted(e["involvedObject"]["name"] for e in events if e["reason"] == "Surging") == sorted(BUDGETS)
        assert [event["message"] for event in events if event["type"] == "Warning"] == []
        process.terminate()
        process.wait()


def test_no_ending_leaves_a_pod_behind(tmp_path, shared_aws):
    shared_aws.reset()
    with System(tmp_path, shared_aws, settings={"minNodeAgeSeconds": 0}) as system:
        api = system.api
        api.apply([workloads.node_class(), pool(), lone("web", 3600), pdb("web", minAvailable=1)])
        system.await_pods(1)
        clients, first = Clients(api, ["web"]), active(api, "web")[0]["metadata"]["uid"]

        def await_surge():
            wait_for(lambda: [is_ready(pod) for pod in active(api, "web")] == [True] * 2, 120, "a surge")

        api.patch(POOL, DRIFT)
        await_surge()
        system.cli("pause", "disruption")
        assert assert_one_ordinary_replica(api, "web")["metadata"]["uid"] == first

        system.cli("resume", "disruption")
        await_surge()
        for name in list(system.children):
            system.kill(name)
        assert "Undid the surge of 1 pod" in system.cli("release").stdout
        assert assert_one_ordinary_replica(api, "web")["metadata"]["uid"] == first
        clients.watch.stop()
        assert clients.fewest == {"web": 1} and len(clients.evicted) == 2

        # The chart's permissions are enough, and the garbage collector needs no help from tidepack.
        chart = render("settings.surge=true")
        api.apply([made for (kind, _), made in chart.items() if kind == "ServiceAccount" or "ClusterRole" in kind])
        cluster = KubeCluster(Client(str(system.plane.kubeconfig_for("tidepack", "tidepack-launch"))))
        (owner,) = active(api, "web")[0]["metadata"]["ownerReferences"]
        replica_set = cluster.replica_set("default", owner["name"])
        cluster.detach(replica_set.pods[0], replica_set, Detachment(replica_set.name, replica_set.uid, 1, 0))
        wait_for(lambda: len(active(api, "web")) == 2, 60, "a successor")
        api.delete(f"{DEPLOYMENTS}/web")
        wait_for(lambda: not active(api, "web"), 60, "the pods to go")
