"""Files seldom hold the whole cluster. What is missing is assumed, and each assumption is stated."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.nodeclasses import Observation, default_node_class
from tidepack.model.nodepools import NodePool
from tidepack.model.records import Kind
from tidepack.model.requirements import Requirement, term
from tidepack.model.resources import CPU, EBS_VOLUMES, MEMORY, PODS, VOLUMES
from tidepack.model.storage import StorageClass

Records = dict[Kind, dict[str, Any]]

DEFAULT_POOL = NodePool(
    "default",
    "default",
    requirements=term(
        (
            Requirement.of(keys.ARCH, "In", ["amd64"]),
            Requirement.of(keys.CAPACITY_TYPE, "In", [keys.ON_DEMAND]),
            Requirement.of(keys.INSTANCE + "category", "In", ["c", "m", "r", "g", "p"]),
            Requirement.of(keys.INSTANCE + "generation", "Gt", ["2"]),
        )
    ),
)


def assume_what_is_missing(records: Records) -> list[str]:
    """Completes the records, and returns the warnings."""
    warnings = [*_assume_pools(records), *_assume_storage(records), *_warn_of_gaps(records)]
    _observe_nodes(records)
    return warnings


def _assume_pools(records: Records) -> Iterator[str]:
    pools, classes = records[Kind.POOL], records[Kind.NODE_CLASS]
    if not pools:
        name = min(classes, default=DEFAULT_POOL.node_class)
        pools[DEFAULT_POOL.name] = replace(DEFAULT_POOL, node_class=name)
        classes.setdefault(name, default_node_class(name))
        yield (
            "No NodePool given; planning on a default one: "
            "amd64, on demand, families c, m, r, g and p from generation 3."
        )
    for name in sorted({pool.node_class for pool in pools.values()} - classes.keys()):
        classes[name] = default_node_class(name)
        yield f"EC2NodeClass {name} is not given; assuming AL2023 with default kubelet settings."


def _assume_storage(records: Records) -> Iterator[str]:
    pvcs, driver = records[Kind.VOLUME_CLAIM].values(), EBS_VOLUMES.removeprefix(VOLUMES)
    if not records[Kind.STORAGE_CLASS] and any(not pvc.volume for pvc in pvcs):
        for name in sorted({"default", *(pvc.storage_class for pvc in pvcs if pvc.storage_class)}):
            records[Kind.STORAGE_CLASS][name] = StorageClass(driver, True, default=name == "default")
        yield "No StorageClass given; assuming EBS volumes that wait for their first pod."


def _warn_of_gaps(records: Records) -> Iterator[str]:
    pods, nodes = records[Kind.POD].values(), records[Kind.NODE]
    if elsewhere := [pod.key for pod in pods if pod.node and pod.node not in nodes]:
        yield f"Not planned, being on nodes that the files do not hold: {_count_with_example(elsewhere, 'pod')}."
    for resource in (CPU, MEMORY):
        if unsized := [pod.key for pod in pods if resource not in pod.shape.requests and pod.pending]:
            yield f"No {resource} is requested, so none is bought, for {_count_with_example(unsized, 'pod')}."
    if full := [name for name, node in nodes.items() if PODS not in node.allocatable]:
        yield f"Without status.allocatable.pods there is no room on {_count_with_example(full, 'node')}."


def _count_with_example(names: list[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({min(names)}{', …' if len(names) > 1 else ''})"


def _observe_nodes(records: Records) -> None:
    """As in a running cluster, the least memory that a pool's nodes of a type report replaces the estimate."""
    least: dict[str, dict[str, Observation]] = {}
    for node in records[Kind.NODE].values():
        pool, instance_type = records[Kind.POOL].get(node.labels.get(keys.POOL)), node.labels.get(keys.INSTANCE_TYPE)
        memory = node.capacity.get(MEMORY, 0)
        # Where the two are equal, one was copied from the other and says nothing of the machine.
        if pool and instance_type and memory > node.allocatable.get(MEMORY, 0):
            seen = least.setdefault(pool.node_class, {})
            seen[instance_type] = Observation(
                min(memory, seen[instance_type].memory if instance_type in seen else memory), 0
            )
    for name, observed in least.items():
        records[Kind.NODE_CLASS][name] = replace(records[Kind.NODE_CLASS][name], observed=observed)
