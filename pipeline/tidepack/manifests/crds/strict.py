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

# Karpenter has these fields, so they are reported as unsupported and not as typos, with what to do instead.
_UNSUPPORTED = {
    "enclaveOptions": "keep the nodes that need Nitro Enclaves where they are",
    **dict.fromkeys(("coreCount", "threadsPerCore"), "nodes get all of their type's CPUs"),
    **dict.fromkeys(("registerWithTaints", "registerNode", "providerID"), "tidepack registers the node itself"),
    **dict.fromkeys(
        ("staticPodPath", "staticPodURL", "staticPodURLHeader", "reservedMemory", "localStorageCapacityIsolation"),
        "it would change what fits on the node",
    ),
}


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


def unknown_fields(value: object, info: inspect.Type, path: str, *, keep_typos: bool = False) -> Iterator[str]:
    """Removes each field that it reports. With `keep_typos`, those are only the fields that Karpenter has."""
    for holder, name, known, place in _strangers(value, info, path):
        if name in _UNSUPPORTED:
            yield f"{place}.{name}: tidepack does not support this field; {_UNSUPPORTED[name]}"
        elif keep_typos:
            continue
        else:
            yield f"{place}.{name[:80]}: unknown field{suggestion(name, known)}"
        del holder[name]


def _strangers(value: object, info: inspect.Type, path: str) -> Iterator[tuple[Document, str, list[str], str]]:
    if isinstance(info, inspect.UnionType):
        for option in info.types:
            yield from _strangers(value, option, path)
    elif isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strangers(item, info.item_type, f"{path}[{index}]")
    elif isinstance(info, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in info.fields}
        for name in list(value):
            if name in fields:
                yield from _strangers(value[name], fields[name], f"{path}.{name}")
            else:
                yield value, name, list(fields), path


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
