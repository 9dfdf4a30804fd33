"""Reads the spec of one of our custom objects, refusing by name each field that we do not support."""

import difflib
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from tidepack.manifests.common import Document, Source, decode
from tidepack.model.base import InputError

T = TypeVar("T")
_type_info = cache(inspect.type_info)

# Karpenter has these, so their absence here is no slip of the pen.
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
    if "spec" not in document:
        raise InputError("spec is missing")
    for problem in _unknown_fields(document["spec"], _type_info(kind), "spec"):
        if dropped is None:
            raise InputError(problem)
        dropped.append(problem)
    spec: T = decode({"spec": document["spec"]}, _envelope(kind)).spec
    return spec


@cache
def _envelope(kind: type) -> type[Any]:
    return msgspec.defstruct("Envelope", [("spec", kind)])


def _unknown_fields(value: object, info: inspect.Type, path: str) -> Iterator[str]:
    if isinstance(info, inspect.UnionType):
        for option in info.types:
            yield from _unknown_fields(value, option, path)
    elif isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_fields(item, info.item_type, f"{path}[{index}]")
    elif isinstance(info, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in info.fields}
        for name in list(value):
            if name in fields:
                yield from _unknown_fields(value[name], fields[name], f"{path}.{name}")
                continue
            if name in _UNSUPPORTED:
                yield f"{path}.{name}: tidepack does not support this field"
            else:
                yield f"{path}.{name}: unknown field{suggestion(name, list(fields))}"
            del value[name]


def suggestion(word: str, known: list[str], likeness: float = 0.6) -> str:
    close = difflib.get_close_matches(word[:100], known, n=1, cutoff=likeness)
    return f"; did you mean {close[0]}?" if close else ""
