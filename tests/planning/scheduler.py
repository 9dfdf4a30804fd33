"""The real kube-scheduler as a judge, and the real controllers as the source of the pods and claims that it judges.

Pinning a pod by node affinity would change which nodes count for its spread. So pods go in untouched, and a scheduler
extender, which runs after all the filters, learns which nodes passed them and keeps only the planned one.
"""

import copy
import itertools
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.workloads import pod as bare_pod
from tests.harness.process import Child, wait_for
from tests.harness.tools import require
from tests.planning.oracle import REQUIRED, Cluster, claim_names, key, labels, name, owned_by, requests
from tests.planning.volumes import SELECTED_NODE

PLANNED = "example.com/planned-node"
_ORDER = (
    *("Namespace", "LimitRange", "StorageClass", "CSIDriver", "CSIStorageCapacity", "PersistentVolume"),
    *("PersistentVolumeClaim", "CSINode", "Node", "DaemonSet", "Pod", "ReplicaSet"),
)
_NODES = "/api/v1/nodes"
_CONTROLLERS = "daemonset,replicaset,ephemeral-volume,persistentvolume-binder"
_GATE = [{"name": "example.com/judge"}]  # keeps a controller's pod from the scheduler until its node is written on it


class _Extender(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        meta, passed = asked["Pod"]["metadata"], set(asked["NodeNames"])
        self.server.verdicts.put((meta["uid"], passed))
        body = json.dumps({"NodeNames": list(passed & {meta["annotations"][PLANNED]})}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Scheduler:
    """Runs beside a control plane that has no scheduler of its own."""

    def __init__(self, plane):
        self.api, self._plane = plane.api, plane
        self._numbers = itertools.count()
        self._unbound_in = set()  # namespaces with pods that wait for a volume which nothing will provision
        self._passing = []  # the paths of objects that would affect the next cluster

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Extender)
        self._server.verdicts = queue.SimpleQueue()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{self._server.server_port}"
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self._plane.kubeconfig), "qps": 5000, "burst": 5000},
            "percentageOfNodesToScore": 100,
            "extenders": [{"urlPrefix": address, "filterVerb": "filter", "nodeCacheCapable": True}],
        }
        directory = self._plane.directory
        (directory / "judge.json").write_text(json.dumps(config))
        command = [require("kube-scheduler"), "--secure-port=0", "--config=judge.json"]
        self._child = Child(command, directory / "judge.log", {}, directory)
        command = [require("kube-controller-manager"), "--secure-port=0", "--leader-elect=false"]
        command += [f"--kubeconfig={self._plane.kubeconfig}", f"--controllers={_CONTROLLERS}"]
        command += ["--kube-api-qps=5000", "--kube-api-burst=5000", "--flex-volume-plugin-dir=flex"]
        command += ["--pvclaimbinder-sync-period=1h"]  # it would go through the claims of all earlier seeds
        self._controllers = Child(command, directory / "controllers.log", {}, directory)
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._controllers.kill()
        self._server.shutdown()
        self._server.server_close()

    def clear(self):
        """Bound pods count for nothing without their nodes. The scheduler would try the others again and again."""
        while self._passing:
            self.api.delete(self._passing.pop())
        while self._unbound_in:
            self.api.delete(
                f"/api/v1/namespaces/{self._unbound_in.pop()}/pods", grace=0, fieldSelector="spec.nodeName="
            )
        self.api.delete(_NODES)

    def create(self, made):
        made = copy.deepcopy(made)
        terminating = made["metadata"].pop("deletionTimestamp", None)
        made["metadata"].pop("ownerReferences", None)  # its ReplicaSet adopts it
        spec = made.get("spec", {})
        spec = spec.get("template", made).get("spec", {})
        spec.pop("priority", None)  # no filter reads it, and it would let a pod preempt
        if made["kind"] == "ReplicaSet":
            spec["schedulingGates"] = _GATE
        elif made["kind"] == "DaemonSet":
            spec["schedulerName"] = "nobody"  # an old node may be too full for the scheduler to accept it
        path = self.api.path_of(made)
        stored = self.api.create(path.rpartition("/")[0], made)
        if made["kind"] in ("DaemonSet", "ReplicaSet", "StorageClass"):
            self._passing.append(path)
        if terminating:
            self.api.delete(path, grace=3600)
        if made["kind"] == "PersistentVolume" and "status" in made:
            _await(lambda: self.api.get(path)["status"]["phase"] == "Available", f"{path} to be Available")
        if claim := spec.get("nodeName") and _ephemeral_claim(made):
            owner = {"apiVersion": "v1", "kind": "Pod", "name": name(made), "uid": stored["metadata"]["uid"]}
            self.api.patch(claim, {"metadata": {"ownerReferences": [owner | {"controller": True}]}})
        return stored

    def start_daemons(self, expected):
        """Binds the DaemonSet controller's new pods. They must be the expected ones, with the expected requests."""
        namespace = expected[0]["metadata"]["namespace"]
        path, selector = f"/api/v1/namespaces/{namespace}/pods", "spec.schedulerName=nobody,spec.nodeName="

        def created():
            pods = self.api.list(path, fieldSelector=selector)
            return len(pods) >= len(expected) and pods

        found = {}
        for pod in _await(created, "the DaemonSets' pods"):
            terms = pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
            on = terms[0]["matchFields"][0]["values"][0]
            found[labels(pod)["app"], on] = requests(pod["spec"])
            self.api.create(f"{path}/{name(pod)}/binding", {"metadata": {"name": name(pod)}, "target": {"name": on}})
        wanted = {(labels(pod)["app"], pod["spec"]["nodeName"]): requests(pod["spec"]) for pod in expected}
        assert found == wanted, "the oracle is wrong about the DaemonSets' pods"

    def evict(self, pod):
        path = self.api.path_of(pod)
        _await(lambda: self.api.get(path)["metadata"].get("ownerReferences"), f"the adoption of {key(pod)}")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}}
        self.api.create(f"{path}/eviction", eviction | {"deleteOptions": {"gracePeriodSeconds": 0}})

    def _submit(self, pod, on):
        """Hands the pod to the scheduler. In place of a successor, it hands over the one that its ReplicaSet made."""
        annotations = {"annotations": {PLANNED: on}}
        if owner := owned_by(pod, "ReplicaSet"):
            path = self.api.path_of(pod).rpartition("/")[0]
            [stored] = _await(lambda: self.api.list(path, labelSelector=f"set={owner}"), f"the successor of {owner}")
        elif _ephemeral_claim(pod):  # the claim of an earlier try is still there, so the pod needs another name
            renamed = pod["metadata"] | {"name": f"{name(pod)}-{next(self._numbers)}"}
            stored = self.create(pod | {"metadata": renamed, "spec": pod["spec"] | {"schedulingGates": _GATE}})
        else:
            return self.create(pod | {"metadata": pod["metadata"] | annotations})
        if claim := _ephemeral_claim(stored):
            _await(lambda: self.api.find(claim), claim)
        path = self.api.path_of(stored | {"apiVersion": "v1", "kind": "Pod"})
        return self.api.patch(path, {"metadata": annotations, "spec": {"schedulingGates": None}})

    def ask(self, pod, on=""):
        """The nodes that pass the filters. The pod stays only if `on` is among them: the scheduler then binds it."""
        stored = self._submit(pod, on)
        path = self.api.path_of(stored)

        def verdict():
            try:
                while (heard := self._server.verdicts.get(timeout=0.01))[0] != stored["metadata"]["uid"]:
                    pass
            except queue.Empty:
                # When no node passes, the extender is not called.
                conditions = self.api.get(path)["status"].get("conditions", ())
                judged = any(condition.get("reason") != "SchedulingGated" for condition in conditions)
                return (set(),) if judged and self._server.verdicts.empty() else None
            return (heard[1],)

        (passed,) = wait_for(verdict, 60, f"a verdict on {key(pod)}", interval=0)
        if on not in passed:
            self.api.delete(path, grace=0)
        elif pod["spec"].get("volumes"):
            self._unbound_in.add(pod["metadata"]["namespace"])
        return passed

    def await_choice(self, namespace, claim):
        """If the next pod of an unbound claim came before the scheduler has written its choice, the two would race."""
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}"
        _await(lambda: SELECTED_NODE in self.api.get(path)["metadata"].get("annotations", {}), f"a node for {claim}")


