"""Files into documents. Scalars stay text, so `1.10`, `010` and `1e3` mean the same quoted or not."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from tidepack.manifests.common import Document, at
from tidepack.model.base import InputError

MAX_BYTES = 2 << 30
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000  # what aliases may add to one document
_SUFFIXES = (".yaml", ".yml", ".json")
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _TextLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def read_text(path: str | Path) -> str:
    """`-` is standard input."""
    try:
        if path != "-" and Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"larger than the limit of {MAX_BYTES >> 30} GiB")
        with sys.stdin.buffer if path == "-" else open(path, "rb") as stream:
            data = b"".join(_chunks(stream))
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(error.strerror or "cannot be read") from None
    except UnicodeDecodeError as error:
        raise InputError(f"not UTF-8 or UTF-16 text (byte {error.start}); save it as UTF-8") from None


def _chunks(stream: Any) -> Iterator[bytes]:
    for _ in range((MAX_BYTES >> 20) + 1):
        if not (chunk := stream.read(1 << 20)):
            return
        yield chunk
    raise InputError(f"larger than the limit of {MAX_BYTES >> 30} GiB")


def read_objects(paths: Sequence[str]) -> Iterator[tuple[str, Document]]:
    """Each object with the name of its file. Folders are searched, and Lists opened."""
    for path in _files(paths):
        name = "standard input" if path == "-" else path
        with at(name):
            objects = [item for document in parse(read_text(path)) for item in _items(document, "")]
        yield from ((name, item) for item in objects)


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if not Path(path).is_dir():
            yield path
            continue
        found = [
            str(file)
            for file in sorted(Path(path).rglob("*"))
            if file.suffix.lower() in _SUFFIXES
            and file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not found:
            raise InputError(f"{path}: the folder holds no .yaml, .yml or .json file")
        yield from found


def _items(document: object, kind: str) -> Iterator[Document]:
    if isinstance(document, list):
        for item in document:
            yield from _items(item, kind)
    elif isinstance(document, dict):
        kind = str(document.get("kind", kind))
        if kind.endswith("List") and ("items" in document or "spec" not in document):
            yield from _items(document.get("items", []), kind.removesuffix("List"))
        elif document:
            yield document if document.get("kind") == kind else document | {"kind": kind}
    elif document is not None:
        raise InputError(f"expected a Kubernetes object, found {str(document)[:40]!r}")


def parse(text: str) -> list[Any]:
    """JSON or YAML documents, without their null fields."""
    try:
        if text.lstrip()[:1] in ("{", "["):
            try:
                return _json_documents(text)
            except json.JSONDecodeError as error:
                if "\n---" not in text and len(text) > 1 << 20:  # else it may be YAML in flow style
                    raise InputError(f"line {error.lineno}: {error.msg}") from None
        _check_structure(text)
        return [_without_nulls(document) for document in yaml.load_all(text, _TextLoader)]
    except RecursionError:
        raise InputError(f"nested deeper than the limit of {MAX_DEPTH}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; run `helm template` on charts first" if "{{" in text else ""
        raise InputError(f"line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(str(error).splitlines()[0]) from None


def _json_documents(text: str) -> list[Any]:
    def without_nulls(fields: Document) -> Document:
        return {key: value for key, value in fields.items() if value is not None} if None in fields.values() else fields

    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_hook=without_nulls)
    documents, text = [], text.strip()
    position = 0
    while position < len(text):  # several in a row, as jq prints them
        document, position = decoder.raw_decode(text, position)
        documents.append(document)
        while position < len(text) and text[position].isspace():
            position += 1
    return documents


def _check_structure(text: str) -> None:
    """Refuses deep nesting and alias bombs from the event stream, before anything is built."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    count = aliased = 0
    for event in yaml.parse(text, _TextLoader):
        count += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias inside its own anchor never ends
            if len(open_nodes) > MAX_DEPTH:
                raise RecursionError
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
            if aliased > MAX_ALIASED_VALUES + len(text):
                raise InputError(f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values")
            if sizes.get(event.anchor, 0) > MAX_ALIASED_VALUES:
                raise InputError(f"the alias *{event.anchor} contains itself or is too large")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
