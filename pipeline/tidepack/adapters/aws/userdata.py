"""User data for AL2023 (nodeadm) and Bottlerocket. It states every kubelet setting that the planner assumed."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from email.message import Message
from typing import Any, NamedTuple

import tomli_w
import yaml

from tidepack.adapters.aws import custom
from tidepack.manifests.common import duration
from tidepack.model.base import digest
from tidepack.model.kubelet import DEFAULT_EVICTION, IMAGE_GC_HIGH, IMAGE_GC_LOW, Machine, option
from tidepack.model.kubelet_config import BOTTLEROCKET_FIXED, BOTTLEROCKET_NAMES
from tidepack.model.nodeclasses import BOTTLEROCKET, CUSTOM, NodeClassSpec
from tidepack.model.resources import (
    CPU,
    MEMORY,
    PODS,
    STORAGE,
    Quantity,
    format_resources,
    parse_amount,
    parse_quantity,
)
from tidepack.model.taints import Taint

MAX_BYTES = 16384
_NODEADM_CRITICAL_SECONDS = 30  # its shutdownGracePeriodCriticalPods from Kubernetes 1.34 on, of 150 in all
_CONTAINER_DIRECTORIES = ("/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods")


class _Dumper(yaml.CSafeDumper):
    """Also quotes text that only Go's parser takes for a boolean or a number, such as y and 1e3."""


_Dumper.add_implicit_resolver("!ambiguous", re.compile(r"[yYnN]$|[-+.0-9]"), None)


class ControlPlane(NamedTuple):
    name: str
    endpoint: str
    certificate: str  # base64
    service_cidr: str
    version: str

    @property
    def ipv6(self) -> bool:
        return ":" in self.service_cidr


def user_data(
    cluster: ControlPlane, spec: NodeClassSpec, machine: Machine, labels: Mapping[str, str], taints: Sequence[Taint]
) -> str:
    if spec.family == CUSTOM:
        return spec.user_data
    write = _bottlerocket if spec.family == BOTTLEROCKET else _al2023
    return write(
        cluster, spec, _kubelet(spec, machine), {k: v for k, v in sorted(labels.items()) if _may_set(k)}, taints
    )


def _may_set(key: str) -> bool:
    """A kubelet that is given another label under these domains does not start. They are patched on later."""
    domain = "." + key.rpartition("/")[0]
    return not domain.endswith((".kubernetes.io", ".k8s.io"))


def _kubelet(spec: NodeClassSpec, machine: Machine) -> dict[str, Any]:
    def text(values: Mapping[str, object]) -> dict[str, str]:
        return {name: str(value) for name, value in values.items()}

    kubelet = spec.kubelet
    gc_high, gc_low = _image_gc(spec)
    cpus = "" if kubelet.reserved_system_cpus is None else str(kubelet.reserved_system_cpus)
    settings = {
        "maxPods": machine.capacity[PODS],
        "kubeReserved": text(format_resources(machine.kube_reserved)),
        # Zeros too, or a value in the user's own part would shrink the node behind the planner's back.
        "systemReserved": text(dict.fromkeys((CPU, MEMORY, STORAGE), 0) | kubelet.system_reserved),
        "evictionHard": _thresholds(DEFAULT_EVICTION | kubelet.eviction_hard),
        "evictionSoft": _thresholds(kubelet.eviction_soft) or None,
        "evictionSoftGracePeriod": dict(kubelet.eviction_soft_grace_period) or None,
        "evictionMaxPodGracePeriod": kubelet.eviction_max_pod_grace_period,
        "clusterDNS": list(kubelet.cluster_dns) or None,
        "cpuCFSQuota": kubelet.cpu_cfs_quota,
        "imageGCHighThresholdPercent": gc_high,
        "imageGCLowThresholdPercent": gc_low,
        "cpuManagerPolicy": kubelet.cpu_manager_policy,
        "reservedSystemCPUs": "".join(cpus.split()) or None,  # The kubelet does not start on "1, 6".
    }
    return kubelet.passthrough() | {name: value for name, value in settings.items() if value is not None}


def _thresholds(signals: Mapping[str, Quantity]) -> dict[str, str]:
    """The kubelet does not start on a threshold of zero bytes, but it takes 0%, which means the same."""
    return {name: str(value) if parse_quantity(str(value).rstrip("%")) else "0%" for name, value in signals.items()}


def _image_gc(spec: NodeClassSpec) -> tuple[int | None, int | None]:
    """The kubelet does not start unless the low threshold is below the high one, so a default in the way is moved."""
    high, low = spec.kubelet.image_gc_high, spec.kubelet.image_gc_low
    gap = IMAGE_GC_HIGH - IMAGE_GC_LOW
    if re.search("image-?gc-?(high|low)", spec.user_data, re.IGNORECASE):  # The user's own part may set the other.
        return high, low
    if low is None and high is not None and high <= IMAGE_GC_LOW:
        return high, max(high - gap, 0)
    if high is None and low is not None and low >= IMAGE_GC_HIGH:
        return min(low + gap, 100), low
    return high, low


def _cpu_options(spec: NodeClassSpec) -> list[str]:
    return [name for name in sorted(spec.kubelet.cpu_manager_policy_options) if option(spec.kubelet, name)]


