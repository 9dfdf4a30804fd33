"""Reads files into documents. Scalars stay text, so `1.10`, `010` and `1e3` mean the same quoted or not."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tidepack.manifests.common import Document, at
from tidepack.manifests.files.jsontext import is_json, json_documents
from tidepack.manifests.files.yamltext import yaml_documents
from tidepack.model.base import InputError

MAX_BYTES = 4 << 30  # kubectl prints 10 to 20 kB of JSON for a pod, and a cluster has up to 150,000
_SUFFIXES = (".yaml", ".yml", ".json")


def read_text(path: str | Path, limit: int = MAX_BYTES) -> str:
    """`-` is standard input."""
    data = bytearray()
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            size = 0 if path == "-" else os.path.getsize(path)
            while max(size, len(data)) <= limit and (chunk := stream.read(1 << 20)):
                data += chunk
        if max(size, len(data)) > limit:
            raise InputError(f"larger than the limit of {limit >> 20:,} MiB")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(error.strerror or "cannot be read") from None
    except UnicodeDecodeError as error:
        raise InputError(f"not UTF-8 or UTF-16 text (byte {error.start}); save it as UTF-8") from None


def parse(text: str) -> list[Any]:
    """JSON or YAML documents, without their null fields."""
    return list(_documents(text))


def read_objects(paths: Sequence[str]) -> Iterator[tuple[str, Document]]:
    """Yields each object with the name of its file. Folders are searched, and Lists are unpacked."""
    for path in dict.fromkeys(paths):
        found = False
        for file in _files(path):
            name = _name(file)
            with at(name):
                for document in _documents(read_text(file)):
                    found = found or (isinstance(document, dict) and "kind" in document)
                    for item in _items(document, ""):
                        found = found or bool(item["kind"])
                        yield name, item
        if not found:  # as when the command before the pipe has failed
            raise InputError(f"{_name(path)}: it holds no Kubernetes object")


def _name(path: str) -> str:
    return "standard input" if path == "-" else path


def _documents(text: str) -> Iterator[Any]:
    return json_documents(text) if is_json(text) else yaml_documents(text)


def _files(path: str) -> list[str]:
    if path == "-" or not os.path.isdir(path):
        return [path]

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found: list[str] = []
    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += (os.path.join(folder, n) for n in names if n.lower().endswith(_SUFFIXES) and not n.startswith("."))
    if not found:
        raise InputError(f"{path}: the folder holds no .yaml, .yml or .json file")
    return sorted(found)


def _items(document: object, kind: str) -> Iterator[Document]:
    if isinstance(document, list):
        for item in document:
            yield from _items(item, kind)
    elif isinstance(document, dict):
        kind = str(document.get("kind", kind))
        if kind.endswith("List") and ("items" in document or "spec" not in document):
            if stray := document.keys() - {"apiVersion", "kind", "metadata", "items"}:
                raise InputError(f"{kind[:80]}: unknown field {min(stray)[:80]}; its objects belong under items")
            yield from _items(document.get("items", []), kind.removesuffix("List"))
        elif "items" in document and "apiVersion" in document and "spec" not in document:
            if not kind:  # kubectl prints it last
                raise InputError("a list has no kind; is the file cut short?")
            raise InputError(f"unknown kind {kind[:80]!r}; did you mean List?")
        elif document:
            yield document if document.get("kind") == kind else document | {"kind": kind}
    elif document is not None:
        raise InputError(f"expected a Kubernetes object, found {str(document)[:40]!r}")
