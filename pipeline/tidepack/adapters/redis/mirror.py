"""The watcher's side of Redis."""

import secrets
from collections.abc import Iterable

from tidepack.adapters.redis.connection import Keyspace
from tidepack.model.records import Kind
from tidepack.ports.errors import OutageError

# An old copy of these misleads nobody, or errs on the side of keeping nodes.
_KEPT = (
    Kind.CATALOG,
    Kind.PRICE_STATUS,
    Kind.SPOT_INTERRUPTIONS,
    Kind.RESOLVED,
    Kind.RESOLVED_NETWORK,
    Kind.UNAVAILABLE_OFFERING,
    Kind.BREAKER,
    Kind.NODE_BACKOFF,
    Kind.REMOVALS,
    Kind.AWAITED_WORKLOAD,
    Kind.ARRIVED_POD,
    Kind.POOL_CORRECTION,
    Kind.REFUSED_NODES,
)
_EPOCH_KEYS = ["changes", "touched", "granted", *(f"records:{kind}" for kind in Kind if kind not in _KEPT)]
_PAGE = 1000


class Mirror:
    """One watcher's right to write. Making another takes it away, so two that both think they lead cannot mix."""

    def __init__(self, keys: Keyspace) -> None:
        self._keys, self._token = keys, secrets.token_hex(8)
        self.epoch: str = keys.run("attach", self._token, secrets.token_hex(8), *_EPOCH_KEYS).decode()
        self._hashes: dict[Kind, dict[str, int]] = {}
        self.unsent: dict[tuple[Kind, str], bytes] = {}  # only a record's last value, since every worker reads each

    def keys_of(self, kind: Kind) -> Iterable[str]:
        return self._known(kind).keys()

    def _known(self, kind: Kind) -> dict[str, int]:
        if kind not in self._hashes:
            self._hashes[kind] = {key: hash(value) for key, value in self._keys.scan(kind)}
        return self._hashes[kind]

    def set(self, kind: Kind, key: str, value: bytes) -> bool:
        """An empty value removes the record. False if nothing changes, as with most status updates."""
        known = self._known(kind)
        if known.get(key) == (hash(value) if value else None):
            return False
        if value:
            known[key] = hash(value)
        else:
            del known[key]
        self.unsent[kind, key] = value
        return True

    def flush(self, trusted_for: float) -> None:
        """Workers may act on the mirror for that many seconds from now."""
        flat = [part for (kind, key), value in self.unsent.items() for part in (kind.value, key, value)]
        for start in range(0, len(flat) or 1, 3 * _PAGE):
            page = flat[start : start + 3 * _PAGE]
            if not self._keys.run("publish", self._token, int(trusted_for * 1000), *page):
                raise OutageError("another watcher has taken over, or Redis has lost or damaged its data")
        self.unsent.clear()
