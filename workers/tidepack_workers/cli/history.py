"""`tidepack history`."""

from contextlib import suppress

from tidepack.manifests.common import format_time
from tidepack.model.base import printable
from tidepack.model.history import DAY, ENTRY_SECONDS
from tidepack.reports.history import Entry, HistoryReport, Subject, history_report, running_pod
from tidepack.stages.view import NotReadyError
from tidepack_workers.answers import Installation
from tidepack_workers.cli.output import csv_name, print_csv, print_data, print_json, say, warn
from tidepack_workers.cli.times import time_range
from tidepack_workers.queries import HistoryQuery, Outcome

_COLUMNS = "time action reason pod workloads node claim pool instanceId instanceType hourlyPrice message"


def answer(installation: Installation, query: HistoryQuery) -> Outcome:
    subject, running = Subject(query.kind, query.name, query.namespace), None
    default = f"{ENTRY_SECONDS // DAY}d" if subject.kind else "24h"
    since, until = time_range(query.since or default, query.until, installation.clock.time())
    if subject.kind == "Pod":
        with suppress(NotReadyError), installation.view.current() as state:
            running = running_pod(state, subject)
    report = history_report(installation.store.history, subject, since, until, max(query.limit, 1), running)
    if query.output == "json":
        print_json(report)
    elif query.output == "csv":
        print_csv(_COLUMNS.split(), map(_csv_row, report.entries))
    else:
        _print_entries(report, subject)
    if report.truncated:
        warn([f"only the newest {len(report.entries):,} entries are shown; raise --limit, or go back with --until"])
    return Outcome()


def _csv_row(entry: Entry) -> tuple[object, ...]:
    names = entry.pod, " ".join(entry.workloads), entry.node, entry.claim, entry.pool
    machine = entry.instance_id, entry.instance_type, entry.hourly_price
    return format_time(entry.time), entry.action, entry.reason, *map(csv_name, names), *machine, entry.message


def _print_entries(report: HistoryReport, subject: Subject) -> None:
    """One line each, so that grep finds a name with its reason."""
    width = max((len(entry.action) for entry in report.entries), default=0)
    for entry in report.entries:
        node = entry.node or entry.claim
        what = f"pod {entry.pod} on {node}" if entry.pod else f"node {node}"
        wanted = f" It was bought for {', '.join(entry.workloads)}." if entry.workloads and not entry.pod else ""
        print_data(printable(f"{format_time(entry.time)}  {entry.action:{width}}  {what}: {entry.message}{wanted}"))
    if not report.entries:
        about = f" about {subject.kind} {subject.name}" if subject.kind else ""
        where = f" in namespace {subject.namespace}" if subject.namespace else ""
        between = f"between {format_time(report.since)} and {format_time(report.until)}"
        say(f"The history has nothing{about}{where} {between}.", error=True)
        if subject.namespace:
            say("It shows only what tidepack did: a rollout, a scale-in or a crash leaves no entry.", error=True)
