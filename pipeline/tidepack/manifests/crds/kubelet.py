"""Checks a node class's `kubelet`, so that the kubelet starts and the node has the room that was planned."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tidepack.manifests.common import Document, at, duration
from tidepack.manifests.crds.strict import suggestion
from tidepack.model.base import InputError
from tidepack.model.kubelet import FULL_CORES, STRICT_RESERVATION, cpu_list, option, threshold
from tidepack.model.kubelet_config import BOTTLEROCKET_FIXED, BOTTLEROCKET_NAMES, PASSTHROUGH
from tidepack.model.nodeclasses import BOTTLEROCKET, Kubelet
from tidepack.model.resources import CPU, MEMORY, STORAGE, Quantity, parse_amount, parse_resources

_RESERVABLE = [CPU, MEMORY, STORAGE, "pid"]
_SIGNALS = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
]
# These choose which CPUs a pod gets, and not how many pods get some.
_ALIGNMENTS = ("distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache")
_CPU_OPTIONS = [FULL_CORES, STRICT_RESERVATION, *_ALIGNMENTS]
_NUMA_POLICIES = {"topologyManagerPolicy": ("restricted", "single-numa-node"), "memoryManagerPolicy": ("Static",)}
_IS_DURATION = re.compile(r"(Period|Frequency|Age|Timeout|Interval|TTL|CriticalPods)$")
_IMAGE_MINIMUM_GC_AGE = "2m"  # the kubelet's default


def refused_fields(kubelet: Document, family: str) -> Iterator[tuple[str, str]]:
    """Yields the name of each known field that cannot be used as it is written, and why."""
    for name, value in kubelet.items():
        if value in _NUMA_POLICIES.get(name, ()):
            yield name, f"with {value} the kubelet rejects pods that fit the node, and tidepack plans no NUMA nodes"
        elif family == BOTTLEROCKET and name in PASSTHROUGH and not _bottlerocket_has(name, value):
            yield name, "tidepack knows no Bottlerocket setting for it; if there is one, set that in userData"


def _bottlerocket_has(name: str, value: object) -> bool:
    if name in BOTTLEROCKET_FIXED:  # a file's value is still text here
        return str(value).lower() == str(BOTTLEROCKET_FIXED[name]).lower()
    return name in BOTTLEROCKET_NAMES


def check_kubelet(kubelet: Kubelet, family: str) -> None:
    for name, problem in refused_fields(kubelet.passthrough(), family):
        raise InputError(f"spec.kubelet.{name}: {problem}")
    _check_maps(kubelet)
    _check_durations(kubelet.passthrough(), "spec.kubelet")
    with at("spec.kubelet.containerLogMaxSize"):
        parse_amount(STORAGE, kubelet.container_log_max_size or 0)
    for name, problem in _conflicts(kubelet):
        raise InputError(f"spec.kubelet.{name}: {problem}, or the kubelet will not start")
    _check_pinning(kubelet)


def _check_maps(kubelet: Kubelet) -> None:
    maps: dict[str, tuple[Mapping[str, Quantity], list[str]]] = {
        "kubeReserved": (kubelet.kube_reserved, _RESERVABLE),
        "systemReserved": (kubelet.system_reserved, _RESERVABLE),
        "evictionHard": (kubelet.eviction_hard, _SIGNALS),
        "evictionSoft": (kubelet.eviction_soft, _SIGNALS),
        "evictionMinimumReclaim": (kubelet.eviction_minimum_reclaim, _SIGNALS),
        "cpuManagerPolicyOptions": (kubelet.cpu_manager_policy_options, _CPU_OPTIONS),
    }
    for field, (values, known) in maps.items():
        for name, value in values.items():
            with at(f"spec.kubelet.{field}.{name}"):
                if name not in known:
                    raise InputError(f"not supported{suggestion(name, known)}")
                if known is _SIGNALS:
                    threshold(value, 0)
                elif known is not _RESERVABLE and str(value).lower() not in ("true", "false"):
                    raise InputError(f"{value!r} is neither true nor false")
    with at("spec.kubelet.evictionSoftGracePeriod"):
        if kubelet.eviction_soft.keys() != kubelet.eviction_soft_grace_period.keys():
            raise InputError("it needs the same signals as evictionSoft")
        for period in kubelet.eviction_soft_grace_period.values():
            duration(period)


def _check_durations(fields: Mapping[str, Any], path: str) -> None:
    for name, value in fields.items():
        if isinstance(value, dict):
            _check_durations(value, f"{path}.{name}")
        elif isinstance(value, str) and _IS_DURATION.search(name):
            with at(f"{path}.{name}"):
                if duration(value) is None:
                    raise InputError("the kubelet takes a duration such as 30s, and not Never")


def _conflicts(kubelet: Kubelet) -> Iterator[tuple[str, str]]:
    def seconds(text: str) -> float:
        return duration(text or "0") or 0

    lowest = 0 if kubelet.image_gc_low is None else kubelet.image_gc_low
    highest = 100 if kubelet.image_gc_high is None else kubelet.image_gc_high
    if lowest >= highest:
        yield "imageGCLowThresholdPercent", "it must be below imageGCHighThresholdPercent, and both from 0 to 100"
    if 0 < seconds(kubelet.image_maximum_gc_age) <= seconds(kubelet.image_minimum_gc_age or _IMAGE_MINIMUM_GC_AGE):
        yield "imageMaximumGCAge", f"it must be above imageMinimumGCAge, which is {_IMAGE_MINIMUM_GC_AGE} by default"
    if kubelet.serialize_image_pulls and (kubelet.max_parallel_image_pulls or 1) > 1:
        yield "maxParallelImagePulls", "more than 1 needs serializeImagePulls: false"
    whole, critical = seconds(kubelet.shutdown_grace_period), seconds(kubelet.shutdown_grace_period_critical_pods)
    if kubelet.shutdown_grace_period and critical > whole:
        yield "shutdownGracePeriodCriticalPods", "it must not be above shutdownGracePeriod"
    if kubelet.shutdown_grace_period_by_pod_priority and (whole or critical):
        yield "shutdownGracePeriodByPodPriority", "it must be the only shutdown grace period"
    if kubelet.reserved_system_cpus not in (None, ""):
        if kubelet.kube_reserved_cgroup or kubelet.system_reserved_cgroup:
            yield "reservedSystemCPUs", "it must not be set beside kubeReservedCgroup or systemReservedCgroup"
        if any("reserved" in enforced for enforced in kubelet.enforce_node_allocatable or ()):  # it needs its cgroup
            yield "enforceNodeAllocatable", "it must list only pods or none beside reservedSystemCPUs"
    if all(option(kubelet, name) for name in _ALIGNMENTS):
        yield "cpuManagerPolicyOptions", f"{' and '.join(_ALIGNMENTS)} must not both be on"


def _check_pinning(kubelet: Kubelet) -> None:
    kube = parse_resources(kubelet.kube_reserved, "spec.kubelet.kubeReserved")
    system = parse_resources(kubelet.system_reserved, "spec.kubelet.systemReserved")
    with at("spec.kubelet.reservedSystemCPUs"):
        listed = cpu_list(kubelet.reserved_system_cpus)
    if kubelet.cpu_manager_policy != "static":
        if kubelet.cpu_manager_policy_options:
            raise InputError("spec.kubelet.cpuManagerPolicyOptions: these need cpuManagerPolicy: static")
    elif kube.get(CPU) == 0 and not system.get(CPU) and not listed:
        raise InputError(
            "spec.kubelet.cpuManagerPolicy: static needs reserved CPU, or the kubelet will not start; "
            "set kubeReserved.cpu, systemReserved.cpu or reservedSystemCPUs"
        )
