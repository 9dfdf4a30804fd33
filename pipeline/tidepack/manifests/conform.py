"""Handles a document that the fast decoder refused: repairs what Kubernetes accepts, and reports the rest."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import inspect

from tidepack.model.base import InputError

type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)

# kubectl reads YAML 1.1, where all of these are booleans.
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)


def conform(value: Any, info: inspect.Type, path: str = "") -> Any:
    """Drops nulls, which Go writes for an empty list or map, and converts booleans to the type of their field."""
    if isinstance(info, inspect.UnionType):
        return conform(value, _option(info), path)
    if isinstance(info, inspect.StructType | inspect.DictType):
        return _map(value, info, path)
    if isinstance(info, inspect.ListType | inspect.VarTupleType):
        if not isinstance(value, list | tuple):
            raise _expected("a list", value, path)
        return [conform(item, info.item_type, f"{path}[{n}]") for n, item in enumerate(value) if item is not None]
    if isinstance(info, inspect.BoolType):
        if str(value).lower() not in _BOOLEANS:
            raise _expected("true or false", value, path)
        return _BOOLEANS[str(value).lower()]
    if isinstance(info, inspect.IntType) and isinstance(value, str | bool | dict | list):
        digits = str(value).removeprefix("-").removesuffix(".0")
        # YAML 1.1 reads 010 as eight, so a leading zero is ambiguous.
        if not digits.isdecimal() or len(digits) > 19 or digits != str(int(digits)):
            raise _expected("a whole number such as 10", value, path)
    if isinstance(info, inspect.LiteralType) and value not in info.values:
        raise _expected(" or ".join(map(str, info.values)), value, path)
    if isinstance(info, inspect.StrType):
        if isinstance(value, dict | list):
            raise _expected("a single value", value, path)
        return str(value).lower() if isinstance(value, bool) else str(value)
    return value


def _option(union: inspect.UnionType) -> inspect.Type:
    """A union here is an optional value, or a scalar that may be text."""
    return next(option for option in union.types if not isinstance(option, inspect.NoneType))


def _map(value: Any, info: inspect.StructType | inspect.DictType, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _expected("a map", value, path)
    prefix = f"{path}." if path else ""
    if isinstance(info, inspect.DictType):
        types = dict.fromkeys(value, info.value_type)
    else:
        types = {field.encode_name: field.type for field in info.fields}
        for field in info.fields:
            if field.required and value.get(field.encode_name) is None:
                raise InputError(f"{prefix}{field.encode_name} is missing")
    return {
        name: conform(item, types[name], f"{prefix}{name}") if name in types else item
        for name, item in value.items()
        if item is not None
    }


def _expected(wanted: str, value: object, path: str) -> InputError:
    found = "a map" if isinstance(value, dict) else "a list" if isinstance(value, list) else repr(str(value)[:40])
    return InputError(f"{path}{': ' if path else ''}expected {wanted}, found {found}")
