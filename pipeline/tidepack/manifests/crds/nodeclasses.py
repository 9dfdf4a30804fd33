"""EC2NodeClasses."""

import re
import tomllib
from collections.abc import Mapping

import msgspec

from tidepack.manifests.common import Object, Source, Wire, at, decode, duration
from tidepack.manifests.crds.strict import as_document, read_spec, suggestion
from tidepack.model.base import InputError, digest
from tidepack.model.kubelet import FULL_CORES, STRICT_RESERVATION, cpu_list, threshold
from tidepack.model.nodeclasses import BOTTLEROCKET, Kubelet, NodeClass, NodeClassSpec, Observation, SubnetTerm
from tidepack.model.resources import CPU, MEMORY, STORAGE, Quantity, parse_amount, parse_resources

_ALIAS = re.compile(r"(al2023|bottlerocket)@(latest|v[0-9.]{1,20})")
_RESERVABLE = [CPU, MEMORY, STORAGE, "pid"]
_SIGNALS = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
]
_RESERVED_TAGS = ("aws:", "tidepack.dev/", "karpenter.sh/nodepool", "karpenter.sh/nodeclaim", "kubernetes.io/cluster/")
_SELECTORS = ("amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms")
_MAX_TAGS = 40  # EC2 allows 50, and some are ours or AWS's


class _Status(Wire):
    observed_capacity: dict[str, Observation] = {}


class _NodeClass(Object):
    status: _Status = msgspec.field(default_factory=_Status)


def read_node_class(source: Source, dropped: list[str] | None = None) -> NodeClass:
    document = as_document(source)
    parsed, spec = decode(document, _NodeClass), read_spec(document, NodeClassSpec, dropped)
    if bool(spec.role) == bool(spec.instance_profile):
        raise InputError("spec: set exactly one of role and instanceProfile")
    _check_selectors(spec)
    _check_tags(spec.tags)
    _check_kubelet(spec.kubelet)
    for index, device in enumerate(spec.block_device_mappings):
        with at(f"spec.blockDeviceMappings[{index}].ebs.volumeSize"):
            if not parse_amount(STORAGE, device.ebs.volume_size or 0) and not device.ebs.snapshot_id:
                raise InputError("a size or a snapshotID is needed")
    if spec.family == BOTTLEROCKET:
        try:
            tomllib.loads(spec.user_data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"spec.userData: Bottlerocket takes TOML ({error})") from None
    # The hash uses manifest names and omits defaults, so that a release which adds a field does not drift every node.
    launched = {name: value for name, value in msgspec.to_builtins(spec).items() if name not in _SELECTORS}
    return NodeClass(parsed.metadata.name, spec, digest(spec), digest(launched), parsed.status.observed_capacity)


def _check_selectors(spec: NodeClassSpec) -> None:
    terms = (spec.ami_selector_terms, spec.subnet_selector_terms, spec.security_group_selector_terms)
    for field, listed in zip(_SELECTORS, terms, strict=True):
        for index, selector in enumerate(listed):
            if not _selects_something(selector):
                raise InputError(f"spec.{field}[{index}]: an empty term would select everything")
    alias = next((selector.alias for selector in spec.ami_selector_terms if selector.alias), "")
    if not alias:
        if spec.ami_family is None:
            raise InputError("spec.amiFamily: needed unless amiSelectorTerms has an alias")
    elif not _ALIAS.fullmatch(alias):
        raise InputError(f"spec.amiSelectorTerms: alias {alias!r} is not supported; use al2023@… or bottlerocket@…")
    elif len(spec.ami_selector_terms) > 1:
        raise InputError("spec.amiSelectorTerms: an alias must be the only term")
    elif not alias.startswith(spec.family.lower()):
        raise InputError(f"spec.amiFamily: {spec.family} does not go with the alias {alias}")


def _selects_something(selector: SubnetTerm) -> bool:
    return any(value for name, value in msgspec.structs.asdict(selector).items() if name != "owner")


def is_reserved_tag(key: str) -> bool:
    return key.lower().startswith(_RESERVED_TAGS) or key == "eks:eks-cluster-name"


def _check_tags(tags: dict[str, str]) -> None:
    if len(tags) > _MAX_TAGS:
        raise InputError(f"spec.tags: at most {_MAX_TAGS} are allowed")
    for key, value in tags.items():
        if is_reserved_tag(key):
            raise InputError(f"spec.tags: the key {key} is reserved")
        if not 0 < len(key) <= 127 or len(value) > 256:
            raise InputError(f"spec.tags: {key[:40]!r} passes EC2's limits of 127 characters a key and 256 a value")


def _check_kubelet(kubelet: Kubelet) -> None:
    maps: dict[str, tuple[Mapping[str, Quantity], list[str]]] = {
        "kubeReserved": (kubelet.kube_reserved, _RESERVABLE),
        "systemReserved": (kubelet.system_reserved, _RESERVABLE),
        "evictionHard": (kubelet.eviction_hard, _SIGNALS),
        "evictionSoft": (kubelet.eviction_soft, _SIGNALS),
        "cpuManagerPolicyOptions": (kubelet.cpu_manager_policy_options, [FULL_CORES, STRICT_RESERVATION]),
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
    lowest = 0 if kubelet.image_gc_low is None else kubelet.image_gc_low
    highest = 100 if kubelet.image_gc_high is None else kubelet.image_gc_high
    if lowest >= highest:
        raise InputError(
            "spec.kubelet.imageGCLowThresholdPercent: it must be below imageGCHighThresholdPercent, "
            "and both from 0 to 100, or the kubelet will not start"
        )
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
