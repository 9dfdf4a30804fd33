"""Records as bytes. Older and newer releases write them too, so what we do not understand is kept."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tidepack.model.base import encode
from tidepack.model.records import MIRRORED, TYPES, Kind
from tidepack.ports.store import Change, Unreadable

_DECODERS: dict[Kind, Any] = {kind: msgspec.msgpack.Decoder(record) for kind, record in TYPES.items()}
# A node class has gained fields, so its maps have longer headers than release 0.1.0 wrote.
_COMPARED = frozenset(Kind) - MIRRORED | {Kind.NODE_CLASS}
_ALIKE = frozenset((Kind.ASSIGNMENT,))  # the pods of one batch or one node have the same bytes


class _Foreign(NamedTuple):
    ours: bytes  # the record as this release would write it; empty if it is unreadable
    stored: bytes

    def as_stored(self, value: bytes) -> bytes:
        """Another value of this record, with the fields that we do not know."""
        if not (self.ours and value):
            return value
        try:
            return encode(_with_unknown_fields(*map(msgspec.msgpack.decode, (value, self.ours, self.stored))))
        except (ValueError, TypeError, RecursionError):  # damage in a field that decoding skipped; it is dropped
            return value


class Codec:
    def __init__(self) -> None:
        self._foreign: dict[tuple[Kind, str], _Foreign] = {}

    def decode(self, kind: Kind, keys: Sequence[str], stored: bytes) -> object:
        """The value that all of these records have."""
        for key in keys if self._foreign else ():
            self._foreign.pop((kind, key), None)
        if not stored:
            return None
        try:
            if kind not in _COMPARED:
                return _DECODERS[kind].decode(stored)
            value, ours = (_read_once if kind in _ALIKE else _read)(kind, stored)
        except (ValueError, RecursionError) as error:
            value, ours = Unreadable(str(error)), b""
        if ours != stored:
            self._foreign.update({(kind, key): _Foreign(ours, stored) for key in keys})
        return value

    def unreadable(self, kind: Kind, key: str) -> bytes:
        found = self._foreign.get((kind, key))
        return found.stored if found and not found.ours else b""

    def encode(self, change: Change) -> tuple[bytes, bytes]:
        """The bytes to compare, which are those that were read, and the bytes to store."""
        old, new = _canonical(change.kind, change.old), _canonical(change.kind, change.new)
        found = self._foreign.get((change.kind, change.key))
        if found and found.ours == old:
            return found.stored, found.as_stored(new)
        if found and new and found.ours == new:  # a change is taken back, with no read between
            return found.as_stored(old), found.stored
        return old, new


def _read(kind: Kind, stored: bytes) -> tuple[object, bytes]:
    """The value, and its bytes as this release would write them."""
    value = _DECODERS[kind].decode(stored)
    return value, encode(value)


_read_once = lru_cache(maxsize=512)(_read)


def _canonical(kind: Kind, value: object) -> bytes:
    """The round trip gives a value the bytes that its decoded copy will have."""
    return b"" if value is None else (_read_once if kind in _ALIKE else _read)(kind, encode(value))[1]


def _with_unknown_fields(new: Any, old: Any, stored: Any) -> Any:
    """`new`, with the fields of `stored` that were lost when it was decoded into `old`."""
    if new == old:
        return stored
    if not all(isinstance(value, dict) for value in (new, old, stored)):
        return new
    unknown = {name: value for name, value in stored.items() if name not in old}
    return unknown | {
        name: _with_unknown_fields(value, old[name], stored[name]) if name in old and name in stored else value
        for name, value in new.items()
    }
