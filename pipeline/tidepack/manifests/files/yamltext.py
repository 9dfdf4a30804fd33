"""Parses YAML from libyaml's events, so that each limit is checked before the memory is spent."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from tidepack.model.base import InputError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000  # what aliases may add to one file
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))


@dataclass(slots=True)
class _Open:
    """A map or list that has not ended yet."""

    value: Any
    anchor: str | None = None
    start: int = 0
    height: int = 1
    key: str | None = None


class _Anchored(NamedTuple):
    value: Any
    size: int = 1
    height: int = 0


def yaml_documents(text: str) -> Iterator[Any]:
    """The items of a List come first, one by one, so that a dump is never held whole."""
    builder, event = _Builder(), None
    try:
        # Files joined with `cat` keep their byte-order marks.
        for event in yaml.parse(text.replace("\n\ufeff", "\n"), yaml.CSafeLoader):
            builder.feed(event)
            # A bare scalar waits for its document's end: a syntax error with a line usually comes first.
            if builder.finished and type(event) is not yaml.ScalarEvent:
                yield builder.finished.pop()
    except InputError as error:
        raise _error(text, event.start_mark if event else None, str(error)) from None
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead on a line, and so may reach its own, higher limit first.
        problem = TOO_DEEP if "nesting depth" in str(error.problem) else f"not valid YAML: {error.problem}"
        raise _error(text, error.problem_mark, problem) from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None


def _error(text: str, mark: Any, problem: str) -> InputError:
    # libyaml counts characters, so the mark's index is one into the text.
    start = mark.index - mark.column
    line = text[start : start + 200].partition("\n")[0]
    if "{{" in line:
        problem += "; run `helm template` on charts first"
    elif line.lstrip(" ").startswith("\t"):
        problem += "; indent with spaces, not tabs"
    elif line.startswith("```"):
        problem += "; remove the Markdown fence"
    elif text.startswith(("//", "/*")):
        problem += "; remove the comment, which neither JSON nor YAML allows"
    elif "\u00a0" in text[max(start - 200, 0) : start + 200]:
        problem += "; replace the no-break spaces here with plain ones"
    return InputError(f"line {mark.line + 1}: {problem}")


class _Builder:
    def __init__(self) -> None:
        self.finished: list[Any] = []
        self._open = [_Open(self.finished)]
        self._anchors: dict[str, _Anchored] = {}
        self._count = self._aliased = 0

    def feed(self, event: Any) -> None:
        kind = type(event)
        self._count += 1
        if kind is yaml.ScalarEvent:
            is_null = event.value in _NULLS and (event.implicit[0] or event.tag == "tag:yaml.org,2002:null")
            value = None if is_null and not self._wants_key() else event.value
            if event.anchor:
                self._anchors[event.anchor] = _Anchored(value)
            self._put(value)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(self._open) > MAX_DEPTH:
                raise InputError(TOO_DEEP)
            self._open.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, self._count))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            self._close(self._open.pop())
        elif kind is yaml.AliasEvent:
            self._alias(event.anchor)

    def _wants_key(self) -> bool:
        return self._open[-1].key is None and isinstance(self._open[-1].value, dict)

    def _close(self, node: _Open) -> None:
        value = _completed(node.value) if isinstance(node.value, dict) else node.value
        if node.anchor:
            self._anchors[node.anchor] = _Anchored(value, self._count - node.start, node.height)
        in_items = len(self._open) == 3 and self._open[1].key == "items" and isinstance(self._open[2].value, list)
        if in_items and isinstance(value, dict) and "kind" in value:
            self.finished.append(value)
        else:
            self._put(value, node.height)

    def _alias(self, name: str) -> None:
        if name not in self._anchors:
            raise InputError(f"the alias *{name} comes before the end of its anchor, or has none")
        value, size, height = self._anchors[name]
        self._count += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise InputError(f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values")
        if len(self._open) - 1 + height > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        self._put(value, height)

    def _put(self, value: Any, height: int = 0) -> None:
        parent = self._open[-1]
        if height >= parent.height:
            parent.height = height + 1
        if isinstance(parent.value, list):
            if value is not None:
                parent.value.append(value)
        elif parent.key is None:
            if not isinstance(value, str):
                raise InputError("a key must be plain text")
            if value.startswith("\u00a0"):  # it would pass for an unknown field, and what it holds would be lost
                raise InputError("the line is not indented with spaces")
            parent.key = value
        else:
            key, parent.key = parent.key, None
            if key == "<<":
                parent.value.setdefault(key, []).extend(value if isinstance(value, list) else [value])
            elif (first := parent.value.setdefault(key, value)) is not value and first != value:
                hint = "; is a --- missing between two objects?" if len(self._open) == 2 else ""
                raise InputError(f"the key {key[:80]!r} is given twice, with different values{hint}")


def _completed(fields: dict[str, Any]) -> dict[str, Any]:
    """Applies the map's `<<` merges, and drops its nulls."""
    for merged in fields.pop("<<", ()):
        if not isinstance(merged, dict):
            raise InputError("<< merges maps only")
        for key, value in merged.items():
            fields.setdefault(key, value)
    return {key: value for key, value in fields.items() if value is not None} if None in fields.values() else fields
