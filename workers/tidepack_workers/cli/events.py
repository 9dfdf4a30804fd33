"""`tidepack events`."""

import re

import msgspec

from tidepack.manifests.common import format_time
from tidepack.model.assignments import Confirmation
from tidepack.model.base import InputError, printable
from tidepack_workers.answers import Installation
from tidepack_workers.cli.output import print_data
from tidepack_workers.queries import EventsQuery, Outcome


def answer(installation: Installation, query: EventsQuery) -> Outcome:
    """One page."""
    store = installation.store
    if not query.after:
        return Outcome(cursor=store.last_confirmation())
    if not re.fullmatch(r"\d+(-\d+)?", query.after):
        raise InputError(f"{query.after[:40]!r} is not a place in the stream of confirmations")
    page = store.confirmations(query.after)
    if wanted := [found for _, found in page if query.namespace in ("", found.pod.partition("/")[0])]:
        as_json = query.output == "json"
        print_data("\n".join(msgspec.json.encode(c).decode() if as_json else _describe(c) for c in wanted))
    return Outcome(cursor=page[-1][0] if page else query.after)


def _describe(confirmation: Confirmation) -> str:
    elsewhere = (
        f", planned on {confirmation.planned_node}"
        if confirmation.planned_node not in (None, confirmation.node)
        else ""
    )
    how = f"by {confirmation.bound_by} after {confirmation.latency_seconds:.1f} s{elsewhere}"
    return printable(f"{format_time(confirmation.time)} {confirmation.pod} → {confirmation.node} {how}")
