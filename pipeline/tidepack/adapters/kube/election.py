"""Leader election on a Lease."""

import time
from contextlib import suppress

import msgspec

from tidepack.adapters.kube.client import MERGE, Client
from tidepack.manifests.common import Object, Wire, decode, format_time
from tidepack.manifests.kinds import api_path
from tidepack.ports import ConflictError, OutageError

LEASE_NAME = "tidepack-watcher"


class _LeaseSpec(Wire):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class Lease(Object):
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


class Election:
    def __init__(self, client: Client, namespace: str, identity: str, seconds: int) -> None:
        self._client, self._identity, self._seconds = client, identity, seconds
        self._collection = api_path("coordination.k8s.io/v1", "leases", namespace)
        self._path = f"{self._collection}/{LEASE_NAME}"
        self._seen = "", 0.0  # a version, and when we first saw it; only our own clock is trusted
        self._until = 0.0

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._until

    def campaign(self) -> None:
        """Takes or renews the Lease if it can."""
        started, found = time.monotonic(), self._client.find(self._path)
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds}
        spec["renewTime"] = format_time(time.time(), "microseconds")
        try:
            if found is None:
                self._client.call("POST", self._collection, {"metadata": {"name": LEASE_NAME}, "spec": spec})
            else:
                lease = decode(found, Lease)
                if self._seen[0] != lease.metadata.resource_version:
                    self._seen = lease.metadata.resource_version, started
                taken = lease.spec.holder_identity not in (None, "", self._identity)
                if taken and started < self._seen[1] + lease.spec.lease_duration_seconds:
                    self._until = 0
                    return
                self._client.call(
                    "PATCH", self._path, {"metadata": {"resourceVersion": self._seen[0]}, "spec": spec}, MERGE
                )
        except ConflictError:
            return
        self._until = started + self._seconds * 0.8  # it steps down before another may step up

    def resign(self) -> None:
        """So that the standby need not wait the Lease out."""
        with suppress(OutageError, ConflictError):
            if self.leading and (found := self._client.find(self._path)):
                self._until, lease = 0, decode(found, Lease)
                if lease.spec.holder_identity == self._identity:
                    body = {
                        "metadata": {"resourceVersion": lease.metadata.resource_version},
                        "spec": {"holderIdentity": ""},
                    }
                    self._client.call("PATCH", self._path, body, MERGE)
