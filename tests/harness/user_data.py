"""Reads user data as nodeadm or Bottlerocket would, and refuses what would keep a real node from joining."""

import email
import functools
import re
import tomllib
from dataclasses import dataclass, field

import yaml

OWN_LABELS = {
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
}
SCRIPTS = ("text/x-shellscript", "text/cloud-boothook")
PAGE_SIZES = {2048: "2Mi", 1048576: "1Gi"}


class BootFailure(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    family: str
    cluster: dict  # name, endpoint, certificate and, for nodeadm, cidr
    labels: dict
    taints: list
    max_pods: int | None
    pods_per_core: int | None
    kube_reserved: dict
    system_reserved: dict
    eviction_hard: dict
    reserved_cpus: str | None
    raid0: bool = False
    hugepages: dict = field(default_factory=dict)  # bytes, by resource


@functools.lru_cache(maxsize=256)
def read(text, family=None):
    """`family` is the image's; None accepts either format."""
    if not text.strip():
        raise BootFailure("there is no user data")
    family = family or ("al2023" if "node.eks.aws" in text else "bottlerocket")
    try:
        settings = _nodeadm(text) if family == "al2023" else _bottlerocket(text)
        for key in settings.labels:
            if not may_set(key):
                raise BootFailure(f"a kubelet may not set the label {key}")
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BootFailure(f"this is not {family} user data: {error!r}") from error
    return settings


def may_set(key):
    domain = "." + key.rpartition("/")[0]
    if key in OWN_LABELS or domain.endswith((".node.kubernetes.io", ".kubelet.kubernetes.io")):
        return True
    return not domain.endswith((".kubernetes.io", ".k8s.io"))


def _merge(earlier, later):
    merged = dict(earlier)
    for key, value in later.items():
        if key == "flags":
            value = merged.get(key, []) + value
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = _merge(merged[key], value)
        merged[key] = value
    return merged


def _taint(key, value, effect):
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def _nodeadm(text):
    message, documents, scripts = email.message_from_string(text), [text], ""
    if message.is_multipart():
        if message.defects:
            raise BootFailure(f"the MIME document is broken: {message.defects}")
        parts = [part for part in message.get_payload() if part.get_content_type() == "application/node.eks.aws"]
        documents = [part.get_payload(decode=True) for part in parts]
        runnable = (part for part in message.get_payload() if part.get_content_type() in SCRIPTS)
        scripts = "\n".join(part.get_payload(decode=True).decode(errors="replace") for part in runnable)
    pages = re.findall(r"^echo (\d+) > /sys/kernel/mm/hugepages/hugepages-(\d+)kB/nr_hugepages$", scripts, re.MULTILINE)
    spec = {}
    for document in map(yaml.safe_load, documents):
        if (document["apiVersion"], document["kind"]) != ("node.eks.aws/v1alpha1", "NodeConfig"):
            raise BootFailure("a nodeadm part is not a node.eks.aws/v1alpha1 NodeConfig")
        spec = _merge(spec, document.get("spec", {}))
    kubelet, cluster = spec.get("kubelet", {}), spec["cluster"]
    config = kubelet.get("config", {})
    labels, taints, max_pods = {}, config.get("registerWithTaints", []), config.get("maxPods")
    # systemd splits the flags at spaces and drops their quotes.
    for name, value in re.findall(r"--([\w-]+)[= ](\S*)", " ".join(kubelet.get("flags", [])).replace('"', "")):
        items = list(filter(None, value.split(",")))
        if name == "node-labels":
            labels |= dict(item.split("=", 1) for item in items)
        elif name == "register-with-taints":
            taints = [_taint(*re.fullmatch(r"([^=:]+)=?([^:]*):(\w+)", item).groups()) for item in items]
        elif name == "max-pods":
            max_pods = int(value)
    cgroups = config.get("kubeReservedCgroup"), config.get("systemReservedCgroup")
    if config.get("reservedSystemCPUs") and cgroups != ("", ""):
        raise BootFailure("reservedSystemCPUs needs kubeReservedCgroup and systemReservedCgroup to be empty")
    return Settings(
        family="al2023",
        cluster={
            "name": cluster["name"],
            "endpoint": cluster["apiServerEndpoint"],
            "certificate": cluster["certificateAuthority"],
            "cidr": cluster["cidr"],
        },
        labels=labels,
        taints=taints,
        max_pods=_typed(max_pods, int),
        pods_per_core=_typed(config.get("podsPerCore"), int),
        kube_reserved=_strings(config.get("kubeReserved", {})),
        system_reserved=_strings(config.get("systemReserved", {})),
        eviction_hard=_strings(config.get("evictionHard", {})),
        reserved_cpus=_typed(config.get("reservedSystemCPUs"), str),
        raid0=spec.get("instance", {}).get("localStorage", {}).get("strategy") == "RAID0",
        hugepages=_hugepages({PAGE_SIZES[int(kib)]: count for count, kib in pages}),
    )


def _bottlerocket(text):
    settings = tomllib.loads(text)["settings"]
    table, kernel = settings["kubernetes"], settings.get("kernel", {})
    static = kernel.get("hugepages", {}).get("static", {})
    pages = {size: _typed(static[size]["count"], str) for size in PAGE_SIZES.values() if size in static}
    if count := _strings(kernel.get("sysctl", {})).get("vm.nr_hugepages"):
        pages["2Mi"] = count
    return Settings(
        family="bottlerocket",
        cluster={
            "name": table["cluster-name"],
            "endpoint": table["api-server"],
            "certificate": table["cluster-certificate"],
        },
        labels=_strings(table.get("node-labels", {})),
        taints=[
            _taint(key, *entry.split(":"))
            for key, entries in table.get("node-taints", {}).items()
            for entry in ([entries] if isinstance(entries, str) else entries)
        ],
        max_pods=_typed(table.get("max-pods"), int),
        pods_per_core=None,
        kube_reserved=_strings(table.get("kube-reserved", {})),
        system_reserved=_strings(table.get("system-reserved", {})),
        eviction_hard=_strings(table.get("eviction-hard", {})),
        reserved_cpus=_typed(table.get("reserved-cpus"), str),
        raid0="ephemeral-storage" in str(settings.get("bootstrap-commands", "")),
        hugepages=_hugepages(pages),
    )


def _hugepages(counts):
    return {f"hugepages-{size}": int(counts[size]) * kib * 1024 for kib, size in PAGE_SIZES.items() if size in counts}


def _typed(value, kind):
    if value is not None and not isinstance(value, kind):
        raise BootFailure(f"{value!r} is not of type {kind.__name__}")
    return value


def _strings(table):
    # An unquoted dotted key in TOML shows up here as a nested table.
    return {key: _typed(value, str) for key, value in table.items()}
