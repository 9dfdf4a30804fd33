"""A whole simulated cluster and its cloud, without an autoscaler."""

from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Any

from tidepack.manifests.common import Document
from tidepack.model.catalog import Catalog
from tidepack.simulation.apiserver.pods import with_condition
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import key_of, merged
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.cloud.ec2 import Ec2
from tidepack.simulation.controllers.daemonsets import DaemonSetController
from tidepack.simulation.controllers.deployments import DeploymentController
from tidepack.simulation.controllers.disruption import DisruptionController
from tidepack.simulation.controllers.garbage import GarbageCollector
from tidepack.simulation.controllers.jobs import JobController
from tidepack.simulation.controllers.nodes import NodeLifecycleController
from tidepack.simulation.controllers.replicasets import ReplicaSetController
from tidepack.simulation.controllers.statefulsets import StatefulSetController
from tidepack.simulation.kubelets import Kubelets
from tidepack.simulation.objects import KINDS, as_new_object
from tidepack.simulation.scenario import Timings
from tidepack.simulation.scheduler.scheduler import Scheduler

_CLOUD = "/cloud/"


class SimulatedCluster:
    """It acts only while its clock is run."""

    def __init__(self, clock: VirtualClock, catalog: Catalog, timings: Timings, seed: int = 0) -> None:
        self.clock = clock
        self.api = api = ApiServer(clock, Random(f"api {seed}"))
        self.ec2 = Ec2(clock, catalog, timings.shutdown_seconds)
        self.scheduler = Scheduler(api, timings.scheduler_qps, Random(f"scheduler {seed}"))
        self.kubelets = Kubelets(api, self.ec2, timings)
        qps = timings.controller_qps
        DeploymentController(api, qps, ReplicaSetController(api, qps).by_owner)
        StatefulSetController(api, qps)
        DaemonSetController(api, qps)
        JobController(api, qps)
        DisruptionController(api, qps)
        NodeLifecycleController(api, qps)
        GarbageCollector(api)
        self.load({"kind": "Namespace", "metadata": {"name": name}} for name in ("default", "kube-system"))

    def handle(self, method: str, path: str, body: Any, query: Mapping[str, Any]) -> object:
        """One request to the API server or the cloud. A failure raises StatusError."""
        if path.startswith(_CLOUD):
            return self.ec2.handle(path.removeprefix(_CLOUD), body)
        return self.api.handle(method, path, body, query)

    def load(self, manifests: Iterable[Document]) -> None:
        """Applies those of kinds that are simulated, each kind after the ones that it depends on."""
        order = list(KINDS)
        for manifest in sorted((m for m in manifests if m["kind"] in KINDS), key=lambda m: order.index(m["kind"])):
            self.apply(manifest)

    def apply(self, manifest: Document) -> Document:
        """Creates the object, or replaces what a user can set of it. A pod cannot change, so it is made anew."""
        new, kind = as_new_object(manifest), manifest["kind"]
        collection = self.api[KINDS[kind].plural]
        old = collection.items.get(key_of(new)) if "name" in new["metadata"] else None
        if kind == "Pod":
            if old:
                self.api.delete_pod(key_of(old), grace=0)
            return self.api.create_pod(new)
        if old is None:
            if kind == "Node":
                new = merged(new, with_condition(new, "Ready", "True", self.clock.time()))
            return collection.create(new)
        kept = {"status": old["status"]} if "status" in old else {}
        return collection.replace(new | kept | {"metadata": old["metadata"] | new["metadata"]})

    def scale(self, replicas: Callable[[Document], int]) -> None:
        """Gives every Deployment and StatefulSet the size that the function returns for it."""
        for workloads in (self.api["deployments"], self.api["statefulsets"]):
            for key, workload in list(workloads.items.items()):
                workloads.patch(key, {"spec": {"replicas": replicas(workload)}})

    def delete(self, kind: str, key: str) -> None:
        """Does nothing if the object is gone already."""
        collection = self.api[KINDS[kind].plural]
        if key in collection.items:
            (self.api.delete_pod if kind == "Pod" else collection.delete)(key)
