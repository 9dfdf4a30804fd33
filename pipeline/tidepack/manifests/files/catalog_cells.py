"""Reads single cells of a catalog or a price file, as people and spreadsheets write them."""

import re

from tidepack.model import labels as keys
from tidepack.model.base import InputError

PRICES = ("on_demand_price", "spot_price")
_SIZES = (
    "memory_mib",
    "gpu_memory_mib",
    "local_nvme_gb",
    "cpu_sustained_clock_speed_mhz",
    "ebs_bandwidth",
    "network_bandwidth",
)
_MAX_COUNT = 10_000
_WHOLE = re.compile(r"(\d{1,9})(?:[.,]0+)?", re.ASCII)
_GROUPED = re.compile(r"([1-9]\d{0,2}([,. '\u00a0\u202f])\d{3}(?:\2\d{3})?)(?:(?!\2)[.,]0+)?", re.ASCII)
_DECIMAL = re.compile(r"(?:\d{1,6}(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d{1,2})?", re.ASCII)
_BETWEEN_PAIRS = re.compile(r"[\s;]+|,(?!\d)")  # a comma before a digit is a decimal mark

Row = dict[str, str]


def label(row: Row, column: str) -> str:
    value = row.get(column, "").lower().replace(" ", "-")
    if not keys.is_value(value):
        raise InputError(f"{column}: {row[column][:40]!r} cannot be a label value")
    return value


def whole_number(row: Row, column: str) -> int:
    """A separator before three digits groups thousands, but only in a size, and not if the prices use it too."""
    text = row.get(column) or "0"
    grouped = _GROUPED.fullmatch(text) if column in _SIZES else None
    if grouped and not any(grouped[2] in row.get(name, "").strip("$ \u00a0USD") for name in PRICES):
        return int(re.sub(r"\D", "", grouped[1]))
    if not (match := _WHOLE.fullmatch(text)):
        raise InputError(f"{column}: {text[:40]!r} is not a whole number")
    if column not in _SIZES and int(match[1]) > _MAX_COUNT:
        raise InputError(f"{column}: {text} is more than the limit of {_MAX_COUNT:,}")
    return int(match[1])


def price(row: Row, column: str) -> float | None:
    """No instance costs a thousand dollars an hour, so a comma can only be a decimal mark."""
    text = row.get(column, "").removeprefix("USD").removesuffix("USD").strip("$ \u00a0")
    if text and not _DECIMAL.fullmatch(text):
        raise InputError(f"{column}: {row[column][:40]!r} is not a price in dollars an hour")
    return float(text.replace(",", ".") or 0) or None


def pairs(row: Row, column: str, example: str) -> dict[str, str]:
    """A cell of `key=value` pairs. Each key is a zone, a label or a resource."""
    found: dict[str, str] = {}
    for pair in filter(None, _BETWEEN_PAIRS.split(row.get(column, ""))):
        key, equals, value = pair.partition("=")
        if not (equals and keys.is_key(key)):
            raise InputError(f"{column}: {pair[:40]!r} is not a pair such as {example}")
        if found.setdefault(key, value) != value:
            raise InputError(f"{column}: {key[:40]} is listed twice, with different values")
    return found
