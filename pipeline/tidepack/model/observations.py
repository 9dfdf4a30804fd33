"""Corrects the estimate of a machine by what the nodes of its class have really offered."""

from collections.abc import Mapping

from tidepack.model.catalog import InstanceType
from tidepack.model.kubelet import Machine, machine
from tidepack.model.nodeclasses import NodeClass, Shortfall, observation_key
from tidepack.model.resources import CPU, EBS_VOLUMES, HUGEPAGES, MEMORY, PODS, STORAGE

_OBSERVED = (CPU, MEMORY, PODS, STORAGE, EBS_VOLUMES)


class Observations:
    """A type that has not been seen falls short as the types of its size have, and by the least that any of them did.

    So a small disk is paid for once, and not once for each instance type.
    """

    def __init__(self, node_class: NodeClass) -> None:
        self._class = node_class
        self._by_size: dict[tuple[str, int], int] = {}
        for observed in node_class.observed.values():
            for found in observed.shortfalls if observed.launch_hash == node_class.launch_hash else ():
                size = found.resource, found.estimate
                self._by_size[size] = min(found.amount, self._by_size.get(size, found.amount))

    def machine(self, kind: InstanceType, image: str, reserved_enis: int) -> Machine:
        spec, observed = self._class.spec, self._class.observed.get(observation_key(kind.name, image))
        found = machine(kind, spec, reserved_enis, observed.memory if observed else None)
        short = {resource: self._by_size.get((resource, size), 0) for resource, size in _sizes(found).items()}
        if observed and observed.launch_hash == self._class.launch_hash:
            short |= {own.resource: own.amount for own in observed.shortfalls}
        if (memory := short.pop(MEMORY, 0)) and not observed:
            found = machine(kind, spec, reserved_enis, found.capacity[MEMORY] - memory)
        less = {r: max(found.allocatable[r] - n, 0) for r, n in short.items() if n and r in found.allocatable}
        return found._replace(allocatable=found.allocatable | less) if less else found


def shortfalls(estimate: Machine, offered: Mapping[str, int]) -> tuple[Shortfall, ...]:
    """A resource that the node has not reported yet is left out. Huge pages are reported at once, even if zero."""
    return tuple(
        Shortfall(resource, size, max(estimate.allocatable[resource] - offered[resource], 0))
        for resource, size in sorted(_sizes(estimate).items())
        if offered.get(resource) or (resource in offered and resource.startswith(HUGEPAGES))
    )


def _sizes(found: Machine) -> dict[str, int]:
    observed = (r for r in found.allocatable if r in _OBSERVED or r.startswith(HUGEPAGES))
    return {resource: found.capacity.get(resource, found.allocatable[resource]) for resource in observed}
