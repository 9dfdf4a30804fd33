"""A simulated cluster whose service `web` has opted in to surge, and what its clients would see of it."""

import math

from msgspec.structs import replace

from benchmarks import workloads
from tests.simulation.support import CATALOG, pdb, pods, ready, simulation
from tidepack.manifests.files.catalog import make_catalog
from tidepack.simulation.apiserver.pods import is_active, node_of
from tidepack.simulation.apiserver.storage import StatusError, owner_of, uid_of
from tidepack.stages.settings import PipelineSettings

SURGE, DETACHED = "tidepack.dev/surge", "tidepack.dev/detached"
START_SECONDS = 20
_CATALOG = make_catalog([replace(kind, spot_prices=dict.fromkeys(kind.zones, 0.04)) for kind in CATALOG.types])


def annotated(manifest, value="true"):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": {SURGE: value}}}


def web(replicas=1, **options):
    return annotated(workloads.deployment("web", replicas, "500m", **options))


def pool(capacity_type="on-demand", consolidate_after="Never", **template):
    requirements = [workloads.requirement("karpenter.sh/capacity-type", capacity_type)]
    made = workloads.pool(requirements=requirements, disruption={"consolidateAfter": consolidate_after})
    made["spec"]["template"]["spec"] |= template
    return made


def is_detached(pod):
    return DETACHED in pod["metadata"].get("annotations", {})


class Service:
    """It starts with every pod Ready. Without `objects`, `web` is one replica under `minAvailable: 1`."""

    def __init__(self, *objects, settings=None, **options):
        objects = objects or (web(), pdb("web", minAvailable=1))
        objects += () if any(made["kind"] == "NodePool" for made in objects) else (pool(),)
        timings = {"pod_start_seconds": START_SECONDS, "pod_stop_seconds": 5}
        settings = PipelineSettings(**{"move_timeout_seconds": 120, "restart_price": 0} | (settings or {}))
        self.simulation = simulation(objects, timings=timings, catalog=_CATALOG, settings=settings, **options)
        self.cluster, self.clock = self.simulation.cluster, self.simulation.clock
        self.api = self.cluster.api
        self.run_until(lambda: self.serving() == self.api["deployments"].get("default/web")["spec"]["replicas"])
        self.clock.run(2)
        self.first_pods, self.first_nodes = self.uids(), self.nodes()
        self.fewest = self.fewest_balanced = self.most = self.serving()
        self.writes = set()  # the kinds of object that tidepack has written to
        self.api.pods.observers.append(self._observe)
        self.api.nodes.observers.append(self._observe)
        self.api.request_hooks.append(lambda call: call.method == "GET" or self.writes.add(call.plural))

    def _observe(self, *_):
        serving = ready(self.cluster, "web")
        marked = {name for name, node in self.api.nodes.items.items() if "ToBeDeleted" in str(node["spec"])}
        self.fewest, self.most = min(self.fewest, len(serving)), max(self.most, len(self.uids()))
        self.fewest_balanced = min(self.fewest_balanced, sum(node_of(pod) not in marked for pod in serving))

    def run_until(self, condition, within=900):
        end = self.clock.elapsed + within
        while not condition():
            assert self.clock.elapsed < end, f"it did not happen within {within} s"
            self.clock.run(1)

    def serving(self):
        return len(ready(self.cluster, "web"))

    def uids(self):
        return {uid_of(pod) for pod in pods(self.cluster, "web") if is_active(pod)}

    def nodes(self):
        return {node_of(pod) for pod in pods(self.cluster, "web")}

    def detached(self):
        return [pod for pod in pods(self.cluster, "web") if is_detached(pod) and is_active(pod)]

    def has_moved(self):
        return self.first_nodes.isdisjoint(self.api.nodes.items) and self.serving() == len(self.first_pods)

    def events(self, reason):
        return [event["message"] for event in self.api["events"].items.values() if event["reason"] == reason]

    def drift(self):
        self.api["nodepools"].patch("general", {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})

    def begin_surge(self):
        self.drift()
        self.run_until(self.detached)

    def pause(self):
        metadata = {"name": "tidepack-brakes", "namespace": "tidepack"}
        self.api["configmaps"].create({"metadata": metadata, "data": {"disruption": "paused"}})

    def set_min_ready_seconds(self, seconds):
        (key,) = self.api["replicasets"].items
        self.api["replicasets"].patch(key, {"spec": {"minReadySeconds": seconds}})

    def never_start_pods(self):
        self.cluster.kubelets.start_seconds = lambda pod: math.inf

    def refuse_pod_patches(self):
        def hook(call):
            if (call.method, call.plural) == ("PATCH", "pods"):
                raise StatusError(403, "pods is forbidden")

        self.api.request_hooks.append(hook)

    def limit_pods(self, most):
        """As a ResourceQuota does."""

        def quota(pod):
            if len(pods(self.cluster, "web")) >= most:
                raise StatusError(403, "exceeded quota")
            return pod

        self.api.pod_webhooks.append(quota)

    def assert_clean(self, replicas=1):
        """Nothing of a surge is left, and the simulator's judge has no complaint."""
        self.clock.run(10)
        found = pods(self.cluster, "web")
        assert [(owner_of(pod)["kind"], is_detached(pod)) for pod in found] == [("ReplicaSet", False)] * replicas
        assert self.serving() == replicas
        assert self.writes.isdisjoint(("deployments", "replicasets", "poddisruptionbudgets"))
        assert self.simulation.judge.violations == [] and self.simulation.autoscaler.errors == []

    def assert_undone(self, evictions=0):
        self.run_until(lambda: not self.detached(), 15)
        self.assert_clean(len(self.first_pods))
        assert (self.uids(), self.fewest, self.api.evictions) == (self.first_pods, len(self.first_pods), evictions)
