"""Burstable instance types. Their price covers a baseline of CPU, and what is used above it is paid for in credits."""

import re
from functools import lru_cache
from typing import NamedTuple

_BURSTABLE = re.compile(r"(t\d[a-z]*)\.(.+)")
# Baselines in millicores, from the credit table in EC2's user guide. No API gives them.
_T2 = {"nano": 50, "micro": 100, "small": 200, "medium": 400, "large": 600, "xlarge": 900, "2xlarge": 1360}
_T3 = {"nano": 100, "micro": 200, "small": 400, "medium": 400, "large": 600, "xlarge": 1600, "2xlarge": 3200}
_CREDIT_PRICE, _T4G_CREDIT_PRICE = 0.05, 0.04  # dollars a vCPU-hour, for Linux


class Burstable(NamedTuple):
    baseline: int  # millicores
    rate: float  # $/h for each millicore above it


@lru_cache(maxsize=4096)
def burstable(instance_type: str) -> Burstable | None:
    """None for a type whose price covers all of its CPU. A family that is not known yet is taken to be like T3."""
    if not (match := _BURSTABLE.fullmatch(instance_type)):
        return None
    family, size = match.groups()
    baselines = _T2 if family in ("t1", "t2") else _T3
    price = _T4G_CREDIT_PRICE if family == "t4g" else _CREDIT_PRICE
    return Burstable(baselines.get(size, baselines["2xlarge"]), price / 1000)


def credit_cost(instance_type: str, millicores: int) -> float:
    """What an instance that uses so much CPU pays for credits, in $/h."""
    found = burstable(instance_type)
    return found.rate * max(millicores - found.baseline, 0) if found else 0
