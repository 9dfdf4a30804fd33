"""Quantities, parsed once at the edge into whole millicores, bytes and counts."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from tidepack.model.base import InputError

Resources = dict[str, int]
Quantity = str | int | float

CPU, MEMORY, PODS, STORAGE = "cpu", "memory", "pods", "ephemeral-storage"
NVIDIA_GPU, AMD_GPU, GAUDI, NEURON = "nvidia.com/gpu", "amd.com/gpu", "habana.ai/gaudi", "aws.amazon.com/neuron"
ACCELERATORS = (NVIDIA_GPU, AMD_GPU, GAUDI, NEURON)
EFA, POD_ENI = "vpc.amazonaws.com/efa", "vpc.amazonaws.com/pod-eni"
HUGEPAGES = "hugepages-"  # followed by the size of a page

# Rules that behave like resources are planned as resources. A node that does not state one has no limit on it.
INTERNAL = "tidepack.dev/"
PINNED_CPUS = INTERNAL + "pinned-cpus"
ODD_PINNING = INTERNAL + "odd-pinning"
HOST_NETWORK = INTERNAL + "host-network"  # it only counts such pods, which take no address
VOLUMES = INTERNAL + "volumes/"
EBS_VOLUMES = VOLUMES + "ebs.csi.aws.com"
# An instance type keeps these facts among its resources, under names that no pod asks for. No node offers them.
EFA_INTERFACES, NETWORK_CARDS = INTERNAL + "efa-interfaces", INTERNAL + "network-cards"
NESTED_VIRTUALIZATION = INTERNAL + "nested-virtualization"

# Only limits count these two. The price is in millionths of a dollar an hour.
NODES, PRICE = "nodes", "hourlyCost"

MIB, GIB = 1 << 20, 1 << 30
UNLIMITED = 1 << 50  # sums of a few such amounts are still exact as floats

_SUFFIXES = {"": Fraction(1)}
_SUFFIXES |= {s: Fraction(1000) ** power for s, power in zip("numkMGTPE", (-3, -2, -1, 1, 2, 3, 4, 5, 6), strict=True)}
_SUFFIXES |= {f"{s}i": Fraction(1024**power) for power, s in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d+)|([a-zA-Z]*))", re.ASCII)
_MAX_LENGTH = 1000


@lru_cache(maxsize=256)
def parse_quantity(quantity: Quantity) -> Fraction:
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not match or (match[3] or "") not in _SUFFIXES:
        raise InputError(f"{text[:40]!r} is not a quantity; write it like 500m, 2, 512Mi or 1G")
    if not match[2]:
        return Fraction(match[1]) * _SUFFIXES[match[3]]
    # Past this the amount is the least or the most whatever the digits, and the power alone would take minutes.
    return Fraction(match[1]) * Fraction(10) ** max(-2 * _MAX_LENGTH, min(int(match[2]), 2 * _MAX_LENGTH))


@lru_cache(maxsize=8192)
def parse_amount(resource: str, quantity: Quantity) -> int:
    """Rounds up, as Kubernetes does."""
    value = parse_quantity(quantity)
    if value < 0:
        raise InputError(f"{str(quantity)[:40]!r} is negative")
    return min(math.ceil(value * {CPU: 1000, PRICE: 1_000_000}.get(resource, 1)), UNLIMITED)


def parse_resources(quantities: Mapping[str, Quantity], field: str) -> Resources:
    parsed = {}
    for resource, quantity in quantities.items():
        try:
            parsed[resource] = parse_amount(resource, quantity)
        except InputError as error:
            raise InputError(f"{field}.{resource}: {error}") from None
    return parsed


def format_amount(resource: str, amount: int) -> str:
    """A quantity that parses back to the same amount."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource == PRICE:
        return f"{amount / 1e6:.6f}".rstrip("0").rstrip(".")
    if amount and (resource in (MEMORY, STORAGE) or resource.startswith(HUGEPAGES)):
        for suffix, unit in (("Gi", GIB), ("Mi", MIB), ("Ki", 1024)):
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return str(amount)


def format_resources(resources: Mapping[str, int]) -> dict[str, Quantity]:
    return {resource: format_amount(resource, amount) for resource, amount in resources.items()}


def available(resources: Mapping[str, int], resource: str) -> int:
    return resources.get(resource, UNLIMITED if resource.startswith(INTERNAL) else 0)


def is_extended(resource: str) -> bool:
    """Whether a device plugin provides it, some time after the node is Ready."""
    return "/" in resource and not resource.startswith(INTERNAL)


def is_optional(resource: str) -> bool:
    """Whether a node can have none of it and still run pods."""
    return is_extended(resource) or resource.startswith(HUGEPAGES)


def add(total: Resources, resources: Mapping[str, int], times: int = 1) -> None:
    for resource, amount in resources.items():
        total[resource] = total.get(resource, 0) + amount * times


def summed(parts: Iterable[Mapping[str, int]]) -> Resources:
    total: Resources = {}
    for part in parts:
        add(total, part)
    return total


def largest(parts: Iterable[Mapping[str, int]]) -> Resources:
    most: Resources = {}
    for part in parts:
        for resource, amount in part.items():
            most[resource] = max(most.get(resource, 0), amount)
    return most
