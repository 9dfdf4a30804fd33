"""Stored objects, with resource versions, finalizers, observers and indexes."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from random import Random
from typing import Any

from tidepack.manifests.common import Document, format_time
from tidepack.simulation.clock import VirtualClock

# It gets the object before and after a change, with None for "absent". It must not write, but may schedule a write.
Observer = Callable[[Document | None, Document | None], None]
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_formatted = lru_cache(maxsize=4)(format_time)


class StatusError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def format_second(seconds: float) -> str:
    """As `format_time`, for the present: a burst asks for the same second thousands of times."""
    return _formatted(int(round(seconds, 6)))


def key_of(document: Document) -> str:
    """NAMESPACE/NAME, or NAME for an object of the whole cluster."""
    meta = document["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else str(meta["name"])


def uid_of(document: Document) -> str:
    return str(document["metadata"]["uid"])


def is_deleting(document: Document) -> bool:
    return "deletionTimestamp" in document["metadata"]


def owner_of(document: Document) -> Document:
    """The reference to its controller, which is empty if it has none."""
    owners: Iterable[Document] = document["metadata"].get("ownerReferences", ())
    for owner in owners:
        if owner.get("controller"):
            return owner
    return {}


def merged(target: Any, patch: Any) -> Any:
    """Applies a JSON merge patch to a copy."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value) if isinstance(value, dict) else value
    return result


class Storage:
    """All collections, by their plural name."""

    def __init__(self, clock: VirtualClock, random: Random) -> None:
        self.clock, self.random, self.version = clock, random, 1
        self._collections: dict[str, Collection] = {}

    def __getitem__(self, plural: str) -> "Collection":
        if plural not in self._collections:
            self._collections[plural] = Collection(self)
        return self._collections[plural]


class Collection:
    """The objects of one kind. A stored object is never changed in place, so readers need no copy."""

    def __init__(self, storage: Storage) -> None:
        self.items: dict[str, Document] = {}
        self.observers: list[Observer] = []
        self.indexes: list[Index] = []  # they are brought up to date before any observer is called
        self._storage = storage

    def get(self, key: str, uid: str = "") -> Document:
        if key not in self.items:
            raise StatusError(404, f"{key} not found")
        if uid and uid != uid_of(self.items[key]):
            raise StatusError(409, f"{key} has another UID")
        return self.items[key]

    def create(self, document: Document) -> Document:
        random, meta = self._storage.random, dict(document["metadata"])
        while "generateName" in meta and ("name" not in meta or key_of({"metadata": meta}) in self.items):
            meta["name"] = meta["generateName"] + "".join(random.choices(_NAME_LETTERS, k=5))
        if (key := key_of({"metadata": meta})) in self.items:
            raise StatusError(409, f"{key} already exists")
        meta["uid"] = str(uuid.UUID(int=random.getrandbits(128), version=4))
        meta["creationTimestamp"] = format_second(self._storage.clock.time())
        return self._store(None, document | {"metadata": meta})

    def patch(self, key: str, patch: Document) -> Document:
        return self.replace(merged(self.get(key), patch))

    def replace(self, document: Document) -> Document:
        meta, old = document["metadata"], self.get(key_of(document))
        if meta["resourceVersion"] != old["metadata"]["resourceVersion"]:
            raise StatusError(409, "the object has been modified")
        if meta.get("uid") != uid_of(old):  # this makes a UID in a patch a precondition
            raise StatusError(422, "metadata.uid: field is immutable")
        if document == old:
            return old
        if is_deleting(document) and not meta.get("finalizers") and not meta.get("deletionGracePeriodSeconds"):
            self._forget(old)
            return document
        return self._store(old, document)

    def delete(self, key: str, uid: str = "", grace: int = 0) -> Document:
        """An object with finalizers or a grace period is only marked. A second call can shorten the grace period."""
        meta = (document := self.get(key, uid))["metadata"]
        if is_deleting(document) and grace >= meta.get("deletionGracePeriodSeconds", 0):
            return document
        end = format_time(self._storage.clock.time() + grace)
        return self.patch(key, {"metadata": {"deletionTimestamp": end, "deletionGracePeriodSeconds": grace}})

    def _store(self, old: Document | None, new: Document) -> Document:
        self._storage.version += 1
        new = new | {"metadata": new["metadata"] | {"resourceVersion": str(self._storage.version)}}
        self.items[key := key_of(new)] = new
        same_identity = old is not None and _identity(old) == _identity(new)
        for index in self.indexes:
            index.file(key, new, same_identity=same_identity)
        for observer in self.observers:
            observer(old, new)
        return new

    def _forget(self, old: Document) -> None:
        self._storage.version += 1
        del self.items[key := key_of(old)]
        for index in self.indexes:
            index.file(key, None)
        for observer in self.observers:
            observer(old, None)


class Index:
    """A collection's objects, grouped under the values that a function gives for each."""

    def __init__(
        self, collection: Collection, values: Callable[[Document], Iterable[str]], *, by_identity: bool = False
    ) -> None:
        """With `by_identity`, the values change only when an object's labels or owners do."""
        self._groups: dict[str, dict[str, Document]] = {}
        self._filed: dict[str, list[str]] = {}  # by key, the values that it is under now
        self._values, self._by_identity = values, by_identity
        collection.indexes.append(self)

    def __getitem__(self, value: str) -> Mapping[str, Document]:
        return self._groups.get(value, {})

    def file(self, key: str, new: Document | None, *, same_identity: bool = False) -> None:
        groups, before = self._groups, self._filed.get(key, [])
        current = before if same_identity and self._by_identity else list(self._values(new)) if new else []
        if current != before:
            for value in before:
                if value not in current:
                    del groups[value][key]
                    if not groups[value]:
                        del groups[value]
            self._filed[key] = current
            if not current:
                del self._filed[key]
        for value in current:
            groups.setdefault(value, {})[key] = new or {}


def _identity(document: Document) -> tuple[object, object]:
    return document["metadata"].get("labels"), document["metadata"].get("ownerReferences")
