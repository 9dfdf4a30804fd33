"""Parses JSON, keeping numbers as text."""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any

from tidepack.manifests.files.yamltext import MAX_DEPTH, TOO_DEEP
from tidepack.model.base import InputError

_START = re.compile(r'[\s\[]*+\{\s*+(?:"|/[/*])')
_SPACE = re.compile(r"[\s\ufeff]*")
_COMMA = re.compile(r"\s*+,\s*+(?!\])")
_LIST_HEAD = re.compile(r'\{\s*(?:"(?:apiVersion|kind)"\s*:\s*"[\w./]*"\s*,\s*)*"items"\s*:\s*\[\s*+(?!\])')
_LAST_COMMA = re.compile(r",[ \t\r]*+\n\s*+[}\]]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def is_json(text: str) -> bool:
    """YAML in flow style seldom starts with a quoted key. JSON with YAML in it is read as YAML, as in kubectl."""
    return _START.match(text) is not None and "\n---" not in text and not _LAST_COMMA.search(text, 0, 1 << 20)


def json_documents(text: str) -> Iterator[Any]:
    """Several may follow one another, as jq prints them. The items of a List come first, one by one."""
    position = 0
    try:
        while (position := _after_space(text, position)) < len(text):
            if head := _LIST_HEAD.match(text, position):
                position = yield from _list(text, head)
            else:
                document, position = _value(text, position, MAX_DEPTH)
                yield document
    except json.JSONDecodeError as error:
        cut = error.msg.startswith("Unterminated") or _after_space(text, error.pos) == len(text)
        problem = "the file ends too early" if cut else error.msg.removesuffix(" at")
        raise InputError(f"line {error.lineno}, column {error.colno}: not valid JSON: {problem}") from None


def _list(text: str, head: re.Match[str]) -> Generator[Any, None, int]:
    position, kindless = head.end(), []
    while True:
        item, position = _value(text, position, MAX_DEPTH - 2)
        if isinstance(item, dict) and "kind" in item:
            yield item
        else:  # the API server states the kind once, on the list
            kindless.append(item)
        if not (comma := _COMMA.match(text, position)):
            break
        position = comma.end()
    shift = position - len(head[0])
    try:
        envelope, end = _value(head[0] + text[position:], 0, MAX_DEPTH)
    except json.JSONDecodeError as error:
        raise json.JSONDecodeError(error.msg, text, error.pos + shift) from None
    if envelope["items"]:
        raise json.JSONDecodeError("Expecting ',' delimiter", text, position)
    yield envelope | {"items": kindless}
    return end + shift


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _value(text: str, start: int, depth: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
        opens = isinstance(value, (dict, list)) and text.count("{", start, end) + text.count("[", start, end)
        if opens > depth:
            _check_depth(value, depth)
        if _SURROGATE.search(text, start, end):
            json.dumps(value, ensure_ascii=False).encode()
        return value, end
    except RecursionError:
        problem = TOO_DEEP
    except UnicodeEncodeError:
        problem = "a \\u escape is half of a surrogate pair"
    except InputError as error:
        problem = str(error)
    line = text.count("\n", 0, start) + 1
    raise InputError(f"the value that starts on line {line}: {problem}")


def _check_depth(value: Any, depth: int) -> None:
    level = [value]
    for _ in range(depth):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return
    raise InputError(TOO_DEEP)


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if fields[key] != value:
                raise InputError(f"the key {key[:80]!r} is given twice, with different values")
    return {key: value for key, value in pairs if value is not None} if None in fields.values() else fields


_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_fields)
