"""`tidepack events`."""

import sys
import time
from contextlib import suppress

import msgspec

from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.common import format_time
from tidepack.model.assignments import Confirmation
from tidepack.model.base import printable
from tidepack.ports.errors import OutageError
from tidepack_workers import wiring
from tidepack_workers.settings import load_settings


def run(from_start: bool, follow: bool, as_json: bool) -> None:
    store = RedisStore(wiring.keyspace(load_settings()))
    newest = store.last_confirmation()  # also fails at once if Redis cannot be reached
    after = "0" if from_start else newest
    with suppress(KeyboardInterrupt):
        while True:
            try:
                page = store.confirmations(after, wait=2 if follow else 0)
            except OutageError as error:
                if not follow:
                    raise
                print(f"warning: {error}", file=sys.stderr)
                time.sleep(2)
                continue
            if page:
                after = page[-1][0]
                print(
                    "\n".join(msgspec.json.encode(c).decode() if as_json else _describe(c) for _, c in page), flush=True
                )
            elif not follow:
                return


def _describe(confirmation: Confirmation) -> str:
    elsewhere = (
        f", planned on {confirmation.planned_node}"
        if confirmation.planned_node not in (None, confirmation.node)
        else ""
    )
    how = f"by {confirmation.bound_by} after {confirmation.latency_seconds:.1f} s{elsewhere}"
    return printable(f"{format_time(confirmation.time)} {confirmation.pod} → {confirmation.node} {how}")
