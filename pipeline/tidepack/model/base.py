"""What all model values have in common."""

import hashlib

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Stored by field name and without defaults, so a later release can add fields."""


class Strict(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """Part of one of our own custom objects: a field that we do not know is refused, never ignored."""


class InputError(Exception):
    """Something that a user wrote is wrong. The message says where and how to mend it."""


encode = msgspec.msgpack.Encoder(order="deterministic").encode


def digest(value: object) -> str:
    """A short name for a value's content, equal in every process."""
    return hashlib.blake2b(encode(value), digest_size=10).hexdigest()


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
