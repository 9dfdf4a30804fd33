"""The real kube-scheduler as a judge.

Pinning a pod by node affinity would change which nodes count for its spread. So pods go in untouched, and a scheduler
extender, which runs after all the filters, learns which nodes passed them and keeps only the planned one.
"""

import copy
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.workloads import pod as bare_pod
from tests.harness.process import Child, wait_for
from tests.harness.tools import require
from tests.planning.oracle import Cluster, key, name

PLANNED = "example.com/planned-node"
_ORDER = ("Namespace", "StorageClass", "PersistentVolume", "PersistentVolumeClaim", "CSINode", "Node", "Pod")
_NODES = "/api/v1/nodes"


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
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._server.shutdown()
        self._server.server_close()

    def create(self, made):
        made = copy.deepcopy(made)
        terminating = made["metadata"].pop("deletionTimestamp", None)
        made.get("spec", {}).pop("priority", None)  # no filter reads it, and it would let a pod preempt
        path = self.api.path_of(made)
        stored = self.api.create(path.rpartition("/")[0], made)
        if terminating:
            self.api.delete(path, grace=3600)
        return stored

    def ask(self, pod, on=""):
        """The nodes that pass the filters. The pod stays only if `on` is among them: the scheduler then binds it."""
        stored = self.create(pod | {"metadata": pod["metadata"] | {"annotations": {PLANNED: on}}})
        path = self.api.path_of(pod)

        def verdict():
            try:
                while (heard := self._server.verdicts.get(timeout=0.01))[0] != stored["metadata"]["uid"]:
                    pass
            except queue.Empty:
                # When no node passes, the extender is not called.
                judged = self.api.get(path)["status"].get("conditions")
                return (set(),) if judged and self._server.verdicts.empty() else None
            return (heard[1],)

        (passed,) = wait_for(verdict, 60, f"a verdict on {key(pod)}", interval=0)
        if on not in passed:
            self.api.delete(path, grace=0)
        return passed


class RealCluster(Cluster):
    """The oracle's cluster, mirrored on the control plane. Verdicts are the scheduler's, and the oracle must agree."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        scheduler.api.delete(_NODES)  # pods that earlier runs left count for nothing without their nodes
        super().__init__([])

    def add(self, objects):
        super().add(objects)
        for made in sorted(objects, key=lambda made: _ORDER.index(made["kind"])):
            self._scheduler.create(made)
        if objects and self.nodes:
            probe = bare_pod("probe", "0", "0", tolerations=[{"operator": "Exists"}])
            self._verdict(probe)

    def feasible(self, pod):
        return self._verdict(pod) if self.nodes else set()

    def schedule(self, pod, on):
        if on not in super().feasible(pod):
            return on in self._verdict(pod)
        passed, expected = self._scheduler.ask(pod, on), super().feasible(pod)
        if on not in passed:
            self._verdict(pod)
            passed = self._scheduler.ask(pod, on)
        assert passed == expected, f"the oracle is wrong about {key(pod)}"
        return super().schedule(pod, on)

    def _verdict(self, pod):
        """The scheduler's caches may lag what was just created, so it is asked until it settles."""
        expected = super().feasible(pod)
        for _ in range(50):
            if (passed := self._scheduler.ask(pod)) == expected:
                break
        assert passed == expected, f"the oracle is wrong about {name(pod)}"
        return passed
