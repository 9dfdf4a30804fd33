"""The hashes of a node class: of its whole spec, and of what it launches, by which a node is found to have drifted.

Both are stored, so they must never change for a class that an earlier release could read. They tell a default that is
written out from one that is left out. Drift therefore compares the hashes of all spellings.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from tidepack.model.base import digest, encode
from tidepack.model.kubelet import DEFAULT_EVICTION, IMAGE_GC_HIGH, IMAGE_GC_LOW
from tidepack.model.nodeclasses import CUSTOM, BlockDevice, NodeClass, NodeClassSpec

Fields = dict[str, Any]
SELECTORS = ("amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms")
# The kubelet's own defaults. They hold only if the user data does not set another value.
_KUBELET_DEFAULTS = {
    "cpuCFSQuota": True,
    "imageGCHighThresholdPercent": IMAGE_GC_HIGH,
    "imageGCLowThresholdPercent": IMAGE_GC_LOW,
}
_SETS_A_KUBELET_DEFAULT = re.compile(r"cfs-?quota|image-?gc", re.IGNORECASE)


def spec_hash(spec: NodeClassSpec) -> str:
    """It hashes plain maps, since msgspec gives a struct of 16 fields or more other bytes, however few are set."""
    return digest(msgspec.Raw(msgspec.msgpack.encode(msgspec.to_builtins(spec, order="deterministic"))))


def launch_hash(spec: NodeClassSpec) -> str:
    return digest(_launched(spec))


def launches_alike(node_class: NodeClass, stored_hash: str) -> bool:
    """Whether the class differs from the one with that hash in nothing that drifts a node."""
    return stored_hash == node_class.launch_hash or stored_hash in _hashes_of_spellings(encode(node_class.spec))


def _launched(spec: NodeClassSpec) -> Fields:
    """It uses manifest names and omits defaults, so that a release which adds a field does not drift every node."""
    fields = {name: value for name, value in msgspec.to_builtins(spec).items() if name not in SELECTORS}
    fields.pop("capacityReservationSelectorTerms", None)  # drift compares the reservations that they find
    # These count only as being set. Drift compares the group that is selected, and ignores the number of prefixes.
    for name in ("placementGroupSelector", "ipPrefixCount"):
        if name in fields:
            fields[name] = bool(fields[name])
    optional = ("ipPrefixCount", "connectionTracking", "cpuOptions")
    return {name: value for name, value in fields.items() if value or name not in optional}


@lru_cache(maxsize=64)
def _hashes_of_spellings(encoded: bytes) -> frozenset[str]:
    spec = msgspec.msgpack.decode(encoded, type=NodeClassSpec)
    fields = _launched(spec)
    # For each field, the values that mean the same. None leaves it out.
    choices: dict[str, list[Any]] = {
        "amiFamily": [CUSTOM] if spec.family == CUSTOM else [None, spec.family],
        "metadataOptions": _section(fields.get("metadataOptions", {})),
        "kubelet": [value for kubelet in _kubelets(spec, fields.get("kubelet", {})) for value in _section(kubelet)],
        "blockDeviceMappings": _disks(spec),
        "ipPrefixCount": [None, True],
    }
    spellings = (fields | dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return frozenset(digest(_without_none(spelling)) for spelling in spellings)


def _section(fields: Fields) -> list[Fields | None]:
    return [fields] if fields else [None, {}]


def _kubelets(spec: NodeClassSpec, kubelet: Fields) -> Iterator[Fields]:
    defaults = {"podsPerCore": 0} | ({} if _SETS_A_KUBELET_DEFAULT.search(spec.user_data) else _KUBELET_DEFAULTS)
    for thresholds in _with_and_without(kubelet.get("evictionHard", {}), DEFAULT_EVICTION):
        yield from _with_and_without(kubelet | {"evictionHard": thresholds or None}, defaults)


def _with_and_without(fields: Fields, defaults: Fields) -> Iterator[Fields]:
    """Every way to write out some of the defaults that the fields do not override."""
    held = {name: value for name, value in defaults.items() if fields.get(name, value) == value}
    for values in product(*((None, value) for value in held.values())):
        yield _without_none(fields | dict(zip(held, values, strict=True)))


def _disks(spec: NodeClassSpec) -> list[Any]:
    """As written, with `deleteOnTermination: true` on none and on all, and left out if they are the default."""
    implied, stated = ([_deleted(disk, value) for disk in spec.block_devices] for value in (None, True))
    spellings = [disks for disks in (spec.block_device_mappings, implied, stated) if disks]
    is_default = tuple(implied) == replace(spec, block_device_mappings=()).block_devices
    return [*map(msgspec.to_builtins, spellings), *([None] if is_default else [])]


def _deleted(disk: BlockDevice, value: bool | None) -> BlockDevice:
    kept = disk.ebs.delete_on_termination is False
    return disk if kept else replace(disk, ebs=replace(disk.ebs, delete_on_termination=value))


def _without_none(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}
