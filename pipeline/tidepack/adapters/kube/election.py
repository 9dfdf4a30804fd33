"""Leader election on a Lease."""

import time
from contextlib import suppress

import msgspec

from tidepack.adapters.kube.client import MERGE, Client
from tidepack.manifests.common import Object, Wire, decode, format_time
from tidepack.manifests.kinds import api_path
from tidepack.ports.errors import ConflictError, OutageError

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
        self._own_version = ""  # of our last renewal
        self._until = 0.0
        self.rival = ""  # the holder, if the API server last named another

    @property
    def leading(self) -> bool:
        """Whether the API server has lately confirmed that the Lease is ours.

        It counts from the answer and is generous, so that a slow server does not unseat the leader. Two watchers may
        then both lead for a moment, which is safe, as Redis lets only the later one write.
        """
        return time.monotonic() < self._until

    def doubt(self) -> None:
        """Stops leading until the API server confirms the Lease again."""
        self._until = 0

    def campaign(self) -> None:
        """Takes or renews the Lease if it can."""
        version, self._own_version = self._own_version, ""
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds}
        spec["renewTime"] = format_time(time.time(), "microseconds")
        if not version and (found := self._client.find(self._path)):
            lease, now = decode(found, Lease), time.monotonic()
            version, holder = lease.metadata.resource_version, lease.spec.holder_identity
            if self._seen[0] != version:
                self._seen = version, now
            if holder and holder != self._identity and now < self._seen[1] + lease.spec.lease_duration_seconds:
                self._until, self.rival = 0, holder
                return
        with suppress(ConflictError):
            if version:
                body = {"metadata": {"resourceVersion": version}, "spec": spec}
                stored = self._client.call("PATCH", self._path, body, MERGE)
            else:
                stored = self._client.call("POST", self._collection, {"metadata": {"name": LEASE_NAME}, "spec": spec})
            self._own_version = decode(stored, Lease).metadata.resource_version
            self._until, self.rival = time.monotonic() + 2 * self._seconds, ""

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
