"""A pod's effective resource requests, computed as kube-scheduler does."""

from typing import NamedTuple

from tidepack.manifests.core.podspec import Container, ContainerStatus, PodObject, PodSpec
from tidepack.model.base import Value
from tidepack.model.pods import ContainerSize
from tidepack.model.resources import (
    CPU,
    HOST_NETWORK,
    MEMORY,
    ODD_PINNING,
    PINNED_CPUS,
    PODS,
    Resources,
    add,
    largest,
    parse_amount,
    parse_resources,
    summed,
)


class ContainerDefaults(Value, frozen=True):
    """A namespace's LimitRange."""

    requests: Resources = {}
    limits: Resources = {}


NO_DEFAULTS = ContainerDefaults()


class _Sized(NamedTuple):
    container: Container
    requests: Resources
    limits: Resources


def pod_requests(pod: PodObject, defaults: ContainerDefaults) -> Resources:
    apps = _sized(pod, pod.spec.containers, "containers", defaults)
    inits = _sized(pod, pod.spec.init_containers, "initContainers", defaults)
    total: Resources = {}
    peaks = []
    for init in inits:
        if init.container.restart_policy == "Always":
            add(total, init.requests)
        else:  # it runs beside the sidecars declared before it
            peaks.append(summed((total, init.requests)))
    for app in apps:
        add(total, app.requests)
    if peaks:
        total = largest((total, *peaks))
    if (own := pod.spec.resources) and (own.requests or own.limits):
        # A pod-level limit becomes the request where no container asks for that resource, and always for huge pages.
        limits = parse_resources(own.limits, "resources.limits")
        total = limits | total | {name: amount for name, amount in limits.items() if name.startswith("hugepages-")}
        total |= parse_resources(own.requests, "resources.requests")
    else:
        total |= _pinning(apps + inits)
    total[HOST_NETWORK] = int(pod.spec.host_network)
    if pod.spec.overhead:
        add(total, parse_resources(pod.spec.overhead, "overhead"))
    return {resource: amount for resource, amount in total.items() if amount} | {PODS: 1}


def container_sizes(spec: PodSpec) -> tuple[ContainerSize, ...]:
    """Of the containers that run for the pod's whole life."""
    sizes = []
    for container in spec.containers + [init for init in spec.init_containers if init.restart_policy == "Always"]:
        asked = container.resources.limits | container.resources.requests
        cpu, memory = parse_amount(CPU, asked.get(CPU, 0)), parse_amount(MEMORY, asked.get(MEMORY, 0))
        sizes.append(ContainerSize(container.name, cpu, memory))
    return tuple(sizes)


def _sized(pod: PodObject, containers: list[Container], field: str, defaults: ContainerDefaults) -> list[_Sized]:
    sized = []
    for index, container in enumerate(containers):
        limits = parse_resources(container.resources.limits, f"{field}[{index}].resources.limits")
        asked = parse_resources(container.resources.requests, f"{field}[{index}].resources.requests")
        requests = defaults.requests | limits | asked
        for status in pod.status.container_statuses + pod.status.init_container_statuses:
            if status.name == container.name:
                requests = _during_resize(pod, requests, status)
        sized.append(_Sized(container, requests, defaults.limits | limits))
    return sized


def _during_resize(pod: PodObject, wanted: Resources, status: ContainerStatus) -> Resources:
    """The larger of what the container has and what it wants, unless the node can never give it that."""
    if status.resources is None:
        return wanted
    held = [parse_resources(amounts, "status") for amounts in (status.resources.requests, status.allocated_resources)]
    infeasible = pod.status.resize == "Infeasible" or any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible" for condition in pod.status.conditions
    )
    return largest(held if infeasible else (wanted, *held))


def _pinning(containers: list[_Sized]) -> Resources:
    """The whole CPUs that the static policy would pin. Init containers count, as theirs may not be reused."""
    for sized in containers:
        for name in (CPU, MEMORY):
            if not sized.limits.get(name) or sized.limits[name] != sized.requests.get(name):
                return {}
    counts = [sized.requests[CPU] // 1000 for sized in containers if sized.requests[CPU] % 1000 == 0]
    return {PINNED_CPUS: sum(counts), ODD_PINNING: int(any(count % 2 for count in counts))}
