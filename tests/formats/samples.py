"""Prints a stored record of each kind named, with every field set, as a line for a `records-*.jsonl` file."""

import json
import sys

import msgspec
from msgspec import inspect

from tidepack.model.base import encode
from tidepack.model.records import TYPES, Kind


def sample(of, name, default=None):
    """A value that differs from the default, which would not be stored."""
    match of:
        case inspect.StructType():
            values = {field.encode_name: sample(field.type, field.name, field.default) for field in of.fields}
            return list(values.values()) if of.array_like else values
        case inspect.DictType():
            return {"key": sample(of.value_type, name)}
        case inspect.CollectionType():
            return [sample(of.item_type, name)]
        case inspect.TupleType():
            return [sample(item, name) for item in of.item_types]
        case inspect.UnionType():
            return sample(of.types[0], name, default)
        case inspect.EnumType():
            return next(member.value for member in of.cls if member != default)
        case inspect.LiteralType():
            return next(value for value in of.values if value != default)
    return {inspect.BoolType: not default, inspect.IntType: 7, inspect.FloatType: 1.5, inspect.StrType: name}[type(of)]


if __name__ == "__main__":
    for kind in map(Kind, sys.argv[1:]):
        record = msgspec.convert(sample(inspect.type_info(TYPES[kind]), "text"), TYPES[kind])
        print(json.dumps([kind, msgspec.msgpack.decode(encode(record))]))