def _await(condition, what):
    return wait_for(condition, 60, what, interval=0.01)


def _ephemeral_claim(pod):
    """The path of the claim of the pod's ephemeral volume, if it has one."""
    for volume in pod["spec"].get("volumes", ()):
        if "ephemeral" in volume:
            return (
                f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims/{name(pod)}-{volume['name']}"
            )
    return None


class RealCluster(Cluster):
    """The oracle's cluster, mirrored on the control plane. Verdicts are the scheduler's, and the oracle must agree."""

    def __init__(self, scheduler):
        self._scheduler, self._behind = scheduler, False
        scheduler.clear()
        super().__init__([])

    def add(self, objects):
        super().add(objects)
        daemons = [made for made in objects if owned_by(made, "DaemonSet")]
        for made in sorted(objects, key=lambda made: _ORDER.index(made["kind"])):
            if not owned_by(made, "DaemonSet"):
                self._scheduler.create(made)
        if daemons:
            self._scheduler.start_daemons(daemons)
        self._behind = self._behind or bool(objects)

    def evict(self, on, taint):
        leaving = [pod for pod, home in self.pods if name(home) == on and not owned_by(pod, "DaemonSet")]
        super().evict(on, taint)
        self._scheduler.api.patch(f"{_NODES}/{on}", {"spec": {"taints": self.nodes[on]["spec"]["taints"]}})
        for pod in leaving:
            self._scheduler.evict(pod)
        self._behind = True

    def feasible(self, pod):
        return self._verdict(pod) if self.nodes else set()

    def schedule(self, pod, on):
        if self._behind:  # a pod that is accepted cannot be asked about again, so the caches must catch up first
            self._verdict(bare_pod("probe", "0", "0", tolerations=[{"operator": "Exists"}]))
            self._behind = False
        if on not in super().feasible(pod):
            return on in self._verdict(pod)
        passed, expected = self._scheduler.ask(pod, on), super().feasible(pod)
        if on not in passed:
            self._verdict(pod)
            passed = self._scheduler.ask(pod, on)
        assert passed == expected, f"the oracle is wrong about {key(pod)}"
        shared = pod["metadata"]["namespace"], labels(pod)["app"]
        if shared in claim_names(pod) and not self._claim(pod, shared)["spec"]["volumeName"]:
            self._scheduler.await_choice(*shared)
        return super().schedule(pod, on)

    def _verdict(self, pod):
        """The scheduler's caches may lag what was just created, so it is asked until it settles."""
        expected = super().feasible(pod)
        for _ in range(50):
            if (passed := self._scheduler.ask(pod)) == expected:
                break
        assert passed == expected, f"the oracle is wrong about {name(pod)}"
        return passed
