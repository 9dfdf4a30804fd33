"""Sets the simulated cluster up from files, for the demo and for `tidepack simulator`."""

import signal
from importlib.resources import files as package_files

from tidepack.adapters.sim.cluster import SimulatedCluster
from tidepack.adapters.sim.machines import Machines
from tidepack.adapters.sim.server import Simulator
from tidepack.manifests.common import Document
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import read_objects
from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.base import InputError
from tidepack.model.nodepools import NodePool
from tidepack.model.records import Kind
from tidepack_workers.settings import load_settings

MAX_PODS = 100_000
_ANYTHING = [{"tags": {"simulated": "*"}}]
_CLASS = {
    "role": "simulated",
    "amiSelectorTerms": [{"alias": "al2023@latest"}],
    "subnetSelectorTerms": _ANYTHING,
    "securityGroupSelectorTerms": _ANYTHING,
}


def build(files: list[str], catalog_file: str | None, seed: int = 0) -> tuple[SimulatedCluster, list[Document]]:
    """An empty cluster, and what to load into it. With the demo's own workload, the first fleet finds no capacity."""
    objects = list(read_objects(files or [str(package_files(__package__) / "workload.yaml")]))
    inventory = read_inventory(objects)  # so that bad input is refused as `tidepack plan` would refuse it
    if len(inventory.records[Kind.POD]) > MAX_PODS:
        raise InputError(f"the simulator takes at most {MAX_PODS:,} pods")
    named = ((document, document.get("metadata", {})) for _, document in objects)
    documents = {(d["kind"], meta.get("namespace", "default"), meta["name"]): d for d, meta in named if "name" in meta}
    given = {(kind, name) for kind, _, name in documents}
    assumed = [("EC2NodeClass", name, _CLASS) for name in inventory.records[Kind.NODE_CLASS]]
    assumed += [("NodePool", name, _pool_spec(pool)) for name, pool in inventory.records[Kind.POOL].items()]
    missing = [
        {"kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, name, spec in assumed
        if (kind, name) not in given
    ]
    machines = Machines(read_catalog(catalog_file), seed=seed)
    machines.shortages = int(not files)
    return SimulatedCluster(machines), missing + list(documents.values())


def _pool_spec(default: NodePool) -> Document:
    requirements = [
        {"key": r.key, "operator": "In" if r.values else "Gt", "values": sorted(r.values) or [str(r.above)]}
        for r in default.requirements
    ]
    return {"template": {"spec": {"nodeClassRef": {"name": default.node_class}, "requirements": requirements}}}


def run(files: list[str], catalog_file: str | None, port: int) -> None:
    address = load_settings().listen_address
    cluster, documents = build(files, catalog_file)
    cluster.load(documents)
    endings = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    try:
        simulator = Simulator(cluster, address, port)
    except OSError as error:
        raise InputError(f"--port: cannot listen on {port}: {error.strerror}") from None
    with simulator:
        print(f"The simulator listens on {simulator.url}", flush=True)
        signal.sigwait(endings)
