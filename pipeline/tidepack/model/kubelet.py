"""What a kubelet keeps back and what it offers. The planner and the user data both come from here."""

import math
import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from tidepack.model.addresses import PREFIX_SIZE
from tidepack.model.base import InputError
from tidepack.model.catalog import InstanceType
from tidepack.model.interfaces import as_launched, efa_only_on_first_card, network_resources
from tidepack.model.nodeclasses import BOTTLEROCKET, CUSTOM, Kubelet, NodeClassSpec
from tidepack.model.resources import (
    CPU,
    EBS_VOLUMES,
    GIB,
    MEMORY,
    MIB,
    ODD_PINNING,
    PINNED_CPUS,
    PODS,
    STORAGE,
    Quantity,
    Resources,
    is_extended,
    parse_amount,
    parse_quantity,
)

FULL_CORES, STRICT_RESERVATION = "full-pcpus-only", "strict-cpu-reservation"
DEFAULT_EVICTION: dict[str, Quantity] = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
}
IMAGE_GC_HIGH, IMAGE_GC_LOW = 85, 80  # the kubelet's defaults, in percent
_VM_OVERHEAD = 0.075  # of nominal memory; generous, so that a node has at least what was planned
_CPU_RANGE = re.compile(r"(\d{1,4})(?:-(\d{1,4}))?", re.ASCII)


class Machine(NamedTuple):
    """An instance type as one node class boots it."""

    capacity: Resources
    allocatable: Resources
    kube_reserved: Resources

    def launched_for(self, spec: NodeClassSpec, requests: Container[str]) -> "Machine":
        capacity, allocatable = (as_launched(amounts, spec, requests) for amounts in (self.capacity, self.allocatable))
        return self._replace(capacity=capacity, allocatable=allocatable)


def machine(kind: InstanceType, spec: NodeClassSpec, reserved_enis: int = 0, memory: int | None = None) -> Machine:
    """`memory` is an observed capacity, which replaces the estimate.

    It has the EFA devices that it would get if its pods asked for one; `launched_for` takes them off.
    """
    kubelet, hugepages = spec.kubelet, spec.hugepage_resources
    pods = _default_max_pods(kind, spec, reserved_enis) if kubelet.max_pods is None else kubelet.max_pods
    if kubelet.pods_per_core:
        pods = min(pods, kubelet.pods_per_core * kind.vcpus)
    if memory is None:
        nominal = kind.memory_mib - (64 if kind.arch == "arm64" else 0)
        memory = (nominal - math.ceil(nominal * _VM_OVERHEAD)) * MIB
    capacity = {CPU: kind.vcpus * 1000, MEMORY: memory, PODS: pods, STORAGE: _disk(kind, spec)}
    capacity |= {resource: count for resource, count in kind.devices.items() if is_extended(resource)}
    capacity |= network_resources(kind, spec) | hugepages
    kube_reserved = {
        CPU: _reserved_millicores(kind.vcpus),
        MEMORY: (255 + 11 * (pods if spec.family == BOTTLEROCKET else _eni_pods(kind, 0))) * MIB,
        STORAGE: GIB,
    }
    kube_reserved.update((name, parse_amount(name, q)) for name, q in kubelet.kube_reserved.items())
    allocatable = dict(capacity)
    for resource in (CPU, MEMORY, STORAGE):
        system = parse_amount(resource, kubelet.system_reserved.get(resource, 0))
        allocatable[resource] -= kube_reserved[resource] + system
    if listed := cpu_list(kubelet.reserved_system_cpus):
        allocatable[CPU] = (kind.vcpus - len(listed)) * 1000
    eviction = DEFAULT_EVICTION | kubelet.eviction_hard
    allocatable[MEMORY] -= threshold(eviction["memory.available"], memory) + sum(hugepages.values())
    allocatable[STORAGE] -= threshold(eviction["nodefs.available"], capacity[STORAGE])
    # The kubelet does not start if it must keep back more than there is, or a CPU that the machine lacks.
    if min(allocatable.values()) < 0 or (listed and listed[-1] >= kind.vcpus):
        allocatable = dict.fromkeys(allocatable, 0)
    if kind.ebs_attachments:
        allocatable[EBS_VOLUMES] = _ebs_slots(kind, spec)
    allocatable |= pinning_limits(kubelet, kind.threads_per_core, capacity, allocatable)
    return Machine(capacity, allocatable, kube_reserved)