def _page_counts(spec: NodeClassSpec) -> dict[str, int]:
    """By the size of a page, the largest first: those are the hardest to find room for."""
    sizes = sorted(spec.hugepages, key=lambda size: -parse_amount(MEMORY, size))
    return {size: parse_amount(MEMORY, spec.hugepages[size]) // parse_amount(MEMORY, size) for size in sizes}


def _hugepage_scripts(spec: NodeClassSpec) -> list[Message]:
    """cloud-init runs a boothook at every boot, and before nodeadm starts the kubelet."""
    lines = [
        f"echo {count} > /sys/kernel/mm/hugepages/hugepages-{parse_amount(MEMORY, size) // 1024}kB/nr_hugepages\n"
        for size, count in _page_counts(spec).items()
    ]
    return [custom.part("text/cloud-boothook", "".join(["#!/bin/sh\n", *lines]))] if lines else []


def _shutdown_periods(spec: NodeClassSpec) -> dict[str, str]:
    """Clears those of nodeadm's periods beside which the kubelet would not start on the class's."""
    kubelet = spec.kubelet
    if kubelet.shutdown_grace_period_by_pod_priority:
        return {"shutdownGracePeriod": "0s", "shutdownGracePeriodCriticalPods": "0s"}
    if kubelet.shutdown_grace_period and (duration(kubelet.shutdown_grace_period) or 0) < _NODEADM_CRITICAL_SECONDS:
        return {"shutdownGracePeriodCriticalPods": "0s"}
    return {}


def _al2023(
    cluster: ControlPlane,
    spec: NodeClassSpec,
    kubelet: dict[str, Any],
    labels: Mapping[str, str],
    taints: Sequence[Taint],
) -> str:
    kubelet = _shutdown_periods(spec) | kubelet
    kubelet["registerWithTaints"] = [{"key": t.key, "value": t.value, "effect": t.effect} for t in taints]
    if options := _cpu_options(spec):
        kubelet["cpuManagerPolicyOptions"] = dict.fromkeys(options, "true")
    if "reservedSystemCPUs" in kubelet:  # nodeadm sets both cgroups, and the kubelet refuses them beside a CPU list
        kubelet |= {"kubeReservedCgroup": "", "systemReservedCgroup": ""}
    joining = {"name": cluster.name, "apiServerEndpoint": cluster.endpoint, "certificateAuthority": cluster.certificate}
    node: dict[str, Any] = {
        "cluster": joining | {"cidr": cluster.service_cidr},
        "kubelet": {"config": kubelet, "flags": ["--node-labels=" + ",".join(f"{k}={v}" for k, v in labels.items())]},
    }
    if spec.instance_store_policy:
        node["instance"] = {"localStorage": {"strategy": "RAID0"}}
    config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": node}
    whole = Message()
    # A boundary from the content: the same for every worker, and in no part by accident.
    whole["MIME-Version"], whole["Content-Type"] = "1.0", f'multipart/mixed; boundary="{digest(spec.user_data)}"'
    ours = custom.part(custom.NODE_CONFIG, yaml.dump(config, Dumper=_Dumper, width=MAX_BYTES))
    whole.set_payload([*custom.mime_parts(spec), *_hugepage_scripts(spec), ours])  # later wins
    return custom.as_text(whole)


def _bottlerocket(
    cluster: ControlPlane,
    spec: NodeClassSpec,
    kubelet: dict[str, Any],
    labels: Mapping[str, str],
    taints: Sequence[Taint],
) -> str:
    document = custom.bottlerocket_document(spec)
    settings = document.setdefault("settings", {})
    own = settings.setdefault("kubernetes", {})
    own |= {"cluster-name": cluster.name, "api-server": cluster.endpoint, "cluster-certificate": cluster.certificate}
    own |= {BOTTLEROCKET_NAMES[name]: value for name, value in kubelet.items() if name not in BOTTLEROCKET_FIXED}
    if cluster.ipv6:  # Bottlerocket takes the family of the node's address from this one
        own.setdefault("cluster-dns-ip", str(ipaddress.ip_network(cluster.service_cidr, strict=False)[10]))
    for size, count in _page_counts(spec).items():
        kernel = settings.setdefault("kernel", {})
        if size == "2Mi":  # every release has this setting, and the other came with 1.64
            kernel.setdefault("sysctl", {})["vm.nr_hugepages"] = str(count)
        else:
            kernel.setdefault("hugepages", {}).setdefault("static", {})[size] = {"count": str(count)}
    own |= {"cpu-manager-policy-options": _cpu_options(spec), "node-labels": own.get("node-labels", {}) | dict(labels)}
    own["node-taints"] = {
        t.key: [f"{same.value}:{same.effect}" for same in taints if same.key == t.key] for t in taints
    }
    if spec.instance_store_policy:
        # Before release 1.46, `bind` needs to be told the directories.
        steps = ["init"], ["bind", "--dirs", *_CONTAINER_DIRECTORIES]
        commands = [["apiclient", "ephemeral-storage", *step] for step in steps]
        settings.setdefault("bootstrap-commands", {})["000-instance-store"] = {
            "commands": commands,
            "mode": "always",
            "essential": True,
        }
    return tomli_w.dumps(document)
