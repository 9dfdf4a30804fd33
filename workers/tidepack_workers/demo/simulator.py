"""Sets the simulated cluster up from files, for the demo and for `tidepack simulator`."""

import signal
from importlib.resources import files as package_files
from typing import NamedTuple

from tidepack.manifests.common import Document
from tidepack.manifests.files import controllers
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import read_objects
from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.base import InputError
from tidepack.model.catalog import Catalog
from tidepack.model.records import Kind
from tidepack.simulation.apiserver.storage import merged
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.objects import KINDS, assumed_objects, identify
from tidepack.simulation.serving import Simulator
from tidepack_workers.settings import load_settings

MAX_PODS = 100_000
_SIMULATED_AS = {"CronJob": "Job", "ReplicationController": "ReplicaSet"}
_LEFT_OUT = ("Node", "PersistentVolume", "PersistentVolumeClaim")
_UNPINNED = {"spec": dict.fromkeys(("volumes", "nodeName", "schedulingGates"))}


class Workload(NamedTuple):
    catalog: Catalog
    manifests: list[Document]
    shortages: int  # how many of the first fleets find no capacity

    def load(self, cluster: SimulatedCluster) -> None:
        cluster.ec2.shortages = self.shortages
        cluster.load(self.manifests)


def read_workload(files: list[str], catalog_file: str | None) -> Workload:
    """With no files it is the demo's own, whose first fleet finds no capacity."""
    objects = list(read_objects(files or [str(package_files(__package__) / "workload.yaml")]))
    inventory = read_inventory(objects)  # so that bad input is refused as `tidepack plan` would refuse it
    if len(inventory.records[Kind.POD]) > MAX_PODS:
        raise InputError(f"the simulator takes at most {MAX_PODS:,} pods")
    simulated = (_for_empty_cluster(manifest) for _, manifest in objects if _is_simulated(manifest))
    given = {identify(manifest): manifest for manifest in simulated}
    manifests = [*assumed_objects(inventory, set(given)), *given.values()]
    return Workload(read_catalog(catalog_file), manifests, shortages=0 if files else 1)


def _is_simulated(manifest: Document) -> bool:
    kind, meta = _SIMULATED_AS.get(manifest["kind"], manifest["kind"]), manifest.get("metadata", {})
    made_by_owner = meta.get("ownerReferences") and (kind == "Pod" or kind in controllers.KINDS)
    return kind in KINDS and kind not in _LEFT_OUT and "name" in meta and not made_by_owner


def _for_empty_cluster(manifest: Document) -> Document:
    """All the pods that `tidepack plan` counts are made at once, and nothing ties them to a node or a volume."""
    kind, changes = manifest["kind"], _UNPINNED
    if kind in controllers.KINDS:
        replicas = controllers.read_controller(manifest).replicas
        spec = manifest["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else manifest["spec"]
        manifest = manifest | {"kind": _SIMULATED_AS.get(kind, kind), "spec": spec}
        own: Document = {"parallelism" if manifest["kind"] == "Job" else "replicas": replicas, "template": _UNPINNED}
        if kind == "StatefulSet":
            own |= {"podManagementPolicy": "Parallel", "volumeClaimTemplates": None}
        elif kind == "ReplicationController":
            manifest = merged(manifest, {"spec": {"selector": None}})
            own["selector"] = {"matchLabels": spec.get("selector") or {}}
        changes = {"spec": own}
    elif kind != "Pod":
        return manifest
    return dict(merged(manifest, changes))


def run(files: list[str], catalog_file: str | None, port: int) -> None:
    address, workload = load_settings().listen_address, read_workload(files, catalog_file)
    endings = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    try:
        simulator = Simulator(workload.catalog, address=address, port=port)
    except OSError as error:
        raise InputError(f"--port: cannot listen on {port}: {error.strerror}") from None
    with simulator:
        simulator.ask(workload.load)
        print(f"The simulator listens on {simulator.url}", flush=True)
        signal.sigwait(endings)
