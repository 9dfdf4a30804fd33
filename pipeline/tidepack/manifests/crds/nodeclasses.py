"""EC2NodeClasses."""

import re
import tomllib

import msgspec

from tidepack.manifests.common import Object, Source, Wire, at, decode
from tidepack.manifests.crds.capacity_reservations import check_reservation_terms
from tidepack.manifests.crds.kubelet import check_kubelet
from tidepack.manifests.crds.strict import as_document, read_spec
from tidepack.model.base import InputError
from tidepack.model.class_hashes import SELECTORS, launch_hash, spec_hash
from tidepack.model.interfaces import PRIMARY
from tidepack.model.nodeclasses import (
    BOTTLEROCKET,
    CUSTOM,
    EFA_ONLY,
    BlockDevice,
    NodeClass,
    NodeClassSpec,
    Observation,
    PlacementGroupSelector,
    SubnetTerm,
)
from tidepack.model.resources import MEMORY, STORAGE, parse_amount

_ALIAS = re.compile(r"(al2023|bottlerocket)@(latest|v[0-9.]{1,20})")
_PLACEMENT_GROUP_ID = re.compile(r"pg-[0-9a-z]{1,40}")
_PAGE_SIZES = ("2Mi", "1Gi")
_RESERVED_TAGS = ("aws:", "tidepack.dev/", "karpenter.sh/nodepool", "karpenter.sh/nodeclaim", "kubernetes.io/cluster/")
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
    check_reservation_terms(spec.capacity_reservation_selector_terms)
    _check_tags(spec.tags)
    check_kubelet(spec.kubelet, spec.family)
    _check_block_devices(spec.block_device_mappings)
    _check_hugepages(spec.hugepages)
    with at("spec.networkInterfaces"):
        _check_interfaces(spec)
    if spec.placement_group_selector:
        _check_placement_group(spec.placement_group_selector)
    if spec.family == BOTTLEROCKET:
        try:
            tomllib.loads(spec.user_data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"spec.userData: Bottlerocket takes TOML ({error})") from None
    return NodeClass(parsed.metadata.name, spec, spec_hash(spec), launch_hash(spec), parsed.status.observed_capacity)


def _check_selectors(spec: NodeClassSpec) -> None:
    terms = (spec.ami_selector_terms, spec.subnet_selector_terms, spec.security_group_selector_terms)
    for field, listed in zip(SELECTORS, terms, strict=True):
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
    elif spec.family != CUSTOM and not alias.startswith(spec.family.lower()):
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


def _check_block_devices(devices: tuple[BlockDevice, ...]) -> None:
    for index, device in enumerate(devices):
        with at(f"spec.blockDeviceMappings[{index}].ebs.volumeSize"):
            if not parse_amount(STORAGE, device.ebs.volume_size or 0) and not device.ebs.snapshot_id:
                raise InputError("a size or a snapshotID is needed")
        if device.ebs.volume_initialization_rate and not device.ebs.snapshot_id:
            raise InputError(f"spec.blockDeviceMappings[{index}].ebs.volumeInitializationRate: it needs a snapshotID")


def _check_interfaces(spec: NodeClassSpec) -> None:
    listed = spec.network_interfaces
    places = [(interface.network_card_index, interface.device_index) for interface in listed]
    efa_cards = [one.network_card_index for one in listed if one.interface_type != PRIMARY.interface_type]
    if len(set(places)) < len(places):
        raise InputError("two have the same networkCardIndex and deviceIndex")
    if listed and ((0, 0) not in places or listed[places.index((0, 0))].interface_type == EFA_ONLY):
        raise InputError("one must have networkCardIndex 0, deviceIndex 0 and an interfaceType other than efa-only")
    if len(set(efa_cards)) < len(efa_cards):
        raise InputError("a network card takes only one EFA")
    if len(listed) > 1 and spec.associate_public_ip_address:
        raise InputError("EC2 gives no public address to an instance with several; remove associatePublicIPAddress")


def _check_placement_group(selector: PlacementGroupSelector) -> None:
    if bool(selector.name) == bool(selector.id):
        raise InputError("spec.placementGroupSelector: set exactly one of name and id")
    if selector.id and not _PLACEMENT_GROUP_ID.fullmatch(selector.id):
        raise InputError(f"spec.placementGroupSelector.id: {selector.id[:40]!r} is not an id such as pg-0a1b2c3d")


def _check_hugepages(hugepages: dict[str, str]) -> None:
    for size, amount in hugepages.items():
        with at(f"spec.hugepages.{size[:40]}"):
            if size not in _PAGE_SIZES:
                raise InputError(f"the size of a page is {' or '.join(_PAGE_SIZES)}")
            if parse_amount(MEMORY, amount) % parse_amount(MEMORY, size):
                raise InputError(f"{amount[:40]!r} is not a whole number of pages; state their memory, such as 4Gi")