def reserved_cpus(kubelet: Kubelet, threads: int, capacity: Mapping[str, int], room: Mapping[str, int]) -> list[int]:
    """The CPUs that no pinned pod gets: from the lowest physical core up, siblings together."""
    if listed := cpu_list(kubelet.reserved_system_cpus):
        return listed
    if kubelet.cpu_manager_policy != "static":
        return []
    cores = max(capacity[CPU] // 1000 // threads, 1)
    count = -((room[CPU] - capacity[CPU]) // 1000)
    return [index // threads + index % threads * cores for index in range(count)]


def pinning_limits(kubelet: Kubelet, threads: int, capacity: Mapping[str, int], room: Mapping[str, int]) -> Resources:
    """What the static CPU manager admits, as internal resources."""
    if kubelet.cpu_manager_policy != "static":
        return {}
    vcpus, reserved = capacity[CPU] // 1000, reserved_cpus(kubelet, threads, capacity, room)
    limits, kept = {}, len(reserved)
    if option(kubelet, FULL_CORES) and threads > 1:
        limits[ODD_PINNING] = 0
        kept = threads * len({cpu % max(vcpus // threads, 1) for cpu in reserved})
    if option(kubelet, STRICT_RESERVATION) and kept == len(reserved):
        kept += 1  # or the shared pool, where DaemonSets run, could end up with no CPU at all
    return limits | {PINNED_CPUS: max(vcpus - kept, 0)}


def option(kubelet: Kubelet, name: str) -> bool:
    return kubelet.cpu_manager_policy_options.get(name, "").lower() == "true"


def cpu_list(text: str | int | None) -> list[int]:
    """Reads a list such as `0-1,4`."""
    if text is None or text == "":
        return []
    cpus: set[int] = set()
    for part in str(text).split(","):
        match = _CPU_RANGE.fullmatch(part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"{text!r} is not a CPU list such as 0-1,4")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(cpus)


def threshold(value: Quantity, capacity: int) -> int:
    """An eviction threshold in bytes. 100% turns it off."""
    if not str(value).endswith("%"):
        return parse_amount(MEMORY, value)
    percent = parse_quantity(str(value)[:-1])
    if not 0 <= percent <= 100:
        raise InputError(f"{value!r} is not between 0% and 100%")
    return 0 if percent == 100 else -(-capacity * percent.numerator // (100 * percent.denominator))


def _default_max_pods(kind: InstanceType, spec: NodeClassSpec, reserved_enis: int) -> int:
    reserved_enis += efa_only_on_first_card(spec)
    if not spec.ip_prefix_count or spec.family == CUSTOM:  # nothing would tell a custom image of the higher limit
        return _eni_pods(kind, reserved_enis)
    # These caps are the ones that EKS gives its managed node groups.
    return min(_eni_pods(kind, reserved_enis, PREFIX_SIZE), 250 if kind.vcpus > 30 else 110)


def _eni_pods(kind: InstanceType, reserved_enis: int, addresses_per_slot: int = 1) -> int:
    enis = kind.enis - reserved_enis
    return enis * (kind.ips_per_eni - 1) * addresses_per_slot + 2 if enis > 0 else 0


def _reserved_millicores(vcpus: int) -> int:
    return 60 + 10 * (vcpus > 1) + 5 * min(max(vcpus - 2, 0), 2) + max(vcpus - 4, 0) * 5 // 2


def _disk(kind: InstanceType, spec: NodeClassSpec) -> int:
    if spec.instance_store_policy and kind.local_nvme_gb:
        return kind.local_nvme_gb * 10**9
    data_device = "/dev/xvdb" if spec.family == BOTTLEROCKET else "/dev/xvda"
    if spec.family == CUSTOM and spec.block_device_mappings:
        data_device = spec.block_device_mappings[0].device_name
    for device in sorted(spec.block_device_mappings, key=lambda device: not device.root_volume):
        if (device.root_volume or device.device_name == data_device) and device.ebs.volume_size:
            return parse_amount(STORAGE, device.ebs.volume_size)
    return 20 * GIB


def _ebs_slots(kind: InstanceType, spec: NodeClassSpec) -> int:
    # Nitro types with fewer than 32 slots share them with network interfaces, which the CNI adds as pods arrive.
    shared = kind.hypervisor != "xen" and kind.ebs_attachments < 32
    boot_disks = len(spec.block_device_mappings) or (2 if spec.family == BOTTLEROCKET else 1)
    return max(kind.ebs_attachments - boot_disks - (kind.enis - 1 if shared else 0), 0)
