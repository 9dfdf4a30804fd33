"""Stored objects, with resource versions, finalizers, observers and indexes."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Any

from tidepack.manifests.common import Document, format_time
from tidepack.simulation.clock import VirtualClock

# It gets the object before and after a change, with None for "absent". It must not write, but may schedule a write.
Observer = Callable[[Document | None, Document | None], None]
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class StatusError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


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
    return next((owner for owner in document["metadata"].get("ownerReferences", ()) if owner.get("controller")), {})


def merged(target: Any, patch: Any) -> Any:
    """Applies a JSON merge patch to a copy."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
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
        meta["creationTimestamp"] = format_time(self._storage.clock.time())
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
        self.items[key_of(new)] = new
        for observer in self.observers:
            observer(old, new)
        return new

    def _forget(self, old: Document) -> None:
        self._storage.version += 1
        del self.items[key_of(old)]
        for observer in self.observers:
            observer(old, None)


class Index:
    """A collection's objects, grouped under the values that a function gives for each."""

    def __init__(self, collection: Collection, values: Callable[[Document], Iterable[str]]) -> None:
        self._groups: dict[str, dict[str, Document]] = {}
        self._values = values
        collection.observers.append(self._observe)

    def __getitem__(self, value: str) -> Mapping[str, Document]:
        return self._groups.get(value, {})

    def _observe(self, old: Document | None, new: Document | None) -> None:
        key, current = key_of(new or old or {}), list(self._values(new)) if new else []
        for value in self._values(old) if old else ():
            if value not in current:
                del self._groups[value][key]
                if not self._groups[value]:
                    del self._groups[value]
        for value in current:
            self._groups.setdefault(value, {})[key] = new or {}
