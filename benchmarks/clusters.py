"""Running clusters, as the records that a ClusterState takes."""

from itertools import cycle

from msgspec.structs import replace

from benchmarks.running import parse
from benchmarks.workloads import HOST, ZONE, ZONES
from tidepack.model import labels as keys
from tidepack.model.nodes import Node
from tidepack.model.records import ONLY, Kind
from tidepack.model.requirements import satisfies


def dealt_evenly(objects, count, catalog, instance_type="m5.8xlarge"):
    """The workload's pods, dealt over equal nodes in turn, as the scheduler leaves a fixed node group."""
    inventory, kind = parse(objects), next(kind for kind in catalog.types if kind.name == instance_type)
    room = {"cpu": kind.vcpus * 1000 - 150, "memory": int(kind.memory_mib * 0.9) << 20, "pods": 110}
    common = kind.labels() | {keys.POOL: "general", keys.CAPACITY_TYPE: keys.ON_DEMAND}
    names = [f"node-{number}" for number in range(count)]
    nodes = [
        Node(name, common | {HOST: name, ZONE: zone}, room, room, provider_id=name)
        for name, zone in zip(names, cycle(ZONES))
    ]
    records = [record for record in inventory if record[0] is not Kind.POD]
    records += [(Kind.CATALOG, ONLY, catalog), *((Kind.NODE, node.name, node) for node in nodes)]
    turns = cycle(nodes)
    for pod in inventory.records[Kind.POD].values():
        home = next(node for node in turns if satisfies(pod.shape.node_affinity, node.labels))
        records.append((Kind.POD, pod.uid, replace(pod, node=home.name, running=True, ready=True)))
    return records
