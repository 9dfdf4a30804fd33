"""Asks the API server what it serves. Every account may, whatever its RBAC."""

import math
import threading
import time

import msgspec

from tidepack.adapters.kube.client import Client
from tidepack.ports.errors import OutageError


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    versions: list[_Version]


class _Groups(msgspec.Struct):
    groups: list[_Group]


class _Resource(msgspec.Struct):
    name: str


class _Resources(msgspec.Struct):
    resources: list[_Resource]


def served_plurals(client: Client, api_version: str) -> set[str]:
    found = client.find(f"/apis/{api_version}")
    return {resource.name for resource in msgspec.json.decode(found, type=_Resources).resources} if found else set()


class Discovery:
    """Most clusters lack most of the optional CRDs. Their watches share one call that looks for all of them."""

    def __init__(self, client: Client, seconds: float) -> None:
        self._client, self._seconds = client, seconds
        self._lock = threading.Lock()
        self._read = -math.inf
        self._served: set[str] | None = None

    def wait_for(self, api_version: str, stopped: threading.Event) -> None:
        """Returns when a list is worth another try, which is also when the API server will not say."""
        # All callers wake at the same moments, so none gets an old answer.
        while not stopped.wait(self._seconds - time.monotonic() % self._seconds):
            if "/" not in api_version:  # the core group is always served, and /apis does not name it
                return
            if (served := self._api_versions()) is None or api_version in served:
                return

    def _api_versions(self) -> set[str] | None:
        with self._lock:
            if time.monotonic() > self._read + self._seconds / 2:
                try:
                    groups = msgspec.json.decode(self._client.call("GET", "/apis"), type=_Groups).groups
                    self._served = {version.group_version for group in groups for version in group.versions}
                except (OutageError, msgspec.DecodeError):
                    self._served = None
                self._read = time.monotonic()
            return self._served
