"""The fields in which two specs of a pool or a node class differ."""

import copy
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import fields

from tidepack.manifests.common import Document
from tidepack.manifests.crds.nodepools import PoolSpec
from tidepack.manifests.crds.strict import read_spec
from tidepack.model.nodeclasses import NodeClassSpec

Path = tuple[str, ...]
_REQUIREMENTS = ("template", "spec", "requirements")
_PLAIN_MAPS = ("labels", "annotations", "tags")


class FieldChange(NamedTuple):
    path: Path  # below `spec`. A pool's requirements count as a map by their key.
    before: Any  # None where the field is unset, or has its default
    after: Any

    @property
    def field(self) -> str:
        *parents, last = ("spec", *self.path)
        keyed = self.path[:-1] == _REQUIREMENTS or parents[-1] in _PLAIN_MAPS
        return ".".join(parents) + (f"[{last}]" if keyed else f".{last}")

    def shown(self, value: Any) -> str | None:
        """User data and the like can hold secrets, and a diff ends up in pull requests."""
        if value is None:
            return None
        if self.path == ("userData",):
            return f"({len(value):,} characters, not shown)"
        if self.path[:-1] == _REQUIREMENTS:
            return " and ".join(map(_rule, value))
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _rule(rule: Document) -> str:
    values = f" [{', '.join(rule['values'])}]" if rule.get("values") else ""
    least = f" minValues {rule['minValues']}" if rule.get("minValues") else ""
    return f"{rule['operator']}{values}{least}"


def fields_of(document: Document) -> Document:
    """The spec of a valid object, with typed values. A class's leaves its defaults out."""
    if document["kind"] != "NodePool":
        return plain(read_spec(document, NodeClassSpec))
    pool = read_spec(document, PoolSpec)
    spec, by_key = plain(pool), dict[str, list[Document]]()
    node = spec["template"]["spec"]
    for rule in node.get("requirements", ()):
        by_key.setdefault(rule["key"], []).append(rule)
    # A default is the same whether or not it is written, and the reference's group and kind have no effect.
    node |= {"requirements": by_key, "expireAfter": pool.template.spec.expire_after}
    node["nodeClassRef"] = {"name": pool.template.spec.node_class_ref.name}
    spec["template"].setdefault("metadata", {})
    spec["disruption"] = plain({f.encode_name: getattr(pool.disruption, f.name) for f in fields(pool.disruption)})
    return spec


def plain(spec: object) -> Document:
    """Encodes a parsed struct, so that each value has its proper type whether or not the file quoted it."""
    return msgspec.json.decode(msgspec.json.encode(spec), type=Document)


def changes(before: Document, after: Document, path: Path = ()) -> Iterator[FieldChange]:
    """Both come from `fields_of`."""
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if (old and isinstance(old, dict)) or (new and isinstance(new, dict)):
            yield from changes(old or {}, new or {}, (*path, name))
        elif _as_text(old) != _as_text(new) and (old, new) not in (({}, None), (None, {})):
            yield FieldChange((*path, name), old, new)


def _as_text(value: Any) -> Any:
    """A file's 100 is read as text, and the API server's as a number."""
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, dict):
        return {name: _as_text(item) for name, item in value.items()}
    return None if value is None else str(value)


def changed(document: Document, edits: Iterable[FieldChange], wanted: Document) -> Document:
    """A copy of the object with those changes towards `wanted` alone.

    Other values keep their types, on which its hashes depend.
    """
    spec = fields_of(document)
    for path, _, value in edits:
        holder = spec
        for name in path[:-1]:
            holder = holder.setdefault(name, {})
        if value is None:
            del holder[path[-1]]
            if spec.get(path[0]) == {} and path[0] not in fields_of(wanted):
                del spec[path[0]]
        else:
            holder[path[-1]] = copy.deepcopy(value)
    if document["kind"] == "NodePool":
        node = spec["template"]["spec"]
        node["requirements"] = [rule for rules in node["requirements"].values() for rule in rules]
    return document | {"spec": spec}
