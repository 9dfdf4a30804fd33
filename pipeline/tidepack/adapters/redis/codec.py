"""Records as bytes. Older and newer releases write them too, so what we do not understand is kept."""

from typing import Any, NamedTuple

import msgspec

from tidepack.model.base import encode
from tidepack.model.records import MIRRORED, TYPES, Kind
from tidepack.ports.store import Change, Unreadable

_DECODERS: dict[Kind, Any] = {kind: msgspec.msgpack.Decoder(record) for kind, record in TYPES.items()}


class _Foreign(NamedTuple):
    ours: bytes  # the record as this release would write it; empty if it is unreadable
    stored: bytes


class Codec:
    def __init__(self) -> None:
        self._foreign: dict[tuple[Kind, str], _Foreign] = {}

    def decode(self, kind: Kind, key: str, stored: bytes) -> object:
        if self._foreign:
            self._foreign.pop((kind, key), None)
        if not stored:
            return None
        try:
            value = _DECODERS[kind].decode(stored)
        except (ValueError, RecursionError) as error:
            self._foreign[kind, key] = _Foreign(b"", stored)
            return Unreadable(str(error))
        # A node class has gained fields, so its maps have longer headers than release 0.1.0 wrote.
        if (kind not in MIRRORED or kind is Kind.NODE_CLASS) and (ours := encode(value)) != stored:
            self._foreign[kind, key] = _Foreign(ours, stored)
        return value

    def unreadable(self, kind: Kind, key: str) -> bytes:
        found = self._foreign.get((kind, key))
        return found.stored if found and not found.ours else b""

    def encode(self, change: Change) -> tuple[bytes, bytes]:
        """The bytes to compare, which are those that were read, and the bytes to store."""
        old, new = _canonical(change.kind, change.old), _canonical(change.kind, change.new)
        found = self._foreign.get((change.kind, change.key))
        if found is None or found.ours != old:
            return old, new
        if old and new:
            try:
                new = encode(_with_unknown_fields(*map(msgspec.msgpack.decode, (new, old, found.stored))))
            except (ValueError, TypeError, RecursionError):  # damage in a field that decoding skipped; it is dropped
                return found.stored, new
        return found.stored, new


def _canonical(kind: Kind, value: object) -> bytes:
    """The round trip gives a value the bytes that its decoded copy will have."""
    return b"" if value is None else encode(_DECODERS[kind].decode(encode(value)))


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
