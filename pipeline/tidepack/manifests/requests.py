"""What a pod asks of a node, by kube-scheduler's arithmetic."""

from collections.abc import Iterator
from typing import NamedTuple

from tidepack.manifests.podspec import Container, PodObject
from tidepack.model.base import Value
from tidepack.model.resources import (
    CPU,
    MEMORY,
    ODD_PINNING,
    PINNED_CPUS,
    PODS,
    Resources,
    add,
    largest,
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
    apps = list(_sized(pod, pod.spec.containers, "containers", defaults))
    inits = list(_sized(pod, pod.spec.init_containers, "initContainers", defaults))
    sidecars: Resources = {}
    peaks = []
    for init in inits:
        if init.container.restart_policy == "Always":
            add(sidecars, init.requests)
        else:
            peaks.append(summed((sidecars, init.requests)))
    total = summed((sidecars, *(app.requests for app in apps)))
    if peaks:
        total = largest((total, *peaks))
    if (own := pod.spec.resources) and (own.requests or own.limits):
        # A pod-level limit becomes the request only where no container asks for that resource.
        total = parse_resources(own.limits, "resources.limits") | total
        total |= parse_resources(own.requests, "resources.requests")
    else:
        total |= _pinning(apps + inits)
    add(total, parse_resources(pod.spec.overhead, "overhead"))
    return {resource: amount for resource, amount in total.items() if amount} | {PODS: 1}


def _sized(pod: PodObject, containers: list[Container], field: str, defaults: ContainerDefaults) -> Iterator[_Sized]:
    for index, container in enumerate(containers):
        limits = parse_resources(container.resources.limits, f"{field}[{index}].resources.limits")
        asked = parse_resources(container.resources.requests, f"{field}[{index}].resources.requests")
        requests = defaults.requests | limits | asked
        for status in pod.status.container_statuses + pod.status.init_container_statuses:
            if status.name == container.name and status.resources:  # in mid-resize the larger one counts
                requests = largest((requests, parse_resources(status.resources.requests, "status")))
        yield _Sized(container, requests, defaults.limits | limits)


def _pinning(containers: list[_Sized]) -> Resources:
    """The whole CPUs that the static policy would pin. Init containers count too: theirs may never be reused."""
    for sized in containers:
        if not all(sized.limits.get(name) and sized.limits[name] == sized.requests[name] for name in (CPU, MEMORY)):
            return {}
    counts = [sized.requests[CPU] // 1000 for sized in containers if sized.requests[CPU] % 1000 == 0]
    return {PINNED_CPUS: sum(counts), ODD_PINNING: int(any(count % 2 for count in counts))}
