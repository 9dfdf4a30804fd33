"""EC2's vCPU quotas. Each covers a group of instance families in one capacity type, for the whole account."""

import re
from functools import lru_cache
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.catalog import ANY, UnavailableOffering

_STANDARD = "Standard (A, C, D, H, I, M, R, T, Z)"
# By group: the letters that its families' names start with, and the codes of its on-demand and spot quotas.
_GROUPS = {
    _STANDARD: ("a c d h i im is m r t z", "L-1216C47A", "L-34B43A08"),
    "G and VT": ("g gr vt", "L-DB2E81BA", "L-3819A6DF"),
    "P": ("p", "L-417A185B", "L-7212CCBC"),
    "Inf": ("inf", "L-1945791B", "L-B5D1601B"),
    "Trn": ("trn", "L-2C3B7624", "L-6B0D517C"),
    "DL": ("dl", "L-6E869C2A", "L-85EED4F7"),
    "F": ("f", "L-74FC7D96", "L-88CF9481"),
    "X": ("x", "L-7295265B", "L-E3A00192"),
    "HPC": ("hpc", "L-F7808C92", ""),
    "High Memory": ("u", "L-43DA4232", ""),
}
_REACHED = re.compile(r"quota:(L-\w+):(\d+)")


class Quota(NamedTuple):
    code: str
    name: str  # as Service Quotas shows it

    def __str__(self) -> str:
        return f'the vCPU quota "{self.name}" ({self.code})'


class QuotaReading(Value, frozen=True):
    """In vCPUs."""

    limit: int
    others: int = 0  # in use by instances that are not this cluster's tidepack's
    ours: int = 0  # plans count the NodeClaims instead, as those are never behind


class QuotaSupply(Value, frozen=True):
    readings: dict[str, QuotaReading] = {}  # by code
    read: float = 0
    marks: dict[str, int] = {}  # as in AddressSupply


def _by_family() -> dict[tuple[str, str], Quota]:
    found = {}
    for group, (letters, on_demand, spot) in _GROUPS.items():
        for start in letters.split():
            found[start, keys.ON_DEMAND] = Quota(on_demand, f"Running On-Demand {group} instances")
            if spot:
                found[start, keys.SPOT] = Quota(spot, f"All {group} Spot Instance Requests")
    return found


_BY_FAMILY = _by_family()
QUOTAS = {quota.code: quota for quota in _BY_FAMILY.values()}


@lru_cache(maxsize=1 << 13)
def quota_of(instance_type: str, capacity_type: str) -> Quota | None:
    """None for a family that no vCPU quota is known to cover, such as Mac."""
    return _BY_FAMILY.get((re.split("[^a-z]", instance_type, maxsplit=1)[0], capacity_type))


def quota_reached(quota: Quota, capacity_type: str, vcpus: int) -> UnavailableOffering:
    """Records that EC2 has refused so many vCPUs. The quota stands in the place of an instance type."""
    return UnavailableOffering(f"quota:{quota.code}:{vcpus}", ANY, capacity_type)


def refused_vcpus(unavailable: UnavailableOffering) -> tuple[str, int] | None:
    """The code and the vCPUs of a `quota_reached`, or None for any other entry."""
    match = _REACHED.fullmatch(unavailable.instance_type)
    return (match[1], int(match[2])) if match else None
