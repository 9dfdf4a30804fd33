"""The simulated API server's storage: versions, watches and finalizers."""

import asyncio
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import msgspec

from tidepack.manifests.common import Document, format_time

_HISTORY = 20_000  # events kept for each collection; an older watch gets a 410


class StatusError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def key_of(document: Document) -> str:
    return f"{document['metadata'].get('namespace', '')}/{document['metadata']['name']}"


def merged(target: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


class Collection:
    """Stored objects are never changed in place."""

    def __init__(self, next_version: Callable[[], int], now: Callable[[], float]) -> None:
        self.items: dict[str, Document] = {}
        self.observers: list[Callable[[Document, bool], None]] = []  # told of each object, and whether it is gone
        self.watches: set[asyncio.Queue[bytes]] = set()
        self.history: deque[tuple[int, bytes]] = deque(maxlen=_HISTORY)
        self._next_version, self._now = next_version, now

    def get(self, key: str) -> Document:
        if key not in self.items:
            raise StatusError(404, f"{key.strip('/')} not found")
        return self.items[key]

    def create(self, document: Document) -> Document:
        if key_of(document) in self.items:
            raise StatusError(409, f"{key_of(document).strip('/')} already exists")
        born = {"uid": str(uuid.uuid4()), "creationTimestamp": format_time(self._now())}
        return self._store("ADDED", document | {"metadata": document["metadata"] | born})

    def patch(self, key: str, patch: Document) -> Document:
        return self.replace(merged(self.get(key), patch))

    def replace(self, document: Document) -> Document:
        meta = document["metadata"]
        if meta["resourceVersion"] != self.get(key_of(document))["metadata"]["resourceVersion"]:
            raise StatusError(409, "the object has been modified")
        released = "deletionTimestamp" in meta and meta.get("finalizers") == []
        return self._store("DELETED" if released else "MODIFIED", document)

    def delete(self, key: str, uid: str = "") -> Document:
        document = self.get(key)
        if uid and uid != document["metadata"]["uid"]:
            raise StatusError(409, "the UID differs")
        if not document["metadata"].get("finalizers"):
            return self._store("DELETED", document)
        if "deletionTimestamp" in document["metadata"]:
            return document
        return self.patch(key, {"metadata": {"deletionTimestamp": format_time(self._now())}})

    def _store(self, change: str, document: Document) -> Document:
        version = self._next_version()
        document = document | {"metadata": document["metadata"] | {"resourceVersion": str(version)}}
        if change == "DELETED":
            del self.items[key_of(document)]
        else:
            self.items[key_of(document)] = document
        line = msgspec.json.encode({"type": change, "object": document}) + b"\n"
        self.history.append((version, line))
        for watch in self.watches:
            watch.put_nowait(line)
        for observer in self.observers:
            observer(document, change == "DELETED")
        return document


class Objects:
    def __init__(self, now: Callable[[], float]) -> None:
        self.version = 1
        self._collections: dict[str, Collection] = defaultdict(lambda: Collection(self._next_version, now))

    def __getitem__(self, plural: str) -> Collection:
        return self._collections[plural]

    def _next_version(self) -> int:
        self.version += 1
        return self.version
