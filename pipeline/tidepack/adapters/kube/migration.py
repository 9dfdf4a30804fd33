"""What `tidepack migrate` reads and writes: the record on our NodePool, and the limits of Karpenter's."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import msgspec

from tidepack.adapters.kube.client import MERGE, Client, NotFoundError
from tidepack.manifests.common import Document, Object, at, decode
from tidepack.manifests.core.nodes import read_node
from tidepack.manifests.crds.migrations import read_record
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.migration import BASELINE, Baseline, MigrationRecord
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.model.resources import Quantity
from tidepack.ports.errors import BusyError, ConflictError

_ATTEMPTS = 10
Limits = dict[str, Quantity]


class MigrationApi:
    def __init__(self, client: Client) -> None:
        self._client = client

    def pool_names(self) -> list[str]:
        try:
            return [decode(item, Object).metadata.name for item in self._client.items(RESOURCES[Kind.POOL].path())]
        except NotFoundError:
            raise InputError("the cluster has no NodePools of tidepack.dev; install tidepack first") from None

    def nodes(self) -> list[Node]:
        return list(map(read_node, self._client.items(RESOURCES[Kind.NODE].path())))

    def _pool(self, name: str) -> Document:
        if not (found := self._client.find(_path(Kind.POOL, name))):
            raise InputError(f"there is no NodePool {name} of {keys.GROUP}")
        return decode(found, Document)

    def record(self, name: str) -> MigrationRecord:
        pool = self._pool(name)
        with at(f"NodePool {name}"):
            return read_record(pool)

    def update(self, name: str, change: Callable[[MigrationRecord], MigrationRecord]) -> MigrationRecord:
        """The version keeps it from undoing what a worker or a second command has written meanwhile."""
        for _ in range(_ATTEMPTS):
            pool = self._pool(name)
            with at(f"NodePool {name}"):
                record = change(read_record(pool))
            status = pool.get("status", {}) | {"migration": msgspec.to_builtins(record)}
            patch = [
                {"op": "replace", "path": "/metadata/resourceVersion", "value": pool["metadata"]["resourceVersion"]},
                {"op": "add", "path": "/status", "value": status},
            ]
            with suppress(ConflictError):
                path = _path(Kind.POOL, name) + "/status"
                stored = decode(self._client.call("PATCH", path, patch, "application/json-patch+json"), Document)
                if "migration" not in stored.get("status", {}):
                    raise InputError("the cluster's CRDs are older than this command; run `tidepack crds --apply`")
                return record
        raise BusyError(f"NodePool {name} keeps changing; try again")

    def set_baseline(self, name: str, baseline: Baseline, *, rehearsal: bool = False) -> None:
        """Only the first one counts."""
        if BASELINE not in decode(self._pool(name), Object).metadata.annotations:
            patch = {"metadata": {"annotations": {BASELINE: msgspec.json.encode(baseline).decode()}}}
            self._client.call("PATCH", _path(Kind.POOL, name), patch, MERGE, dryRun="All" if rehearsal else "")

    def karpenter_pool(self, name: str) -> Document | None:
        found = self._client.find(_path(Kind.KARPENTER_POOL, name))
        return decode(found, Document) if found else None

    def set_limits(self, name: str, old: Limits, new: Limits, *, rehearsal: bool = False) -> None:
        """A `rehearsal` only shows whether RBAC and admission would allow it."""
        patch = {"spec": {"limits": dict.fromkeys(old) | new if new else None}}
        self._client.call("PATCH", _path(Kind.KARPENTER_POOL, name), patch, MERGE, dryRun="All" if rehearsal else "")


def _path(kind: Kind, name: str) -> str:
    return RESOURCES[kind].path(name=quote(name, safe=""))
