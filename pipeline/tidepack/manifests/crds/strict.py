"""Reads the spec of one of our custom objects, refusing by name each field that we do not support."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec import inspect

from tidepack.manifests.common import Document, Source, decode, within
from tidepack.manifests.conform import type_info
from tidepack.model.base import InputError
from tidepack.model.resources import NVIDIA_GPU

T = TypeVar("T")

# Karpenter has these fields, so they are reported as unsupported and not as typos.
_UNSUPPORTED = frozenset(
    (
        "replicas",
        "capacityReservationSelectorTerms",
        "context",
        "ipPrefixCount",
        "networkInterfaces",
        "placementGroupSelector",
        "connectionTracking",
        "cpuOptions",
        "volumeInitializationRate",
    )
)


def as_document(source: Source) -> Document:
    return source if isinstance(source, dict) else decode(source, Document)


def read_spec(document: Document, kind: type[T], dropped: list[str] | None = None) -> T:
    """With `dropped`, unknown fields are removed from the document and listed there instead of refused."""
    if not isinstance(document.get("spec"), dict):
        raise InputError("spec is missing, or is not a map")
    for problem in unknown_fields(document["spec"], type_info(kind), "spec"):
        if dropped is None:
            raise InputError(problem)
        dropped.append(problem)
    with within("spec"):
        return decode(document["spec"], kind)


def unknown_fields(value: object, info: inspect.Type, path: str) -> Iterator[str]:
    if isinstance(info, inspect.UnionType):
        for option in info.types:
            yield from unknown_fields(value, option, path)
    elif isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_fields(item, info.item_type, f"{path}[{index}]")
    elif isinstance(info, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in info.fields}
        for name in list(value):
            if name in fields:
                yield from unknown_fields(value[name], fields[name], f"{path}.{name}")
                continue
            if name in _UNSUPPORTED:
                yield f"{path}.{name}: tidepack does not support this field"
            else:
                yield f"{path}.{name[:80]}: unknown field{suggestion(name, list(fields))}"
            del value[name]


def check_resource_names(names: Iterable[str], standard: Sequence[str], field: str) -> None:
    """Refuses a name that is not standard and has no domain. Extended resources have one, as nvidia.com/gpu does."""
    for name in names:
        if name not in standard and "/" not in name and not name.startswith("hugepages-"):
            hint = suggestion(name, standard) if "gpu" not in name.lower() else f"; did you mean {NVIDIA_GPU}?"
            raise InputError(f"{field}.{name[:80]}: unknown resource{hint}")


def suggestion(word: str, known: Sequence[str], likeness: float = 0.6) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=likeness)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""
